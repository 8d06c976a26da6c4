"""The section of `groups`."""

from statistics import mean

from replens.analyses.describe import Evidence
from replens.analyses.describe.figures import bars, table
from replens.analyses.describe.phrases import shown
from replens.core.section import Figure, Record, Section
from replens.evaluation import Metric

_DRAWN_GROUPS = 12


def describe(evidence: Evidence) -> Section:
    sentences, figures = [], []
    for each in evidence.detail("slices"):
        column, metric, counts = each["column"], each["metric"], each["counts"]
        groups = {line["group"] for line in counts}
        rows = [row for row in evidence.select(f"slice_{metric.name}") if row["slice"] in groups]
        overall = evidence.select(f"plain_{metric.name}", slice=column)
        weighted = evidence.select("train_weighted_top1", slice=column)
        worst = evidence.select(f"worst_slice_{metric.name}", slice=column)
        sentences.append(_sentence(evidence, metric, column, overall))
        columns = {"overall": overall, "train-weighted": weighted, "worst group": worst}
        caption = (
            f"Scores are {metric.title}. A train-weighted mean weighs each group by its share of the training images. "
            "The worst group's interval allows for its having been picked."
        )
        averages = table(f"Averages over {column}", columns, metric.format, caption)
        sizes = {row["model"]: row["n"] for row in worst}
        for line in averages.records:
            line["its images"] = sizes.get(line["model"])
        figures += [_hardest(rows, metric, column), averages]
        figures.append(Figure("table", f"Images by {column}", counts, folded=True))
    return Section("Groups", " ".join(sentences), figures)


def _sentence(evidence: Evidence, metric: Metric, column: str, overall: list[Record]) -> str:
    """A group is named only if, at best, it is still below the model's overall score."""
    sign = 1 if metric.higher_is_better else -1
    top = max(overall, key=lambda row: sign * row["value"])
    opening = f"{top['model']} has an overall {metric.title} of {shown(top['value'], metric.format)}"
    weakest = evidence.select(f"weakest_slice_{metric.name}", model=top["model"], slice=column)
    if not weakest or sign * weakest[0]["value"] >= sign * top["value"]:
        return f"{opening}, and no group by {column} is clearly worse than that."
    group = evidence.select(f"slice_{metric.name}", model=top["model"], slice=weakest[0]["note"])[0]
    value, low, high = (shown(group[key], metric.format) for key in ("value", "low", "high"))
    return f"{opening}, but {value} on {group['slice']} ({group['n']:,} images; {low} to {high})."


def _hardest(rows: list[Record], metric: Metric, column: str) -> Figure:
    values: dict[str, list[float]] = {}
    for row in rows:
        values.setdefault(row["slice"], []).append(row["value"])
    hardest = sorted(values, key=lambda group: mean(values[group]), reverse=not metric.higher_is_better)[:_DRAWN_GROUPS]
    caption = "The hardest groups. " if len(hardest) < len(values) else ""
    caption += f"A model that leans on {column} fails where it and the label rarely met in training."
    drawn = [row for row in rows if row["slice"] in hardest]
    return bars(f"Score by {column}", drawn, "slice", metric.title, metric.format, caption)
