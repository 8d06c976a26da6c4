"""The section of `layers`."""

from statistics import mean

from replens.analyses.describe.evidence import Evidence, matrix, records
from replens.analyses.describe.phrases import capitalised, extreme
from replens.core.section import Figure, Record, Section


def describe(evidence: Evidence) -> Section:
    sentences, figures = [], []
    for probe in evidence.probes():
        rows = evidence.select(probe["row"])
        if rows:
            best = extreme(rows, "{layer} of {model}", probe["format"], probe["higher_is_better"])
            sentences.append(f"{capitalised(probe['score'])} is best at {best}.")
            figures.append(
                Figure(
                    "lines",
                    f"{capitalised(probe['score'])} by layer",
                    records(rows, x="layer"),
                    "Bands are 95% intervals.",
                    "layer",
                    probe["score"],
                    {"value": probe["format"]},
                )
            )
    alike = {layer: evidence.select("cka", layer=layer) for layer in evidence.distinct("layer") if " | " not in layer}
    means = [{"layer": layer, "value": mean(row["value"] for row in rows)} for layer, rows in alike.items() if rows]
    if len(means) > 1:
        most, least = extreme(means, "{layer}", "number"), extreme(means, "{layer}", "number", highest=False)
        sentences.append(f"By mean CKA, the models are most alike at {most} and least at {least}.")
    between = [cell for layer, rows in alike.items() for cell in matrix(rows, layer)]
    within, across = _layer_against_layer(evidence.select("cka"))
    figures += [
        Figure("heatmap", "CKA between models at each layer", between, "1 means the same representation.", folded=True),
        Figure(
            "heatmap", "CKA between the layers of each model", within, "Low where a stage changes much.", folded=True
        ),
        Figure("heatmap", "CKA between the layers of two models", across, folded=True),
    ]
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
