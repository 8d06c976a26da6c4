"""The section of `suspects`."""

from replens.analyses.describe import Evidence
from replens.core.section import Figure, Section


def describe(evidence: Evidence) -> Section:
    sentences, problems = [], []
    for row in evidence.select("suspect_labels"):
        sentences.append(f"{row['value']:,.0f} of {row['n']:,} labels need a look, judging by {row['model']}.")
    for row in evidence.select("glaring_labels"):
        # A probe that gets most labels wrong is also sure of some mistakes, so its word raises no alarm.
        if row["value"] and evidence.detail("judge")[0]["right"] > 0.5:
            labels = "1 label is" if row["value"] == 1 else f"{row['value']:,.0f} labels are"
            problems.append(f"{labels} probably wrong; see findings.csv.")
    for row in evidence.select("outliers"):
        sentences.append(f"Images unlike the rest: {row['value']:,.0f} of {row['n']:,}.")
    caption = (
        "The likeliest first, in the order of findings.csv. A probe that never saw the image gives it another label; "
        "some are merely hard, so look before you change any."
    )
    figures = [
        Figure("images", "Suspect labels", evidence.detail("suspect_label"), caption),
        Figure("images", "Outliers", evidence.detail("outlier"), "Far from every other image, the furthest first."),
    ]
    return Section("Suspect labels and outliers", " ".join(sentences), figures, problems=problems)
