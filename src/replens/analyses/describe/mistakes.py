"""The section of `mistakes`."""

from replens.analyses.describe.evidence import Evidence
from replens.analyses.describe.phrases import extreme
from replens.core.errors import joined
from replens.core.section import Figure, Format, Record, Section

_PER_CLASS = {
    "class_recall": ("accuracy", "percent"),
    "class_map": ("mean average precision", "number"),
    "label_ap": ("average precision", "number"),
    "label_auroc": ("AUROC", "number"),
}
_LISTED_CLASSES = 100
_CURVES = {
    "roc": ("ROC curves", "false positive rate", "true positive rate", "The diagonal is guessing."),
    "precision-recall": ("Precision against recall", "recall", "precision", "Higher is better at every recall."),
    "calibration": (
        "Calibration",
        "stated confidence",
        "share that is right",
        "On the diagonal, answers given with 80% confidence are right 80% of the time.",
    ),
}


def describe(evidence: Evidence) -> Section:
    if not evidence.rows:
        return Section("Mistakes", "")
    figures = [
        Figure(
            "images",
            "Pictures of mistakes",
            evidence.detail("pictures"),
            "Choose a model and a kind of mistake. The worst come first.",
            choose=["model", "mistake"],
        ),
        _per_class(evidence),
        _confusions(evidence),
        Figure(
            "points",
            "Predicted against true",
            evidence.detail("points"),
            "A perfect model puts every image on the diagonal.",
            "true value",
            "predicted value",
            diagonal=True,
        ),
    ]
    for name, (title, x_label, y_label, caption) in _CURVES.items():
        diagonal = name != "precision-recall"
        curves = evidence.detail(name)
        figures.append(Figure("curves", title, curves, caption, x_label, y_label, diagonal=diagonal))
    return Section("Mistakes", _sentence(evidence, evidence.rows[0]["model"]), figures)


def _sentence(evidence: Evidence, model: str) -> str:
    """About the top scorer, whose rows come first."""
    if largest := evidence.select("largest_error", model=model):
        return f"The largest error of {model} is {largest[0]['value']:.3g}."
    sentence = ""
    for name, (title, style) in _PER_CLASS.items():
        if not sentence and (rows := evidence.select(name, model=model)):
            sentence = f"For {model}, {title} is lowest on {extreme(rows, '{slice}', style, highest=False)}."
    if confusions := evidence.select("confusions", model=model):
        most = confusions[0]["value"]
        pairs = joined(f"{row['slice']} for {row['other']}" for row in confusions if row["value"] == most)
        sentence += f" Most often it takes {pairs} ({most:,.0f} image{'' if most == 1 else 's'})."
    return sentence.strip()


def _per_class(evidence: Evidence) -> Figure:
    lines: dict[str, dict[str, Record]] = {}
    formats: dict[str, Format] = {"images": "integer"}
    for name, (title, style) in _PER_CLASS.items():
        formats[title] = "percent" if style == "percent" else "number"
        for row in sorted(evidence.select(name), key=lambda row: row["value"]):
            line = {"model": row["model"], "class": row["slice"], "images": row["n"]}
            lines.setdefault(row["model"], {}).setdefault(row["slice"], line)[title] = row["value"]
    most = max(10, min(_LISTED_CLASSES, 10 * _LISTED_CLASSES // max(1, len(lines))))
    shown = []
    for model in evidence.distinct("model"):
        shown += list(lines.get(model, {}).values())[:most]
    caption = f"The hardest first, and at most {most}; results.csv has all."
    return Figure("table", "Score by class", shown, caption, formats=formats, choose=["model"], folded=len(shown) > 40)


def _confusions(evidence: Evidence) -> Figure:
    lines = []
    for row in evidence.select("confusions"):
        line = {"model": row["model"], "class": row["slice"], "taken for": row["other"]}
        lines.append(line | {"images": row["value"], "share": row["value"] / row["n"]})
    return Figure(
        "table",
        "Most confused classes",
        lines,
        "The commonest mistakes, with their share of the class's test images.",
        formats={"images": "integer", "share": "percent"},
        choose=["model"],
        folded=True,
    )
