"""The section of `budget`."""

from functools import partial

from replens.analyses.describe import Evidence, Heading
from replens.analyses.describe.figures import Columns, by_model, lines, records
from replens.analyses.describe.phrases import best, capitalised, gap_format, shown
from replens.core.errors import joined
from replens.core.section import Figure, Record, Section
from replens.stats import ALPHA


def describe(evidence: Evidence) -> Section:
    unit = evidence.detail("units")[0]["unit"]
    section = Section("Pretraining budget", headline=True)
    for heading in evidence.headings():
        rows = [row for row in evidence.select(heading.row) if row["epoch"] is not None]
        if not rows:
            continue
        answer = f"{_lead(evidence, heading, rows, unit)} {_setbacks(evidence, heading)}".strip()
        if section.sentence:
            section.notes.append(f"Under the {heading.probe.title} probe: {answer}")
        else:
            section.sentence = answer
        section.figures += _figures(evidence, heading, rows, unit)
    drift = []
    for end in ("first", "last"):
        rows = records(evidence.select("cka", other=f"its {end} checkpoint"), x="epoch")
        drift += [row | {"panel": f"Against the {end}"} for row in rows]
    caption = "Where the curve against the last checkpoint nears 1, the representation has settled."
    section.figures.append(Figure("lines", "CKA drift", drift, caption, unit, "CKA", log_x=True))
    return section


def _lead(evidence: Evidence, heading: Heading, rows: list[Record], unit: str) -> str:
    names, probe = list(dict.fromkeys(row["model"] for row in rows)), heading.probe.name
    if len(names) == 1:
        return f"{names[0]} transfers best at {best(rows, heading.metric, unit + ' {epoch:,}')}."
    ahead = evidence.select(f"{probe}_ahead_p_value")
    clear = [row for row in ahead if row["value"] < ALPHA]
    if not ahead:
        return f"The series share no {unit}, so they are drawn but not tested against each other."
    if not clear:
        return f"At no budget can {joined(names)} be told apart."
    if changes := evidence.select("lead_change", protocol=probe):
        return " ".join(_change(row, unit, first=row is changes[0]) for row in changes)
    leader = clear[0]["model"]
    where = f"{unit}{'s' if len(clear) > 1 else ''} {_epochs(clear)}"
    # Where two others tie at the top there is no clear leader, yet this one can be far behind both.
    behind = [row for row in evidence.select(f"{probe}_behind_p_value", model=leader) if row["value"] < ALPHA]
    if behind:
        return f"{leader} is clearly ahead at {where}, but clearly behind at {_epochs(behind)}."
    rivals = [row for row in ahead if row["epoch"] and row["model"] != leader]
    caveat = f" Another is ahead at {_epochs(rivals)}, but within noise." if rivals else ""
    return f"Choose {leader}: it is clearly ahead at {where}, and never clearly behind.{caveat}"


def _change(row: Record, unit: str, first: bool) -> str:
    old, new = row["other"], row["model"]
    reason = f"{old} is clearly ahead at {unit} {row['low']:,}, and {new} at {row['high']:,}"
    if first:
        return f"Below {row['epoch']:,} {unit}s choose {old}; from there, {new} ({reason})."
    return f"From {row['epoch']:,} {unit}s, choose {new} instead ({reason})."


def _epochs(rows: list[Record]) -> str:
    return joined((f"{row['epoch']:,}" for row in rows), most=12)


def _setbacks(evidence: Evidence, heading: Heading) -> str:
    drops = sorted(evidence.select(f"{heading.probe.name}_drop"), key=lambda row: row["value"])
    worst = {row["model"]: row for row in drops}
    phrases = [
        f"{name} (by {shown(row['value'], gap_format(heading.metric))} from {row['other']} to {row['epoch']})"
        for name, row in worst.items()
    ]
    return f"More pretraining made transfer worse for {joined(phrases)}." if phrases else ""


def _figures(evidence: Evidence, heading: Heading, rows: list[Record], unit: str) -> list[Figure]:
    flops = {(row["model"], row["epoch"]): row["value"] for row in evidence.select("flops")}
    deviations = {(row["model"], row["epoch"]): row["value"] for row in evidence.select(f"{heading.row}_sd")}
    spots, columns = [], Columns()
    for row in rows:
        spot, place = row | {unit: row["epoch"]}, (row["model"], row["epoch"])
        columns.setdefault(row["model"], []).append(dict(spot))
        if place in deviations:
            spot.update(low=row["value"] - deviations[place], high=row["value"] + deviations[place])
        if place in flops:
            spot["training TFLOPs"] = flops[place] / 1e12
        spots.append(spot)
    label, title, style = heading.title, capitalised(heading.title), heading.metric.format
    levels = {row["model"]: row["value"] for row in evidence.select(heading.row, epoch="")}
    caption = "Bands are 95% intervals."
    if deviations:
        caption = "Bands are one standard deviation over seeds where there are several, and otherwise 95% intervals."
    if levels:
        caption += " A dashed line is a model with a single checkpoint."
    curves = partial(lines, label=label, style=style, caption=caption, log_x=True, levels=levels)
    by_unit = curves(f"{title} by {unit}", spots, unit)
    by_compute = curves(f"{title} by compute", [spot for spot in spots if "training TFLOPs" in spot], "training TFLOPs")
    scores = sorted(by_model(columns, unit), key=lambda line: line[unit])
    listed = Figure("table", f"{title} at each {unit}", scores, formats=dict.fromkeys(columns, style))
    gaps = evidence.select(f"{heading.probe.name}_gap")
    gaps = [row | {"model": f"{row['model']} - {row['other']}", unit: row["epoch"]} for row in gaps]
    title, y_label = f"Difference in {label}", "difference in points" if style == "percent" else "difference"
    caption = "The lead changes where a curve crosses zero. Bands are paired 95% intervals."
    difference = lines(title, gaps, unit, y_label, gap_format(heading.metric), caption, log_x=True, reference=0)
    return [by_unit, by_compute, difference, listed]
