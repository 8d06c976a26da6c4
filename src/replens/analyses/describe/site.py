"""The section of `site`."""

from replens.analyses.describe.evidence import Evidence, by_model, records
from replens.analyses.describe.phrases import extreme, shown
from replens.core.section import Figure, Section


def describe(evidence: Evidence) -> Section:
    metric = evidence.metric
    name = f"unseen_site_{metric.name}"
    unseen = evidence.select(name, slice="")
    ordinary = [row for probe in evidence.probes() for row in evidence.select(probe["row"])]
    robustness = evidence.select("site_robustness")
    if not (unseen and ordinary):
        return Section("Another site", "")
    sentence = (
        f"At a site that the probe has never seen, {metric.title} is best for "
        f"{extreme(unseen, style=metric.format, highest=metric.higher_is_better)}, against a baseline of "
        f"{shown(evidence.select('baseline')[0]['value'], metric.format)}. On the ordinary split it is best for "
        f"{extreme(ordinary, style=metric.format, highest=metric.higher_is_better)}."
    )
    if robustness:
        best = extreme(robustness, style="number")
        sentence += f" Site robustness, from 0 (features follow the site) to 1 (the class), is highest for {best}."
    table = Figure(
        "table",
        "The ordinary split and unseen sites",
        by_model({"ordinary": ordinary, "unseen site": unseen, "site robustness": robustness}),
        f"Scores are {metric.title}. Site robustness is 1 when an image's nearest neighbours share its class rather "
        "than its site, and 0 when they share its site rather than its class.",
        formats={"ordinary": metric.format, "unseen site": metric.format},
    )
    bars = Figure(
        "bars",
        "Each site, scored by a probe fitted on the others",
        records([row for row in evidence.select(name) if row.get("slice")], category="slice"),
        "Lines are 95% intervals.",
        metric.title,
        formats={"value": metric.format},
    )
    return Section("Another site", sentence, [table, bars])
