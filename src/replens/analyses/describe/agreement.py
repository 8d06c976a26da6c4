"""The section of `agreement`."""

from replens.analyses.describe import Evidence
from replens.analyses.describe.figures import by_model, matrix
from replens.core.section import Figure, Section

_SHARES = {
    "all_right": "every model{among} gets right",
    "none_right": "no model{among} gets right",
    "only_right": "only {model}{among} gets right",
    "both_groups_right": "both {model} and {other} get right",
    "only_group_right": "{model} gets right and {other} does not",
    "neither_group_right": "neither {model} nor {other} gets right",
}


def describe(evidence: Evidence) -> Section:
    if not evidence.rows:
        return Section("Agreement")
    everyone, nobody = evidence.value("all_right", slice="all"), evidence.value("none_right", slice="all")
    sentence = (
        f"Every model gets {everyone:.1%} of the test images right and none gets {nobody:.1%}; "
        f"on the other {1 - everyone - nobody:.1%}, the choice of model decides."
    )
    overlap = matrix(evidence.select("prediction_overlap"))
    caption = "The share of test images that two models give the same class, right or wrong."
    figures = [Figure("heatmap", "Prediction overlap", overlap, caption, formats={"value": "percent"})]
    for name in evidence.distinct("metric"):
        if name not in (*_SHARES, "prediction_overlap"):
            figures.append(Figure("heatmap", name, matrix(evidence.select(name))))

    shares = []
    for row in evidence.rows:
        if row["metric"] in _SHARES:
            among = "" if row.get("slice", "all") == "all" else f" among {row['slice']}"
            shares.append(row | {"images that": _SHARES[row["metric"]].format(among=among, **row)})
    shares = by_model({"share": shares}, "images that")
    caption = "A group gets an image right when any of its models does." if len(evidence.distinct("slice")) > 1 else ""
    figures.append(Figure("table", "Who gets what right", shares, caption, formats={"share": "percent"}, folded=True))
    pictures, caption = evidence.detail("pictures"), "A random few, each with its label."
    figures.append(Figure("images", "Images that only one model gets right", pictures, caption, folded=True))
    return Section("Agreement", sentence, figures)
