"""The section of `clustering`."""

from replens.analyses.describe.evidence import Evidence, by_model
from replens.analyses.describe.phrases import extreme
from replens.core.section import Figure, Format, Section


def describe(evidence: Evidence) -> Section:
    over, gains = evidence.select("overclustering_accuracy"), evidence.select("overclustering_gain")
    if not gains:
        return Section("Clustering", "")
    clusters = over[0]["protocol"]
    sentence = f"With {clusters}, accuracy is highest for {extreme(over)}."
    if max(row["value"] for row in gains) > 0:
        sentence += f" The extra clusters gain most for {extreme(gains, style='points')}."
    else:
        sentence += " The extra clusters help no model."
    columns = {
        "a cluster a class": evidence.select(evidence.probes()[0]["row"]),
        clusters: over,
        "gain": gains,
        "own clustering head": evidence.select("cluster_head_accuracy"),
    }
    formats: dict[str, Format] = {name: "points" if name == "gain" else "percent" for name in columns}
    caption = "Each cluster takes the commonest training label in it. A large gain means that classes fall into parts."
    table = Figure("table", "Overclustering", by_model(columns), caption, formats=formats)
    return Section("Clustering", sentence, [table])
