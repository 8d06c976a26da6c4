"""The section of `corruption`."""

from replens.analyses.describe import Evidence
from replens.analyses.describe.figures import Columns, lines, records, table
from replens.analyses.describe.phrases import capitalised, extreme
from replens.core.section import Figure, Section
from replens.stats import ALPHA


def describe(evidence: Evidence) -> Section:
    title = "ImageNet-C" if "ImageNet-C" in evidence.distinct("protocol") else "Corruptions"
    metric, style = evidence.metric, evidence.metric.format
    # Accuracy is given as the error, as the field does; any other metric as itself.
    name, what, higher = metric.name, metric.title, metric.higher_is_better
    if metric.name == "top1":
        name, what, higher = "error", "error", False
    clean, rows = evidence.select(f"clean_{name}"), evidence.select(f"corruption_{name}")
    overall, mce = evidence.select(f"corruption_{name}", view="", slice=""), evidence.select("mce")
    if not overall:
        return Section(title)
    sentence = f"Under corruption, {what} is best for {extreme(overall, style=style, highest=higher)}"
    if p_values := evidence.select(f"corruption_{name}_p_value"):
        sentence += "; the lead is real" if all(row["value"] < ALPHA for row in p_values) else "; that is within noise"
    sentence += "."
    if len(mce) > 1:
        lowest = extreme(mce, style="number", highest=False)
        sentence += f" mCE, which weighs the corruptions differently, is lowest for {lowest}."

    scores = {f"clean {what}": clean, f"corrupted {what}": overall}
    ratios = {"mCE": mce, "relative mCE": evidence.select("relative_mce")}
    caption = "Clean images are the unaltered canvas, which the probe was also fitted on."
    if mce:
        caption += (
            f" For mCE, the error under each corruption is divided by that of {mce[0]['other']}, and the ratios are "
            "averaged and multiplied by 100. Relative mCE does the same with the error that each corruption adds. "
            "Lower is better."
        )
    summary = table("Robustness", scores | ratios, dict.fromkeys(scores, style), caption)

    cells = records([row for row in rows if ":" not in row.get("view", ":")], row="model", column="view")
    severities = [row | {"severity": 0} for row in clean]
    families: Columns = {}
    for row in rows:
        column, _, part = row.get("slice", "").partition("=")
        if column == "severity":
            severities.append(row | {"severity": int(part)})
        elif column == "family":
            families.setdefault(part, []).append(row)
    caption, subject = "Severity 0 is the unaltered image. Bands are 95% intervals.", capitalised(what)
    figures = [
        summary,
        Figure("heatmap", f"{subject} by corruption", cells, "Over all severities.", formats={"value": style}),
        lines(f"{subject} by severity", severities, "severity", what, style, caption),
        table(f"{subject} by family", families, style, folded=True),
        Figure("images", "The corruptions", evidence.detail("pictures"), "Each at its middle severity.", folded=True),
    ]
    return Section(title, sentence, figures)
