"""The section of `transfer`."""

from replens.analyses.describe import Evidence, Heading
from replens.analyses.describe.figures import by_model, records, table
from replens.analyses.describe.phrases import best, capitalised, extreme, gap_format, shown
from replens.core.section import Figure, Format, Record, Section

_COSTS = {
    "GFLOPs an image": ("operations", 1e9),
    "million parameters": ("parameters", 1e6),
    "images a second": ("images_per_second", 1),
}
_MOST_ON_FIRST_SCREEN = 10


def describe(evidence: Evidence) -> Section:
    if not evidence.detail("verdict"):
        return Section("Scores")
    verdict = evidence.detail("verdict")[0]
    main = next(heading for heading in evidence.headings() if heading.row == verdict["metric"])
    higher, style = main.metric.higher_is_better, main.metric.format
    rows = sorted(evidence.select(main.row), key=lambda row: row["value"], reverse=higher)
    sentence = f"{capitalised(main.title)} is best for {best(rows, main.metric)}"
    if shown(rows[0]["value"], style) != shown(rows[-1]["value"], style):
        sentence += f" and worst for {extreme(rows, style=style, highest=not higher)}"
    sentence += f". Without looking at the images it is {shown(verdict['baseline'], style)}."
    marked = [record | {"mark": record["model"] in verdict["contenders"]} for record in records(rows)]
    caption = (
        "Lines are 95% intervals. The stressed models are the contenders. The test is paired, so it can separate "
        "models whose intervals overlap."
    )
    intervals = Figure("intervals", capitalised(main.title), marked, caption, main.title, formats={"value": style})
    intervals.levels["baseline"] = verdict["baseline"]
    cost, board = _cost(evidence, main, rows, verdict), _leaderboard(evidence, rows, verdict)
    intervals.headline = not cost.records and 1 < len(rows) <= _MOST_ON_FIRST_SCREEN
    return Section("Scores", sentence, [cost, board, intervals, _gaps(evidence, verdict), _further_scores(evidence)])


def _leaderboard(evidence: Evidence, rows: list[Record], verdict: Record) -> Figure:
    columns = {each.probe.title: evidence.select(each.row) for each in evidence.headings()}
    formats: dict[str, Format] = {each.probe.title: each.metric.format for each in evidence.headings()}
    for title, (name, unit) in _COSTS.items():
        columns[title] = [row | {"value": row["value"] / unit} for row in evidence.select(name)]
    level = shown(verdict["baseline"], verdict["format"])
    caption = f"Each probe's {verdict['metric_title']}; the baseline is {level}."
    if any(row["epoch"] is not None for row in rows):
        caption += " A series stands here as its last checkpoint."
    if columns["images a second"]:
        caption += " Speed is the forward pass alone, as measured while extracting the features."
    if any(each.probe.clusters for each in evidence.headings()):
        caption += " k-means is scored by plain accuracy."
    board = table("Leaderboard", columns, formats | {"images a second": "integer"}, caption)
    places = {row["model"]: place for place, row in enumerate(rows)}
    board.records.sort(key=lambda line: places.get(line["model"], len(places)))
    layers = {row["model"]: row["layer"] or "default" for row in rows}
    for line in board.records if any(row["layer"] for row in rows) else ():
        line["layer"] = layers.get(line["model"], "")
    return board


def _cost(evidence: Evidence, main: Heading, rows: list[Record], verdict: Record) -> Figure:
    """Empty unless the costs differ."""
    operations = {row["model"]: row["value"] for row in evidence.select("operations")}
    spots = []
    for row in rows:
        if row["model"] in operations:
            spot = {"model": row["model"], "x": operations[row["model"]] / 1e9, "y": row["value"]}
            spots.append(spot | {"low": row["low"], "high": row["high"], "mark": row["model"] == verdict["best"]})
    return Figure(
        "scatter",
        "Score against cost",
        spots if len({spot["x"] for spot in spots}) > 1 else [],
        "Further left is cheaper to run. Lines are 95% intervals.",
        "billions of operations an image",
        main.title,
        {"y": main.metric.format},
        log_x=True,
        headline=True,
    )


def _gaps(evidence: Evidence, verdict: Record) -> Figure:
    columns = {"gap": evidence.select(f"{verdict['probe']}_gap"), "p": evidence.select(f"{verdict['probe']}_p_value")}
    caption = (
        "Paired on the same images. There is a winner if every p is below 0.05. Otherwise the contenders are a set "
        "that holds the truly best model 95% of the time."
    )
    gaps = table(
        f"Each model against {verdict['best']}", columns, {"gap": gap_format(evidence.metric)}, caption, folded=True
    )
    gaps.records.sort(key=lambda line: abs(line["gap"]))
    for line in gaps.records:
        line["contender"] = "yes" if line["model"] in verdict["contenders"] else "no"
    return gaps


def _further_scores(evidence: Evidence) -> Figure:
    metrics = [each["metric"] for each in evidence.detail("metrics")]
    names = {metric.title: metric.name for metric in metrics} | {"NMI": "nmi", "ARI": "ari"}
    scores = []
    for heading in evidence.headings():
        columns = {title: evidence.select(f"{heading.probe.name}_{name}") for title, name in names.items()}
        scores += [{"probe": heading.probe.title} | line for line in by_model(columns)]
    caption = "The probes were tuned for the deciding metric, not for these."
    formats = {metric.title: metric.format for metric in metrics}
    return Figure("table", "Further scores", scores, caption, formats=formats, choose=["probe"], folded=True)
