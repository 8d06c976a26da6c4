"""From a study's results to an exported model: reopen the model and its data, refit the head, and save both."""

import posixpath
import tomllib
from dataclasses import replace
from math import isfinite
from pathlib import Path

import numpy as np
import pandas as pd

from replens.analyses import Fit, Trial
from replens.analyses.fit import fits_of
from replens.core.errors import InputError, listing, unknown_name
from replens.core.progress import say
from replens.core.results import Results
from replens.core.section import Record
from replens.evaluation import RETRIEVAL, Head, ProbeSpec, baseline, fit_probe
from replens.extraction import Inputs, Need, fill
from replens.measures.outliers import Familiarity
from replens.models.sources.saved import load_backbone, save_backbone
from replens.serving.exported import ExportedModel
from replens.serving.folder import BACKBONE, CARD, DESCRIPTION, GRAPH, HEAD, check_replaceable, replacing
from replens.serving.graph import require_onnx
from replens.serving.heads import Gallery, LinearHead, interval_margin
from replens.study.files import library_versions, plain
from replens.study.opening import OpenStudy, dataset_key, load_plugins, open_study
from replens.study.spec import Study
from replens.study.trials import make_trial


def export_results(
    results: Results,
    folder: str | Path,
    model: str | None = None,
    *,
    dataset: str | None = None,
    onnx: bool = False,
    device: str | None = None,
) -> Path:
    """`Results.export`: save a model of the study, by default the pick, with a head fitted on all labelled images."""
    path = Path(folder).expanduser().absolute()
    check_replaceable(path, [DESCRIPTION, BACKBONE, HEAD, CARD, *([GRAPH] if onnx else [])])
    if onnx:
        require_onnx()
    dataset = _chosen_dataset(results, dataset)
    row = _leaderboard_row(results, dataset, model)
    opened = _reopened(results, dataset, row["model"], device)
    trial = make_trial(opened, *opened.datasets[0])
    with replacing(path) as scratch:
        saved = save_backbone(trial.models[0], scratch / BACKBONE)  # first, since some models cannot be saved
        backbone = load_backbone(scratch / BACKBONE, saved)  # what would not load again is never exported
        backbone.resolve(row["layer"])
        fit = _deciding_fit(opened, trial, results.verdict[dataset], row["layer"])
        head, familiarity, count = _refitted(fit)
        description = _description(fit, count) | {"backbone": saved, "expected": _expected(results, fit, row)}
        if isinstance(head, Gallery):
            description["gallery"] = head.ids
        ExportedModel(backbone, head, familiarity, description).save(scratch, onnx)
    return Path(folder).expanduser()


def _chosen_dataset(results: Results, name: str | None) -> str:
    ranked = [each for each, verdict in results.verdict.items() if verdict.get("best")]
    if name is not None and name not in results.verdict:
        raise unknown_name("dataset", name, results.verdict)
    if not ranked or (name is not None and name not in ranked):
        raise InputError(
            f"These results rank no model on {name or listing(results.verdict)}, so there is nothing to export. "
            "Run `replens compare` or `replens find` on labelled images, with the analysis transfer."
        )
    if name is None and len(ranked) > 1:
        raise InputError(f"These results cover {listing(ranked, 20)}. Name one with --dataset (dataset= in Python).")
    return name or ranked[0]


def _leaderboard_row(results: Results, dataset: str, model: str | None) -> pd.Series:
    """The model's score under the probe that decided."""
    verdict, table = results.verdict[dataset], results.table
    rows = table[(table["dataset"] == dataset) & (table["metric"] == verdict["metric"]) & table["seed"].isna()]
    rows = rows[(rows[["other", "view", "slice"]] == "").all(axis=1)].dropna(subset="value")
    analysis = verdict.get("analysis", "transfer")
    rows = rows[rows["analysis"] == analysis] if analysis in set(rows["analysis"]) else rows
    name = verdict["best"] if model is None else str(model)
    if name not in set(rows["model"]):
        raise unknown_name(f"model with a score on {dataset}", name, rows["model"].unique())
    return rows[rows["model"] == name].iloc[0]


