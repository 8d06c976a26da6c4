"""The section of a search."""

from replens.analyses.describe.evidence import Evidence, by_model, records
from replens.core.section import Figure, Format, Section


def describe(evidence: Evidence) -> Section:
    metric = evidence.metric
    rows = evidence.select(f"search_{metric.name}")
    finalists, passes, all_passes = (evidence.select(name)[0] for name in ("finalists", "passes", "passes_to_try_all"))
    sentence = (
        f"{evidence.select('candidates')[0]['value']:,.0f} models were tried, and {finalists['value']:.0f} went on to "
        f"the final. That took {passes['value']:,.0f} forward passes in place of {all_passes['value']:,.0f}. The "
        f"{rows[-1]['n']:,} images that chose the finalists and their layers are not among the {finalists['n']:,} "
        "that test them."
    )
    last_rows = {row["model"]: row for row in rows}
    sign = -1 if metric.higher_is_better else 1
    lines = []
    for row in sorted(last_rows.values(), key=lambda row: (-row["n"], sign * row["value"])):
        gap = evidence.select("search_gap", model=row["model"], protocol=row["protocol"])
        outcome = f"dropped in {row['protocol']}" if "dropped" in row["note"] else "finalist"
        line = {"model": row["model"], "outcome": outcome, "images": row["n"], "layer": row["layer"] or "default"}
        lines.append(line | by_model({"score": [row], "against the leader": gap})[0])
    formats: dict[str, Format] = {
        "images": "integer",
        "score": metric.format,
        "against the leader": evidence.gap_format,
    }
    caption = (
        f"Each model's last round. The score is the {metric.title} of a quick ridge regression, with each image "
        "predicted from the others. It ranks the models; the final score is measured on other images."
    )
    figures = [
        Figure("table", "Who was dropped, and when", lines, caption, formats=formats),
        Figure(
            "lines",
            "Quick score by round",
            [record | {"low": None, "high": None} for record in records(rows, x="n")]
            if rows[0]["n"] < rows[-1]["n"]
            else [],
            "A line ends where its model was dropped.",
            "images in the sample",
            metric.title,
            {"value": metric.format},
            log_x=True,
        ),
    ]
    return Section("The search", sentence, figures)
