"""The section of `ensemble`."""

from replens.analyses.describe.evidence import Evidence, records
from replens.analyses.describe.phrases import shown
from replens.core.section import Figure, Section
from replens.stats import ALPHA


def describe(evidence: Evidence) -> Section:
    if not evidence.select("pair_gain"):
        return Section("Combining models", "")
    metric = evidence.metric
    pair, single = evidence.select(f"pair_{metric.name}")[0], evidence.select(f"single_{metric.name}")[0]
    gain = evidence.select("pair_gain")[0]["value"]
    if evidence.select("pair_p_value")[0]["value"] < ALPHA:
        side = "better" if (gain > 0) == metric.higher_is_better else "worse"
        outcome = f"{shown(abs(gain), evidence.gap_format)} {side} than {single['model']} alone, a real gap"
    else:
        outcome = f"which cannot be told from {single['model']} alone ({shown(single['value'], metric.format)})"
    figure = Figure(
        "intervals",
        "Best pair and best model",
        records([pair, single]),
        "The pair was chosen inside the training data, so its test score is not flattered by the choice.",
        metric.title,
        formats={"value": metric.format},
    )
    sentence = f"The best pair is {pair['model']}, at {shown(pair['value'], metric.format)}, {outcome}."
    return Section("Combining models", sentence, [figure])