def _reopened(results: Results, dataset: str, model: str, device: str | None) -> OpenStudy:
    """The study with this one model and dataset open, and with the task and the metric that the verdict had."""
    if isinstance(results.live, OpenStudy):
        opened = results.live
    elif results.study:
        base = (results.folder or Path()).absolute()
        study = load_plugins(Study.parse(tomllib.loads(results.study), "study.toml"), base)
        specs = {
            "models": [spec for spec in study.models if spec.known_as == model and not spec.skip],
            "datasets": [spec for spec in study.datasets if spec.known_as == dataset and not spec.skip],
        }
        opened = _open(study.model_copy(update=specs), base)
    else:
        raise InputError(
            "These results come from arrays of features, with no network to run on new images. Use replens.compare on "
            "the images, or fit replens.LinearProbe on the features yourself."
        )
    models = [entry for entry in opened.models if entry[0].name == model]
    datasets = [entry for entry in opened.datasets if entry[0].name == dataset]
    if not (models and datasets):
        raise InputError(f"The study.toml of these results no longer has {model} and {dataset}. Run the study again.")
    spec, data = datasets[0]
    if "task" not in results.verdict[dataset]:  # version 0.1 knew one task and one metric
        spec = spec.model_copy(update={"task": "classify", "metric": "top1"})
    study = opened.study.model_copy(update={"device": device or opened.study.device})
    return replace(opened, study=study, models=models, datasets=[(spec, data)])


def _open(study: Study, base: Path) -> OpenStudy:
    for spec in (*study.models, *study.datasets):
        if spec.needed_again:
            raise InputError(
                f"{spec.name} was an object in Python, which a results folder cannot hold. Call .export(DIR) on the "
                "results that replens.compare returns; running it again reuses the cache."
            )
    try:
        return open_study(study, base)
    except InputError as error:
        raise InputError(
            f"An export needs the study's images and weights. {error} If they have moved, correct `source` in "
            f"{base / 'study.toml'}."
        ) from None


def _deciding_fit(opened: OpenStudy, trial: Trial, verdict: Record, layer: str) -> Fit:
    """The probe to export on its trial, with the features of every labelled image in the cache."""
    need = Need(trial.models[0], layer, Inputs(trial.dataset, np.flatnonzero(trial.target.known)))
    outcome = fill(trial.cache, trial.dataset, [need], survey=np.arange(len(trial.dataset)), skip_unreadable=True)
    for error in outcome.failed.values():
        raise error
    if outcome.unreadable:
        say(f"Left out as unreadable: {listing(trial.dataset.ids[sorted(outcome.unreadable)], 20)}")
    trial = replace(make_trial(opened, *opened.datasets[0], decoded=True), layers={})
    if not trial.labelled:
        raise InputError(f"{trial.dataset.name} no longer has labels of two or more classes, so no head can be fitted.")
    deciding = verdict.get("probe") or verdict["metric"].rpartition("_")[0]
    probes = [trial.probes.get(deciding), trial.probe(), ProbeSpec.parse("linear")]
    probe = next(each for each in probes if each and each.kind in ("linear", RETRIEVAL))
    return replace(fits_of(trial, probe)[0], layer=layer)


