"""The section of `clustering`."""

from replens.analyses.describe import Evidence
from replens.analyses.describe.figures import table
from replens.analyses.describe.phrases import extreme
from replens.core.section import Format, Section


def describe(evidence: Evidence) -> Section:
    over, gains = evidence.select("overclustering_accuracy"), evidence.select("overclustering_gain")
    if not gains:
        return Section("Clustering")
    clusters = over[0]["protocol"]
    sentence = f"With {clusters}, accuracy is highest for {extreme(over)}."
    if max(row["value"] for row in gains) > 0:
        sentence += f" The extra clusters gain most for {extreme(gains, style='points')}."
    else:
        sentence += " The extra clusters help no model."
    plain, heads = evidence.select(evidence.headings()[0].row), evidence.select("cluster_head_accuracy")
    columns = {"a cluster a class": plain, clusters: over, "gain": gains, "own clustering head": heads}
    formats: dict[str, Format] = {name: "points" if name == "gain" else "percent" for name in columns}
    caption = "Each cluster takes the commonest training label in it. A large gain means that classes fall into parts."
    return Section("Clustering", sentence, [table("Overclustering", columns, formats, caption)])
