"""The section of `budget`."""

from replens.analyses.describe.evidence import Evidence, by_model, records
from replens.analyses.describe.phrases import capitalised, extreme, shown
from replens.core.errors import joined
from replens.core.section import Figure, Format, Record, Section
from replens.stats import ALPHA


def describe(evidence: Evidence) -> Section:
    unit = evidence.detail("units")[0]["unit"]
    section = Section("Pretraining budget", "")
    for probe in evidence.probes():
        rows = [row for row in evidence.select(probe["row"]) if row["epoch"] is not None]
        if not rows:
            continue
        answer = f"{_lead(evidence, probe, rows, unit)} {_setbacks(evidence, probe)}".strip()
        if section.sentence:
            section.notes.append(f"Under the {probe['title']} probe: {answer}")
        else:
            section.sentence = answer
        section.figures += _figures(evidence, probe, rows, unit)
    drift = []
    for end in ("first", "last"):
        drift += records(evidence.select("cka", other=f"its {end} checkpoint"), f"Against the {end}", x="epoch")
    caption = "Where the curve against the last checkpoint nears 1, the representation has settled."
    section.figures.append(Figure("lines", "CKA drift", drift, caption, unit, "CKA", log_x=True))
    return section


def _lead(evidence: Evidence, probe: Record, rows: list[Record], unit: str) -> str:
    names = list(dict.fromkeys(row["model"] for row in rows))
    if len(names) == 1:
        best = extreme(rows, f"{unit} {{epoch:,}}", probe["format"], probe["higher_is_better"])
        return f"{names[0]} transfers best at {best}."
    ahead = evidence.select(f"{probe['name']}_ahead_p_value")
    clear = [row for row in ahead if row["value"] < ALPHA]
    if not ahead:
        return f"The series share no {unit}, so they are drawn but not tested against each other."
    if not clear:
        return f"At no budget can {joined(names)} be told apart."
    if changes := evidence.select("lead_change", protocol=probe["name"]):
        return " ".join(_change(row, unit, first=row is changes[0]) for row in changes)
    leader = clear[0]["model"]
    where = f"{unit}{'s' if len(clear) > 1 else ''} {_epochs(clear)}"
    # Where two others tie at the top there is no clear leader, yet this one can be far behind both.
    behind = [row for row in evidence.select(f"{probe['name']}_behind_p_value", model=leader) if row["value"] < ALPHA]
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


def _setbacks(evidence: Evidence, probe: Record) -> str:
    drops = sorted(evidence.select(f"{probe['name']}_drop"), key=lambda row: row["value"])
    worst = {row["model"]: row for row in drops}
    phrases = [
        f"{name} (by {shown(row['value'], evidence.gap_format)} from {row['other']} to {row['epoch']})"
        for name, row in worst.items()
    ]
    return f"More pretraining made transfer worse for {joined(phrases)}." if phrases else ""


def _figures(evidence: Evidence, probe: Record, rows: list[Record], unit: str) -> list[Figure]:
    flops = {(row["model"], row["epoch"]): row["value"] for row in evidence.select("flops")}
    deviations = {(row["model"], row["epoch"]): row["value"] for row in evidence.select(f"{probe['row']}_sd")}
    spots = []
    for row in rows:
        spot, place = dict(row), (row["model"], row["epoch"])
        if place in deviations:
            spot.update(low=row["value"] - deviations[place], high=row["value"] + deviations[place])
        if place in flops:
            spot["teraflops"] = flops[place] / 1e12
        spots.append(spot)
    levels = {row["model"]: row["value"] for row in evidence.select(probe["row"], epoch="")}
    caption = "Bands are one standard deviation over seeds where there are several, and otherwise 95% intervals."
    title = capitalised(probe["score"])

    def lines(name: str, drawn: list[Record], x_label: str) -> Figure:
        formats = {"value": probe["format"]}
        return Figure(
            "lines", f"{title} by {name}", drawn, caption, x_label, probe["score"], formats, True, levels=levels
        )

    columns: dict[str, list[Record]] = {}
    for row in sorted(rows, key=lambda row: row["epoch"]):
        columns.setdefault(row["model"], []).append(row | {unit: row["epoch"]})
    formats: dict[str, Format] = dict.fromkeys(columns, evidence.metric.format)
    formats[unit] = "integer"
    by_epoch = sorted(by_model(columns, unit), key=lambda line: line[unit])
    gaps = [row | {"pair": f"{row['model']} - {row['other']}"} for row in evidence.select(f"{probe['name']}_gap")]
    return [
        lines(unit, records(spots, x="epoch"), unit),
        Figure("table", f"{title} at each {unit}", by_epoch, formats=formats),
        lines("compute", records([spot for spot in spots if "teraflops" in spot], x="teraflops"), "training TFLOPs"),
        Figure(
            "lines",
            f"Difference in {probe['score']}",
            records(gaps, x="epoch", model="pair"),
            "The lead changes where a curve crosses zero. Bands are paired 95% intervals.",
            unit,
            "difference",
            {"value": evidence.gap_format},
            log_x=True,
            reference=0,
        ),
    ]
