"""The section of `corruption`."""

from replens.analyses.describe.evidence import Evidence, by_model, records
from replens.analyses.describe.phrases import capitalised, extreme
from replens.core.section import Figure, Format, Record, Section
from replens.stats import ALPHA


def describe(evidence: Evidence) -> Section:
    title = "ImageNet-C" if "ImageNet-C" in evidence.distinct("protocol") else "Corruptions"
    metric = evidence.metric
    # Accuracy is given as the error, as the field does; any other metric as itself.
    name, what, higher = metric.name, metric.title, metric.higher_is_better
    if metric.name == "top1":
        name, what, higher = "error", "error", False
    clean, rows = evidence.select(f"clean_{name}"), evidence.select(f"corruption_{name}")
    overall = evidence.select(f"corruption_{name}", view="", slice="")
    if not overall:
        return Section(title, "")
    sentence = f"Under corruption, {what} is best for {extreme(overall, style=metric.format, highest=higher)}"
    if p_values := evidence.select(f"corruption_{name}_p_value"):
        sentence += "; the lead is real" if all(row["value"] < ALPHA for row in p_values) else "; that is within noise"
    sentence += "."
    if len(mce := evidence.select("mce")) > 1:
        lowest = extreme(mce, style="number", highest=False)
        sentence += f" mCE, which weighs the corruptions differently, is lowest for {lowest}."
    style: dict[str, Format] = {"value": metric.format}
    by_corruption = [row for row in rows if row.get("view") and ":" not in row["view"]]
    by_severity = [row | {"part": 0} for row in clean] + [
        row | {"part": int(row["part"])} for row in _parts(rows, "severity")
    ]
    families: dict[str, list[Record]] = {}
    for row in _parts(rows, "family"):
        families.setdefault(row["part"], []).append(row)
    figures = [
        _summary(evidence, what, clean, overall),
        Figure(
            "heatmap",
            f"{capitalised(what)} by corruption",
            records(by_corruption, row="model", column="view"),
            "Over all severities.",
            formats=style,
        ),
        Figure(
            "lines",
            f"{capitalised(what)} by severity",
            records(by_severity, x="part"),
            "Severity 0 is the unaltered image. Bands are 95% intervals.",
            "severity",
            what,
            style,
        ),
        Figure(
            "table",
            f"{capitalised(what)} by family",
            by_model(families),
            formats=dict.fromkeys(families, metric.format),
            folded=True,
        ),
        Figure("images", "The corruptions", evidence.detail("pictures"), "Each at its middle severity.", folded=True),
    ]
    return Section(title, sentence, figures)


def _parts(rows: list[Record], kind: str) -> list[Record]:
    """The rows whose slice is `kind=PART`, each with its `part`."""
    return [row | {"part": row["slice"].partition("=")[2]} for row in rows if row.get("slice", "").startswith(kind)]


def _summary(evidence: Evidence, what: str, clean: list[Record], overall: list[Record]) -> Figure:
    columns = {f"clean {what}": clean, f"corrupted {what}": overall}
    formats: dict[str, Format] = dict.fromkeys(columns, evidence.metric.format)
    columns |= {"mCE": evidence.select("mce"), "relative mCE": evidence.select("relative_mce")}
    caption = "Clean images are the unaltered canvas, which the probe was also fitted on."
    if columns["mCE"]:
        caption += (
            f" For mCE, the error under each corruption is divided by that of {columns['mCE'][0]['other']}, and the "
            "ratios are averaged and multiplied by 100. Relative mCE does the same with the error that each "
            "corruption adds. Lower is better."
        )
    return Figure("table", "Robustness", by_model(columns), caption, formats=formats)
