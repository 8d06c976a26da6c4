"""The section of a search."""

from replens.analyses.describe import Evidence
from replens.analyses.describe.figures import by_model, lines
from replens.analyses.describe.phrases import gap_format
from replens.core.section import Figure, Format, Section


def describe(evidence: Evidence) -> Section:
    metric = evidence.metric
    rows, finalists = evidence.select(f"search_{metric.name}"), evidence.select("finalists")[0]
    sentence = (
        f"{evidence.value('candidates'):,.0f} models were tried, and {finalists['value']:.0f} went on to the final. "
        f"That took {evidence.value('passes'):,.0f} forward passes in place of "
        f"{evidence.value('passes_to_try_all'):,.0f}. The {rows[-1]['n']:,} images that chose the finalists and their "
        f"layers are not among the {finalists['n']:,} that test them."
    )
    last_rows = {row["model"]: row for row in rows}
    sign, outcomes = -1 if metric.higher_is_better else 1, []
    for row in sorted(last_rows.values(), key=lambda row: (-row["n"], sign * row["value"])):
        gap = evidence.select("search_gap", model=row["model"], protocol=row["protocol"])
        outcome = f"dropped in {row['protocol']}" if "dropped" in row["note"] else "finalist"
        line = {"model": row["model"], "outcome": outcome, "images": row["n"], "layer": row["layer"] or "default"}
        outcomes.append(line | by_model({"score": [row], "against the leader": gap})[0])
    caption = (
        f"Each model's last round. The score is the {metric.title} of a quick ridge regression, with each image "
        "predicted from the others. It ranks the models; the final score is measured on other images."
    )
    formats: dict[str, Format] = {"score": metric.format, "against the leader": gap_format(metric)}
    figures = [Figure("table", "Who was dropped, and when", outcomes, caption, formats=formats)]
    if rows[0]["n"] < rows[-1]["n"]:
        x, caption = "images in the sample", "A line ends where its model was dropped."
        plain = [row | {x: row["n"], "low": None, "high": None} for row in rows]
        figures.append(lines("Quick score by round", plain, x, metric.title, metric.format, caption, log_x=True))
    return Section("The search", sentence, figures)
