"""The section of `invariance`."""

from replens.analyses.describe.evidence import Evidence, records
from replens.analyses.describe.phrases import capitalised, extreme
from replens.core.section import Figure, Section

_WHO = "{model} under {view}"


def describe(evidence: Evidence) -> Section:
    metric, cosines = evidence.metric, evidence.select("cosine")
    losses = evidence.select("accuracy_loss" if metric.name == "top1" else f"{metric.name}_loss")
    sentence = f"The cosine is lowest for {extreme(cosines, _WHO, 'number', highest=False)}." if cosines else ""
    if losses and max(row["value"] for row in losses) > 0:
        sentence += f" The loss of {metric.title} is greatest for {extreme(losses, _WHO, evidence.gap_format)}."
    elif losses:
        sentence += " No model's score gets worse."
    figures = [
        Figure("images", "The augmentations", evidence.detail("pictures")),
        Figure(
            "bars",
            capitalised(f"{metric.title} lost"),
            records(losses, category="view"),
            "By a probe that was fitted on the unaltered images.",
            f"{metric.title} lost",
            formats={"value": evidence.gap_format},
        ),
        Figure(
            "bars",
            "Cosine, clean against augmented",
            records(cosines, category="view"),
            "1 when each image's features stay where they were.",
            "cosine",
            folded=bool(losses),
        ),
        Figure(
            "bars",
            "CKA, clean against augmented",
            records(evidence.select("cka"), category="view"),
            "High when images keep their relations, even if all move together.",
            "CKA",
            folded=True,
        ),
    ]
    return Section("Invariance", sentence.strip(), figures)
