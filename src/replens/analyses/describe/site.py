"""The section of `site`."""

from replens.analyses.describe import Evidence
from replens.analyses.describe.figures import bars, table
from replens.analyses.describe.phrases import best, extreme, shown
from replens.core.section import Section


def describe(evidence: Evidence) -> Section:
    metric, name = evidence.metric, f"unseen_site_{evidence.metric.name}"
    unseen, robustness = evidence.select(name, slice=""), evidence.select("site_robustness")
    ordinary = evidence.select(evidence.headings()[0].row) if unseen else []
    if not ordinary:
        return Section("Another site")
    sentence = (
        f"At a site that the probe has never seen, {metric.title} is best for {best(unseen, metric)}, against a "
        f"baseline of {shown(evidence.value('baseline'), metric.format)}. On the ordinary split it is best for "
        f"{best(ordinary, metric)}."
    )
    if robustness:
        leader = extreme(robustness, style="number")
        sentence += f" Site robustness, from 0 (features follow the site) to 1 (the class), is highest for {leader}."
    scores = {"ordinary": ordinary, "unseen site": unseen}
    columns, formats = scores | {"site robustness": robustness}, dict.fromkeys(scores, metric.format)
    caption = (
        f"Scores are {metric.title}. Site robustness is 1 when an image's nearest neighbours share its class rather "
        "than its site, and 0 when they share its site rather than its class."
    )
    sites = [row for row in evidence.select(name) if row.get("slice")]
    title = "Each site, scored by a probe fitted on the others"
    each_site = bars(title, sites, "slice", metric.title, metric.format, "Lines are 95% intervals.")
    overall = table("The ordinary split and unseen sites", columns, formats, caption)
    return Section("Another site", sentence, [overall, each_site])