def _refitted(fit: Fit) -> tuple[LinearHead | Gallery, Familiarity, int]:
    """The head and the familiarity of all the labelled images that can be read, and how many those are."""
    trial, target, device = fit.trial, fit.trial.target, fit.trial.cache.device
    rows = np.flatnonzero(target.known & (trial.pixels != 0))
    features, groups, names = trial.features(fit.model, rows, fit.layer), trial.split.groups, list(target.names)
    familiarity = Familiarity.fit(features, groups[rows], device)
    if fit.probe.kind == RETRIEVAL:
        ids = _relative(trial.dataset.ids[rows].tolist())
        return Gallery.fit(features, target.values[rows], names, ids, groups[rows]), familiarity, len(rows)
    probe = fit_probe(fit.probe, features, target, rows, groups, trial.metric, trial.seeds[0], device).model
    assert isinstance(probe, Head)
    margin = 0.0
    if target.task.name == "regress":
        outputs = fit.outputs()
        margin = interval_margin(np.array([run.answers.predicted - outputs.truth.values for run in outputs.runs]))
    arrays = {name: value for name, value in vars(probe).items() if isinstance(value, np.ndarray)}
    return LinearHead(probe.task, names, arrays | {"margin": np.array([margin])}), familiarity, len(rows)


def _description(fit: Fit, images: int) -> Record:
    trial, dataset = fit.trial, fit.trial.dataset
    return {
        "task": trial.target.task.name,
        "dataset": dataset.name,
        "target": ", ".join(dataset.label_columns),
        "classes": list(trial.target.names),
        "images": images,
        "image_size": fit.model.card.image_size,
        "layer": fit.model.resolve(fit.layer),
        "precision": trial.cache.precision,
        "decoding": dataset.decoding,
        "framing": dataset.framing,
        "versions": library_versions(),
    }


def _expected(results: Results, fit: Fit, row: pd.Series) -> Record:
    """The score on new images. The study's own stands only if it was measured on what is being exported."""
    trial, metric, verdict = fit.trial, fit.trial.metric, results.verdict[fit.trial.dataset.name]
    if reason := _why_stale(results, fit, verdict):
        say(f"The expected score is measured again, because {reason}.")
        estimate = metric.score(fit.outputs()).estimate()
        numbers = [estimate.value, estimate.low, estimate.high, baseline(trial.target, trial.split, metric).value]
        basis = f"The score was measured on held-out images at export, because {reason}."
    elif fit.model.name == verdict["best"]:
        numbers = [*(verdict["expected"][name] for name in ("value", "low", "high")), verdict["baseline"]]
        basis = "The score was measured on held-out images, and allows for the model's having been picked by it."
    else:
        numbers = [row["value"], row["low"], row["high"], verdict["baseline"]]
        basis = "The score was measured on held-out images. The study picked another model."
    value, low, high, guess = (float(each) if each is not None and isfinite(each) else None for each in numbers)
    text = f"{metric.title} {metric.text(numbers[0])}"
    if low is not None and high is not None:
        text += f" (95% interval {metric.text(low)} to {metric.text(high)})"
    text += f"; guessing gives {metric.text(numbers[3])}"
    score = {"metric": metric.name, "value": value, "low": low, "high": high, "baseline": guess}
    return score | {"text": text, "basis": basis}


def _why_stale(results: Results, fit: Fit, verdict: Record) -> str:
    provenance, card = tomllib.loads(results.study).get("provenance", {}), fit.model.card
    model = provenance.get("models", {}).get(fit.model.name, {})
    key = provenance.get("datasets", {}).get(fit.trial.dataset.name, {}).get("key")
    if key is None or "expected" not in verdict:
        return "the results do not record which images they were measured on"
    if key != dataset_key(fit.trial.dataset):
        return "the images or their labels have changed since the study"
    if (model.get("weights_hash"), model.get("preprocessing")) != (card.weights_hash, plain(card.preprocessing)):
        return "the weights or their preprocessing have changed since the study"
    probe = fit.probe
    if probe.row_name(fit.trial.metric) != verdict["metric"] or probe.kind != fit.trial.probe(probe.name).kind:
        return "the study ranked its models by another probe than the one exported"
    return ""


def _relative(ids: list[str]) -> list[str]:
    """Absolute paths without the folders that they share, which are those of this machine."""
    folders = {posixpath.dirname(name) for name in ids}
    absolute = [folder for folder in folders if Path(folder).is_absolute()]
    shared = posixpath.commonpath(absolute) + "/" if absolute else ""
    return [name.removeprefix(shared) for name in ids]
