"""The section of `examples`."""

from replens.analyses.describe.evidence import Evidence, by_model
from replens.analyses.describe.phrases import extreme
from replens.core.section import Figure, Section


def describe(evidence: Evidence) -> Section:
    purity = evidence.select("neighbor_purity")
    sentence = "These are each model's nearest neighbours of the same images." if evidence.detail("map") else ""
    if purity:
        sentence = f"An image's nearest neighbours share its class most often under {extreme(purity)}."
    figures = [
        Figure(
            "images",
            "Nearest neighbours",
            evidence.detail("pictures"),
            "Each row: a random query, then the closest images.",
            choose=["panel"],
        ),
        Figure(
            "table",
            "Neighbours of the same class",
            by_model({"share": purity}),
            formats={"share": "percent"},
            folded=True,
        ),
        Figure(
            "map",
            "Map of each embedding",
            evidence.detail("map"),
            "The two main directions of the normalised features. Classes that overlap here may separate in others.",
            "first principal component",
            "second principal component",
            folded=True,
        ),
    ]
    return Section("Neighbours and maps", sentence, figures)
