"""The section of `few_shot`."""

from replens.analyses.describe.evidence import Evidence, records
from replens.analyses.describe.phrases import extreme
from replens.core.section import Figure, Section


def describe(evidence: Evidence) -> Section:
    metric = evidence.metric
    rows = [
        row | {"shots": int(row["protocol"].partition("-")[0])} for row in evidence.select(f"few_shot_{metric.name}")
    ]
    if not rows:
        return Section("Few labels", "")
    fewest = min(row["shots"] for row in rows)
    best = extreme([row for row in rows if row["shots"] == fewest], "{model}", metric.format, metric.higher_is_better)
    spreads = []
    for row in rows:
        deviation = evidence.select("few_shot_sd", model=row["model"], protocol=row["protocol"])[0]["value"]
        spreads.append({"model": row["model"], "shots": row["shots"], "mean": row["value"], "sd over draws": deviation})
    figures = [
        Figure(
            "lines",
            "Score by labels per class",
            records(rows, x="shots"),
            "The mean of several draws, the same for every model. Bands are 95% intervals.",
            "training images per class",
            metric.title,
            {"value": metric.format},
        ),
        Figure(
            "table",
            "Spread over draws",
            spreads,
            formats={"shots": "integer", "mean": metric.format, "sd over draws": metric.format},
            folded=True,
        ),
    ]
    return Section("Few labels", f"With {fewest} labelled per class, {metric.title} is best for {best}.", figures)
