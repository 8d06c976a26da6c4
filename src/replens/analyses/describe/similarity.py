"""The section of `similarity`."""

from replens.analyses.describe.evidence import Evidence, matrix
from replens.analyses.describe.phrases import extreme
from replens.core.section import Figure, Section

_PAIR = "{model} with {other}"


def describe(evidence: Evidence) -> Section:
    cka, overlaps = evidence.select("cka"), evidence.select("neighbor_overlap")
    sentence = ""
    if len(cka) > 1:
        sentence = (
            f"CKA is highest for {extreme(cka, _PAIR, 'number')}, "
            f"and lowest for {extreme(cka, _PAIR, 'number', highest=False)}."
        )
    elif cka:
        sentence = f"CKA compares {extreme(cka, _PAIR, 'number')}; 1 would be the same representation."
    elif overlaps:
        sentence = f"Most neighbours are shared by {extreme(overlaps, _PAIR)}."
    figures = [
        Figure("heatmap", "Linear CKA", matrix(cka), "1 means the same up to rotation and scale; 0 means unrelated."),
        Figure(
            "heatmap",
            "Shared nearest neighbours",
            matrix(overlaps),
            "The share of each image's nearest neighbours on which two models agree.",
            formats={"value": "percent"},
        ),
    ]
    for name in evidence.distinct("metric"):
        if name not in ("cka", "neighbor_overlap"):
            figures.append(Figure("heatmap", name, matrix(evidence.select(name))))
    return Section("Similarity", sentence, figures)
