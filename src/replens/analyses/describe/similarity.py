"""The section of `similarity`."""

from replens.analyses.describe import Evidence
from replens.analyses.describe.figures import matrix
from replens.analyses.describe.phrases import extreme
from replens.core.section import Figure, Section

_PAIR = "{model} with {other}"


def describe(evidence: Evidence) -> Section:
    cka, overlaps = evidence.select("cka"), evidence.select("neighbor_overlap")
    if len(cka) > 1:
        most, least = extreme(cka, _PAIR, "number"), extreme(cka, _PAIR, "number", highest=False)
        sentence = f"CKA is highest for {most}, and lowest for {least}."
    elif cka:
        sentence = f"CKA compares {extreme(cka, _PAIR, 'number')}; 1 would be the same representation."
    else:
        sentence = f"Most neighbours are shared by {extreme(overlaps, _PAIR)}." if overlaps else ""
    caption = "The share of each image's nearest neighbours on which two models agree."
    figures = [
        Figure("heatmap", "Linear CKA", matrix(cka), "1 means the same up to rotation and scale; 0 means unrelated."),
        Figure("heatmap", "Shared nearest neighbours", matrix(overlaps), caption, formats={"value": "percent"}),
    ]
    for name in evidence.distinct("metric"):
        if name not in ("cka", "neighbor_overlap"):
            figures.append(Figure("heatmap", name, matrix(evidence.select(name))))
    return Section("Similarity", sentence, figures)
