"""The section of `few_shot`."""

from replens.analyses.describe import Evidence
from replens.analyses.describe.figures import lines
from replens.analyses.describe.phrases import best
from replens.core.section import Figure, Section


def describe(evidence: Evidence) -> Section:
    metric, style, rows, spreads = evidence.metric, evidence.metric.format, [], []
    for row in evidence.select(f"few_shot_{metric.name}"):
        shots = int(row["protocol"].removesuffix("-shot"))
        deviation = evidence.value("few_shot_sd", model=row["model"], protocol=row["protocol"])
        rows.append(row | {"shots": shots})
        spreads.append({"model": row["model"], "shots": shots, "mean": row["value"], "sd over draws": deviation})
    if not rows:
        return Section("Few labels")
    fewest = min(row["shots"] for row in rows)
    leader = best([row for row in rows if row["shots"] == fewest], metric)
    caption = "The mean of several draws, the same for every model. Bands are 95% intervals."
    x_label = "training images per class"
    figures = [
        lines("Score by labels per class", rows, "shots", metric.title, style, caption, x_label=x_label),
        Figure("table", "Spread over draws", spreads, formats={"mean": style, "sd over draws": style}, folded=True),
    ]
    return Section("Few labels", f"With {fewest} labelled per class, {metric.title} is best for {leader}.", figures)
