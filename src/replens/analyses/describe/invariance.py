"""The section of `invariance`."""

from replens.analyses.describe import Evidence
from replens.analyses.describe.figures import bars
from replens.analyses.describe.phrases import capitalised, extreme, gap_format
from replens.core.section import Figure, Section

_WHO = "{model} under {view}"


def describe(evidence: Evidence) -> Section:
    metric, cosines, cka = evidence.metric, evidence.select("cosine"), evidence.select("cka")
    losses = evidence.select("accuracy_loss" if metric.name == "top1" else f"{metric.name}_loss")
    sentence = f"The cosine is lowest for {extreme(cosines, _WHO, 'number', highest=False)}." if cosines else ""
    if losses and max(row["value"] for row in losses) > 0:
        sentence += f" The loss of {metric.title} is greatest for {extreme(losses, _WHO, gap_format(metric))}."
    elif losses:
        sentence += " No model's score gets worse."
    figures = [Figure("images", "The augmentations", evidence.detail("pictures"))]
    lost, caption = f"{metric.title} lost", "By a probe that was fitted on the unaltered images."
    figures.append(bars(capitalised(lost), losses, "view", lost, gap_format(metric), caption))
    title, caption = "Cosine, clean against augmented", "1 when each image's features stay where they were."
    figures.append(bars(title, cosines, "view", "cosine", "number", caption, folded=bool(losses)))
    title, caption = "CKA, clean against augmented", "High when images keep their relations, even if all move together."
    figures.append(bars(title, cka, "view", "CKA", "number", caption, folded=True))
    return Section("Invariance", sentence.strip(), figures)
