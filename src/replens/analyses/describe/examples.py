"""The section of `examples`."""

from replens.analyses.describe import Evidence
from replens.analyses.describe.figures import table
from replens.analyses.describe.phrases import extreme
from replens.core.section import Figure, Section


def describe(evidence: Evidence) -> Section:
    purity, spots = evidence.select("neighbor_purity"), evidence.detail("map")
    sentence = "These are each model's nearest neighbours of the same images." if spots else ""
    if purity:
        sentence = f"An image's nearest neighbours share its class most often under {extreme(purity)}."
    caption = "Each row: a random query, then the closest images."
    pictures = Figure("images", "Nearest neighbours", evidence.detail("pictures"), caption, choose=["panel"])
    shares = table("Neighbours of the same class", {"share": purity}, "percent", folded=True)
    caption = "The two main directions of the normalised features. Classes that overlap here may separate in others."
    axes = "first principal component", "second principal component"
    maps = Figure("map", "Map of each embedding", spots, caption, *axes, folded=True)
    return Section("Neighbours and maps", sentence, [pictures, shares, maps])
