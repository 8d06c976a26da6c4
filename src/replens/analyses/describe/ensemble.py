"""The section of `ensemble`."""

from replens.analyses.describe import Evidence
from replens.analyses.describe.figures import records
from replens.analyses.describe.phrases import gap_format, shown
from replens.core.section import Figure, Section
from replens.stats import ALPHA


def describe(evidence: Evidence) -> Section:
    if not evidence.select("pair_gain"):
        return Section("Combining models")
    metric, gain, style = evidence.metric, evidence.value("pair_gain"), evidence.metric.format
    pair, single = evidence.select(f"pair_{metric.name}")[0], evidence.select(f"single_{metric.name}")[0]
    if evidence.value("pair_p_value") < ALPHA:
        side = "better" if (gain > 0) == metric.higher_is_better else "worse"
        outcome = f"{shown(abs(gain), gap_format(metric))} {side} than {single['model']} alone, a real gap"
    else:
        outcome = f"which cannot be told from {single['model']} alone ({shown(single['value'], style)})"
    sentence = f"The best pair is {pair['model']}, at {shown(pair['value'], style)}, {outcome}."
    title, both = "Best pair and best model", records([pair, single])
    caption = "The pair was chosen inside the training data, so its test score is not flattered by the choice."
    figure = Figure("intervals", title, both, caption, metric.title, formats={"value": style})
    return Section("Combining models", sentence, [figure])
