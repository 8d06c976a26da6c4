"""The section of `factors`."""

from replens.analyses.describe.evidence import Evidence, by_model
from replens.analyses.describe.phrases import extreme, shown
from replens.core.section import Figure, Section


def describe(evidence: Evidence) -> Section:
    columns, formats, sentences = {}, {}, []
    for probe in evidence.probes():
        rows = evidence.select(probe["row"], target=probe["target"])
        if not rows:
            continue
        guess = evidence.select("baseline", target=probe["target"])[0]
        heading = f"{probe['target']} ({probe['metric']})"
        columns[heading] = [*rows, guess | {"model": "baseline"}]
        formats[heading] = probe["format"]
        best = extreme(rows, style=probe["format"], highest=probe["higher_is_better"])
        level = shown(guess["value"], probe["format"])
        sentences.append(f"For {probe['target']}, the best is {best}, against a baseline of {level}.")
    caption = "A score near the baseline means that the model discards that property of the image."
    table = Figure("table", "Score by factor", by_model(columns), caption, formats=formats)
    return Section("Factors", " ".join(sentences), [table])
