"""`find`, `compare`, `check`, `run` and `extract`, as Python calls them."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from replens.core.dataset import Dataset
from replens.core.errors import check_names
from replens.core.features import Features
from replens.core.results import Results
from replens.datasets import load_dataset
from replens.models import expand_patterns, load_model, pool
from replens.study.files import choose, read_study
from replens.study.opening import say_how_loaded
from replens.study.run import run_study
from replens.study.spec import DatasetSpec, Study, Table, listed

Columns = str | Sequence[str] | None

CHECK_MODEL = "resnet18.tv_in1k"
CHECK_ANALYSES = {"data": {}, "suspects": {"everything": True}}
_DATASET_KEYWORDS = set(DatasetSpec.model_fields) - set(Study.model_fields) - {"source", "name", "skip"}


class PartialResultsWarning(UserWarning):
    """A model or an analysis failed, and the results lack it."""


def compare(
    data: object,
    models: object,
    *,
    out: str | Path | None = None,
    label: Columns = None,
    task: str | None = None,
    metric: str | None = None,
    group: str | None = None,
    site: str | None = None,
    slices: Columns = None,
    factors: Columns = None,
    analyses: str | Sequence[str] | Mapping[str, Mapping[str, object]] = "default",
    seed: int | Sequence[int] = 0,
    **settings: object,
) -> Results:
    """Compare models on a dataset, and say which to use.

    Args:
        data: Anything that `load_dataset` reads, or a list of such datasets.
        models: A list of anything that `load_model` reads, or a dict of them by display name.
        out: Where to write the results folder and its report. Without it, only the cache is written.
        label: The column to predict, or several 0/1 columns.
        task: `classify`, `multilabel`, `regress` or `retrieve`. By default it follows from the target.
        metric: The metric that decides. By default the task's own.
        group: The column whose values must not be split between training and test. By default an evident one, such
            as `patient_id`; empty text turns that off.
        site: A column of sites, each to be scored by a probe that is fitted on the others.
        slices: Columns to report the score by.
        factors: Further columns to probe for.
        analyses: `"default"`, `"all"`, a list of names, or a dict of options by name.
        seed: Fixes folds, samples and augmentations. With several, seeded probes repeat under each.
        **settings: Any other key of a study file or of its datasets, such as `image_size`, `device`, `precision`,
            `skip_unreadable`, `probes`, `root`, `bands` or `imagenet_c`.

    Returns:
        The results. A part that fails gives a `PartialResultsWarning` and an entry in `results.failures`.

    Example:
        >>> results = compare("photos/", ["resnet18.tv_in1k", "resnet50.tv_in1k"], out="out")
        >>> results.verdict["photos"]["best"]
        'resnet50.tv_in1k'
    """
    settings.update(label=label, task=task, metric=metric, group=group, site=site, slices=slices, factors=factors)
    study = comparison(data, models, analyses=analyses, seed=seed, **settings)
    return _results(study, Path.cwd(), out)


def find(
    data: object,
    models: object = None,
    *,
    pool: str | None = None,
    minutes: float | None = None,
    out: str | Path | None = None,
    **settings: object,
) -> Results:
    """Search many backbones, and their layers, for the one that serves the data best.

    The candidates are tried on growing samples. The finalists are then compared as by `compare`, on images that had
    no part in choosing them.

    Args:
        data: Anything that `load_dataset` reads.
        models: Names, timm patterns such as `"convnext*"`, checkpoints or modules. By default a pool.
        pool: `small`, `base` or `large`. Without `models`, `small` on a CPU and `base` on a GPU.
        minutes: Fit the work into about this time, downloads apart.
        out: Where to write the results folder and its report.
        **settings: The keywords of `compare`, such as `label`, `metric` and `group`.

    Returns:
        The results, as from `compare`. `export` saves their pick.

    Example:
        >>> find("photos/", minutes=5, out="out").export("model")
    """
    return _results(search_study(data, models, pool, minutes, **settings), Path.cwd(), out)


def check(data: object, model: object = CHECK_MODEL, *, out: str | Path | None = None, **settings: object) -> Results:
    """Look for copies, leaks, suspect labels, outliers and unreadable files.

    Args:
        data: Anything that `load_dataset` reads.
        model: The backbone whose features judge labels and outliers. A stronger one finds more.
        out: Where to write `findings.csv` and a page of pictures.
        **settings: The keywords of `compare`, such as `label` and `group`.

    Returns:
        Results whose `findings` have a row for each image concerned.

    Example:
        >>> check("photos/").findings.query("finding == 'suspect_label'")
    """
    return _results(checkup(data, model, **settings), Path.cwd(), out)


def run(
    study: str | Path,
    *,
    out: str | Path | None = None,
    models: Sequence[object] = (),
    datasets: Sequence[object] = (),
    data_root: str | Path | None = None,
    settings: Sequence[str] = (),
) -> Results:
    """Run a study file or a bundled study, or resume it.

    Args:
        study: A TOML file, a results folder, or the name of a bundled study.
        out: Where to write the results folder.
        models: Only these: the study's own by name, or others.
        datasets: Likewise.
        data_root: Where to look for benchmarks before downloading them.
        settings: Each changes one key, as in `"probes.linear.epochs=3"`.

    Returns:
        The results, as from `compare`.

    Example:
        >>> run("study.toml", out="out", settings=["image_size=64"]).leaderboard()
    """
    spec, base = read_study(study, settings)
    return _results(choose(spec, models, datasets, data_root), base, out)


def extract(
    model: object,
    data: object,
    *,
    layer: str = "",
    image_size: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    skip_unreadable: bool = False,
    **reading: object,
) -> Features:
    """One model's features of every image in a dataset, from the cache that `compare` also uses.

    Args:
        model: Anything that `load_model` reads.
        data: Anything that `load_dataset` reads.
        layer: `LAYER` or `LAYER:POOL`. By default what the model's authors evaluate.
        image_size: The input size, in place of the model's own.
        device: `cpu`, `cuda`, `cuda:1`, `mps` or `auto`.
        precision: Of the forward pass: `float32`, `tf32`, `bfloat16` or `float16`. `auto` is `tf32` on CUDA, and
            otherwise `float32`.
        skip_unreadable: Leave out images that cannot be read, in place of an error.
        **reading: How to read the data: `label`, `root`, `image_column`, `bands`, `intensity` or `framing`.

    Returns:
        The features, with each row's `ids`, `labels` and `split`. `np.asarray` gives the matrix.

    Example:
        >>> np.asarray(extract("resnet18.tv_in1k", "photos/")).shape
        (400, 512)
    """
    from replens.extraction import FeatureCache, extract_features

    study = comparison([{"source": data}], [model], image_size=image_size, precision=precision, group="", **reading)
    dataset = load_dataset(data, **study.datasets[0].loader_options).afresh()
    backbone = load_model(model, image_size=image_size)
    say_how_loaded(backbone.name, backbone.card)
    return extract_features(backbone, dataset, layer, FeatureCache.on(device, precision), skip_unreadable)


def comparison(data: object, models: object, **keywords: object) -> Study:
    """The study that `compare` runs. Each keyword is a key of the study or of every dataset; None leaves it unset."""
    check_names("keyword", keywords, sorted({*Study.model_fields, *_DATASET_KEYWORDS, "seed", "out"}))
    keywords = {key: value for key, value in keywords.items() if value is not None}
    if "seed" in keywords:
        keywords.setdefault("seeds", keywords.pop("seed"))
    for_each_dataset = {key: keywords.pop(key) for key in _DATASET_KEYWORDS & keywords.keys()}
    datasets = [table | for_each_dataset for table in _dataset_tables(data)]
    return Study.parse({"datasets": datasets, "models": _model_tables(models), **keywords}, "the comparison")


def search_study(data: object, models: object, pool: str | None, minutes: float | None, **keywords: object) -> Study:
    """The study that `find` runs. Without models, the pool is the one that suits the device."""
    tables = _model_tables(models)
    if pool is None and not tables:
        from replens.compute.device import pick_device

        pool = "small" if pick_device(str(keywords.get("device", "auto"))).type == "cpu" else "base"
    models = _candidates(tables, pool, resized=bool(keywords.get("image_size")))
    return comparison(data, models, search={"minutes": minutes}, **keywords)


def checkup(data: object, model: object, **keywords: object) -> Study:
    """The study that `check` runs."""
    fixed = {"title": "Data check", "analyses": CHECK_ANALYSES, "skip_unreadable": True}
    return comparison(data, [model], **keywords | fixed)


def _model_tables(models: object) -> list[object]:
    if isinstance(models, Mapping):
        return [{"name": name, "source": source} for name, source in models.items()]
    return listed(models) or []


def _candidates(models: list[object], pool_name: str | None, resized: bool) -> list[Table]:
    """A table for each model, each match of a pattern and each member of the pool, whose sizes yield if `resized`."""
    tables: list[Table] = []
    for model in models:
        if isinstance(model, str) and "*" in model:
            tables += [{"source": name, "optional": True} for name in expand_patterns(model)]
        else:
            tables.append(model if isinstance(model, dict) else {"source": model})
    for entry in pool(pool_name) if pool_name else []:
        tables.append({"source": entry.source, "image_size": None if resized else entry.image_size, "optional": True})
    sources = [table.get("source") for table in tables]
    return [table for at, table in enumerate(tables) if "optional" not in table or sources.index(table["source"]) == at]


def _dataset_tables(data: object) -> list[Table]:
    """`(images, labels)` is one dataset, and so is a list of images or of `(image, label)` items."""
    if isinstance(data, list | tuple) and all(isinstance(each, dict) and "source" in each for each in data):
        return list(data)
    if isinstance(data, list | tuple) and all(map(_is_a_dataset, data)):
        return [{"source": each} for each in data]
    return [{"source": data}]


def _is_a_dataset(each: object) -> bool:
    if isinstance(each, tuple) and len(each) == 2:
        return isinstance(each[0], list) or getattr(each[0], "ndim", 0) == 4
    from_torch = any(kind.__module__ == "torch.utils.data.dataset" for kind in type(each).__mro__)
    return from_torch or isinstance(each, str | Path | Dataset | pd.DataFrame)


def _results(study: Study, base: Path, out: str | Path | None) -> Results:
    results = run_study(study, base, None if out is None else Path(out))
    for failure in results.failures:
        warnings.warn(f"{failure['what']} failed: {failure['why']}", PartialResultsWarning, stacklevel=3)
    return results
