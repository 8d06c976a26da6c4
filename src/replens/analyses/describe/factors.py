"""The section of `factors`."""

from replens.analyses.describe import Evidence
from replens.analyses.describe.figures import table
from replens.analyses.describe.phrases import best, shown
from replens.core.section import Section


def describe(evidence: Evidence) -> Section:
    columns, formats, sentences = {}, {}, []
    for heading in evidence.headings():
        target, metric = heading.target, heading.metric
        if rows := evidence.select(heading.row, target=target):
            guess, name = evidence.select("baseline", target=target)[0], f"{target} ({metric.title})"
            columns[name], formats[name] = [*rows, guess | {"model": "baseline"}], metric.format
            level = shown(guess["value"], metric.format)
            sentences.append(f"For {target}, the best is {best(rows, metric)}, against a baseline of {level}.")
    caption = "A score near the baseline means that the model discards that property of the image."
    return Section("Factors", " ".join(sentences), [table("Score by factor", columns, formats, caption)])
