"""The section of `mistakes`."""

from replens.analyses.describe import Evidence
from replens.analyses.describe.phrases import extreme
from replens.core.errors import joined
from replens.core.section import Figure, Format, Kind, Record, Section

_PER_CLASS: dict[str, tuple[str, Format]] = {
    "class_recall": ("accuracy", "percent"),
    "class_map": ("mean average precision", "number"),
    "label_ap": ("average precision", "number"),
    "label_auroc": ("AUROC", "number"),
}
_LISTED_CLASSES = 100
_PLOTS = {
    "points": ("Predicted against true", "true value", "predicted value"),
    "roc": ("ROC curves", "false positive rate", "true positive rate"),
    "precision-recall": ("Precision against recall", "recall", "precision"),
    "calibration": ("Calibration", "stated confidence", "share that is right"),
}
_CAPTIONS = {
    "points": "A perfect model puts every image on the diagonal.",
    "roc": "The diagonal is guessing.",
    "precision-recall": "Higher is better at every recall.",
    "calibration": "On the diagonal, answers given with 80% confidence are right 80% of the time.",
}


def describe(evidence: Evidence) -> Section:
    if not evidence.rows:
        return Section("Mistakes")
    pictures, caption = evidence.detail("pictures"), "Choose a model and a kind of mistake. The worst come first."
    figures = [Figure("images", "Pictures of mistakes", pictures, caption, choose=["model", "mistake"])]
    figures += [_per_class(evidence), _confusions(evidence)]
    for name, (title, x_label, y_label) in _PLOTS.items():
        kind: Kind = "points" if name == "points" else "curves"
        spots, diagonal = evidence.detail(name), name != "precision-recall"
        figures.append(Figure(kind, title, spots, _CAPTIONS[name], x_label, y_label, diagonal=diagonal))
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
    for name, (title, _) in _PER_CLASS.items():
        for row in sorted(evidence.select(name), key=lambda row: row["value"]):
            line = {"model": row["model"], "class": row["slice"], "images": row["n"]}
            lines.setdefault(row["model"], {}).setdefault(row["slice"], line)[title] = row["value"]
    most = max(10, min(_LISTED_CLASSES, 10 * _LISTED_CLASSES // max(1, len(lines))))
    listed = []
    for model in evidence.distinct("model"):
        listed += list(lines.get(model, {}).values())[:most]
    whole = len(listed) == sum(map(len, lines.values()))
    caption = "The hardest first." if whole else f"The hardest {most}; results.csv has all."
    formats, long = dict(_PER_CLASS.values()), len(listed) > 40
    return Figure("table", "Score by class", listed, caption, formats=formats, choose=["model"], folded=long)


def _confusions(evidence: Evidence) -> Figure:
    lines = []
    for row in evidence.select("confusions"):
        line = {"model": row["model"], "class": row["slice"], "taken for": row["other"]}
        lines.append(line | {"images": row["value"], "share": row["value"] / row["n"]})
    caption = "The commonest mistakes, with their share of the class's test images."
    formats: dict[str, Format] = {"images": "integer", "share": "percent"}
    return Figure("table", "Most confused classes", lines, caption, formats=formats, choose=["model"], folded=True)
