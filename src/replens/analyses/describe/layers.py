"""The section of `layers`."""

from statistics import mean

from replens.analyses.describe import Evidence
from replens.analyses.describe.figures import lines, matrix
from replens.analyses.describe.phrases import best, capitalised, extreme
from replens.core.section import Figure, Record, Section


def describe(evidence: Evidence) -> Section:
    sentences, figures = [], []
    for heading in evidence.headings():
        if rows := evidence.select(heading.row):
            title, metric = capitalised(heading.title), heading.metric
            sentences.append(f"{title} is best at {best(rows, metric, '{layer} of {model}')}.")
            caption = "Bands are 95% intervals."
            figures.append(lines(f"{title} by layer", rows, "layer", heading.title, metric.format, caption))
    alike = {layer: evidence.select("cka", layer=layer) for layer in evidence.distinct("layer") if " | " not in layer}
    means = [{"layer": layer, "value": mean(row["value"] for row in rows)} for layer, rows in alike.items() if rows]
    if len(means) > 1:
        most, least = extreme(means, "{layer}", "number"), extreme(means, "{layer}", "number", highest=False)
        sentences.append(f"By mean CKA, the models are most alike at {most} and least at {least}.")
    between = [cell | {"panel": layer} for layer, rows in alike.items() for cell in matrix(rows)]
    within, across = _layer_against_layer(evidence.select("cka"))
    for title, cells, caption in [
        ("CKA between models at each layer", between, "1 means the same representation."),
        ("CKA between the layers of each model", within, "Low where a stage changes much."),
        ("CKA between the layers of two models", across, ""),
    ]:
        figures.append(Figure("heatmap", title, cells, caption, folded=True))
    return Section("Layers", " ".join(sentences) or "The maps show how alike the layers are.", figures)


def _layer_against_layer(rows: list[Record]) -> tuple[list[Record], list[Record]]:
    """The cells of the maps within each model, and across two."""
    crossed = {(row["model"], row["other"]) for row in rows if " | " in row["layer"]}
    within, across = [], []
    for row in rows:
        first, _, second = row["layer"].partition(" | ")
        if row["model"] == row["other"]:
            within.append({"panel": row["model"], "row": first, "column": first, "value": None})
            within.append({"panel": row["model"], "row": first, "column": second, "value": row["value"]})
            within.append({"panel": row["model"], "row": second, "column": first, "value": row["value"]})
        elif (row["model"], row["other"]) in crossed:
            panel = f"{row['model']} (rows), {row['other']}"
            across.append({"panel": panel, "row": first, "column": second or first, "value": row["value"]})
    return within, across
