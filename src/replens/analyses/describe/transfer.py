"""The section of `transfer`."""

from replens.analyses.describe.evidence import Evidence, by_model, records
from replens.analyses.describe.phrases import capitalised, extreme, shown
from replens.core.section import Figure, Format, Record, Section

_CLUSTER_SCORES = [
    {"name": "nmi", "title": "NMI", "format": "number"},
    {"name": "ari", "title": "ARI", "format": "number"},
]


def describe(evidence: Evidence) -> Section:
    if not evidence.detail("verdict"):
        return Section("Scores", "")
    verdict = evidence.detail("verdict")[0]
    main = next(probe for probe in evidence.probes() if probe["row"] == verdict["metric"])
    higher, style = main["higher_is_better"], main["format"]
    rows = sorted(evidence.select(main["row"]), key=lambda row: row["value"], reverse=higher)
    sentence = f"{capitalised(main['score'])} is best for {extreme(rows, style=style, highest=higher)}"
    if shown(rows[0]["value"], style) != shown(rows[-1]["value"], style):
        sentence += f" and worst for {extreme(rows, style=style, highest=not higher)}"
    sentence += f". Without looking at the images it is {shown(verdict['baseline'], style)}."
    intervals = Figure(
        "intervals",
        capitalised(main["score"]),
        [record | {"mark": record["model"] in verdict["contenders"]} for record in records(rows)],
        "Lines are 95% intervals. The stressed models are the contenders. The test is paired, so it can separate "
        "models whose intervals overlap.",
        main["score"],
        formats={"value": style},
        levels={"baseline": verdict["baseline"]},
    )
    figures = [
        _cost(evidence, main, rows, verdict),
        _leaderboard(evidence, rows, verdict),
        intervals,
        _gaps(evidence, main, verdict),
        _further_scores(evidence),
    ]
    return Section("Scores", sentence, figures)


def _leaderboard(evidence: Evidence, rows: list[Record], verdict: Record) -> Figure:
    columns = {probe["title"]: evidence.select(probe["row"]) for probe in evidence.probes()}
    formats: dict[str, Format] = {probe["title"]: probe["format"] for probe in evidence.probes()}
    for heading, name, unit in (
        ("GFLOPs an image", "operations", 1e9),
        ("million parameters", "parameters", 1e6),
        ("images a second", "images_per_second", 1),
    ):
        columns[heading] = [row | {"value": row["value"] / unit} for row in evidence.select(name)]
    formats["images a second"] = "integer"
    places = {row["model"]: place for place, row in enumerate(rows)}
    lines = sorted(by_model(columns), key=lambda line: places.get(line["model"], len(places)))
    layers = {row["model"]: row["layer"] or "default" for row in rows}
    for line in lines if set(layers.values()) != {"default"} else ():
        line["layer"] = layers.get(line["model"], "")
    level = shown(verdict["baseline"], verdict["format"])
    caption = f"Each probe's {verdict['metric_title']}; the baseline is {level}."
    if columns["images a second"]:
        caption += " Speed is the forward pass alone, as measured while extracting the features."
    if any(probe["clusters"] for probe in evidence.probes()):
        caption += " k-means is scored by plain accuracy."
    return Figure("table", "Leaderboard", lines, caption, formats=formats)


def _cost(evidence: Evidence, main: Record, rows: list[Record], verdict: Record) -> Figure:
    operations = {row["model"]: row["value"] for row in evidence.select("operations")}
    spots = []
    for row in rows:
        if row["model"] in operations:
            spot = {"model": row["model"], "x": operations[row["model"]] / 1e9, "y": row["value"]}
            spots.append(spot | {"low": row["low"], "high": row["high"], "mark": row["model"] == verdict["best"]})
    return Figure(
        "scatter",
        "Score against cost",
        spots if len(spots) > 1 else [],
        "Further left is cheaper to run. Lines are 95% intervals.",
        "billions of operations an image",
        main["score"],
        {"y": main["format"]},
        log_x=True,
        headline=True,
    )


def _gaps(evidence: Evidence, main: Record, verdict: Record) -> Figure:
    lines = by_model({"gap": evidence.select(f"{main['name']}_gap"), "p": evidence.select(f"{main['name']}_p_value")})
    for line in lines:
        line["contender"] = "yes" if line["model"] in verdict["contenders"] else "no"
    return Figure(
        "table",
        f"Each model against {verdict['best']}",
        sorted(lines, key=lambda line: abs(line["gap"])),
        "Paired on the same images. There is a winner if every p is below 0.05. Otherwise the contenders are a set "
        "that holds the truly best model 95% of the time.",
        formats={"gap": evidence.gap_format},
        folded=True,
    )


def _further_scores(evidence: Evidence) -> Figure:
    metrics, lines = evidence.detail("metrics") + _CLUSTER_SCORES, []
    for probe in evidence.probes():
        columns = {metric["title"]: evidence.select(f"{probe['name']}_{metric['name']}") for metric in metrics}
        lines += [{"probe": probe["title"]} | line for line in by_model(columns)]
    return Figure(
        "table",
        "Further scores",
        lines,
        "The probes were tuned for the deciding metric, not for these.",
        formats={metric["title"]: metric["format"] for metric in metrics},
        choose=["probe"],
        folded=True,
    )
