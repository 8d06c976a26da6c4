"""The section of `geometry`."""

from replens.analyses.describe import Evidence
from replens.analyses.describe.figures import table
from replens.analyses.describe.phrases import extreme
from replens.core.section import Figure, Section


def describe(evidence: Evidence) -> Section:
    columns = {name: evidence.select(name) for name in reversed(evidence.distinct("metric"))}
    sentences = []
    if spread := columns.get("uniformity"):
        sentences.append(f"Uniformity is best for {extreme(spread, style='number', highest=False)}.")
    if tight := columns.get("tolerance"):
        sentences.append(f"Tolerance is highest for {extreme(tight, style='number')}.")
    measures = table("Measures", columns, {})
    complete = [line for line in measures.records if "uniformity" in line and "tolerance" in line]
    spots = [{"model": line["model"], "x": line["uniformity"], "y": line["tolerance"]} for line in complete]
    caption = (
        "Further left, the features spread more evenly over the sphere; higher up, images of one class lie closer "
        "together. Models trade one for the other: features that barely differ have high tolerance too."
    )
    scatter = Figure("scatter", "Uniformity against tolerance", spots, caption, "uniformity", "tolerance")
    return Section("Geometry", " ".join(sentences), [scatter, measures])
