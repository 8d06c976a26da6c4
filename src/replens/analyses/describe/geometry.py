"""The section of `geometry`."""

from replens.analyses.describe.evidence import Evidence, by_model
from replens.analyses.describe.phrases import extreme
from replens.core.section import Figure, Section


def describe(evidence: Evidence) -> Section:
    columns = {name: evidence.select(name) for name in reversed(evidence.distinct("metric"))}
    sentences = []
    if spread := columns.get("uniformity"):
        sentences.append(f"Uniformity is best for {extreme(spread, style='number', highest=False)}.")
    if tight := columns.get("tolerance"):
        sentences.append(f"Tolerance is highest for {extreme(tight, style='number')}.")
    lines = by_model(columns)
    complete = [line for line in lines if "uniformity" in line and "tolerance" in line]
    scatter = Figure(
        "scatter",
        "Uniformity against tolerance",
        [{"model": line["model"], "x": line["uniformity"], "y": line["tolerance"]} for line in complete],
        "Further left, the features spread more evenly over the sphere; higher up, images of one class lie closer "
        "together. Models trade one for the other: features that barely differ have high tolerance too.",
        "uniformity",
        "tolerance",
    )
    table = Figure("table", "Measures", lines, "RankMe is the number of directions that the features really use.")
    return Section("Geometry", " ".join(sentences), [scatter, table])
