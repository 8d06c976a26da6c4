"""Comparing features that the user already has."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from replens.compute.memory import Device
from replens.core.errors import InputError, listing, whole_number
from replens.core.features import Features
from replens.core.hashing import digest
from replens.core.results import Results, results_table
from replens.evaluation.loop import evaluate
from replens.evaluation.probe_spec import ProbeSpec
from replens.evaluation.reading import choose_metric, read_target
from replens.evaluation.splits import make_split, merged_groups
from replens.evaluation.tables import Row, leaderboard_rows, prediction_table, predictions_frame, verdict_rows
from replens.evaluation.target import as_texts
from replens.evaluation.tasks.classify import nearly_all_distinct
from replens.evaluation.verdict import baseline, decide

DATASET = "features"


def compare_features(
    features: Mapping[str, ArrayLike],
    y: ArrayLike,
    groups: ArrayLike | None = None,
    task: str | None = None,
    metric: str | None = None,
    *,
    folds: int = 5,
    repeats: int | None = None,
    seed: int = 0,
    device: Device = None,
) -> Results:
    """Say which of several sets of features predicts `y` best, by cross-validation.

    Args:
        features: By name, a matrix with a row for each image: an array, a tensor, a DataFrame or `Features`.
            Rows meet by position, except that `Features` and pandas objects with the same ids meet by id.
        y: Classes, numbers, a 0/1 matrix or a list of labels for each image. None, NaN, or -1
            among classes numbered from 0, sits out.
        groups: Each image's patient, video or other source. A group stays in one fold, as identical rows do.
        task: `classify`, `multilabel`, `regress` or `retrieve`. By default it follows from `y`.
        metric: What decides, such as `auroc`. By default the task's own.
        folds, repeats: Of the cross-validation. By default small data gets more repeats.
        seed: Seeds the folds.
        device: Where to compute. None is CUDA where there is one.

    Returns:
        Results whose one dataset is called `features`.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> y, noise = np.arange(60) % 2, rng.normal(size=(60, 4))
        >>> compare_features({"good": noise + 3 * y[:, None], "noise": noise}, y).verdict["features"]["winner"]
        'good'
    """
    if not isinstance(features, Mapping) or not features:
        raise InputError("Give the features as a dictionary from names to matrices, such as {'a': x, 'b': z}.")
    ids = _shared_ids([*features.values(), y, groups])
    columns = _columns(_aligned(y, ids))
    if _marks_unlabelled(columns, task):
        columns = columns.mask(columns == -1)
    name = columns.columns[0] if columns.shape[1] == 1 and isinstance(columns.columns[0], str) else "label"
    target = read_target(columns, task, name)
    deciding = choose_metric(target, metric)
    matrices = {str(model): _matrix(model, _aligned(x, ids), len(columns)) for model, x in features.items()}
    sources = None if groups is None else _sources(_aligned(groups, ids), len(columns))
    keys, copies = _content(list(matrices.values()))
    codes = None if sources is None else pd.factorize(sources)[0]
    seed = whole_number("seed", seed, 0)
    split = make_split(target, keys=keys, copies=copies, sources=codes, folds=folds, repeats=repeats, seed=seed)
    guess = baseline(target, split, deciding)

    main, *others = (spec for spec in map(ProbeSpec.parse, target.task.probes) if not spec.clusters)
    about = {"dataset": DATASET, "target": name}
    id_texts = (pd.RangeIndex(len(columns)) if ids is None else ids).to_flat_index().map(str).to_numpy()
    rows: list[Row] = []
    scores, tables, failures = {}, [], []
    for model, x in matrices.items():
        used = x if len(split.used) == len(x) else x[split.used]
        try:
            for spec in (main, *others):
                its_split = split if spec is main else split.first()
                outputs = evaluate(spec, used, target, its_split, deciding, seed=seed, device=device)
                if spec is main:
                    scores[model] = deciding.score(outputs)
                rows += [row | {"model": model} for row in leaderboard_rows(spec, deciding, outputs)]
                who = about | {"model": model, "probe": spec.name, "layer": "", "view": ""}
                tables.append(prediction_table(outputs, id_texts, sources, **who))
        except InputError as error:
            failures.append({"what": model, "why": str(error)})
    if not scores:
        raise InputError(f"{failures[0]['what']} cannot be scored. {failures[0]['why']}")

    rows += verdict_rows(main, deciding, scores, guess)
    verdict = decide(scores, guess, main.row_name(deciding), metric=deciding, task=target.task.name)
    if len(scores) < len(matrices):
        left_out = listing(model for model in matrices if model not in scores)
        verdict["sentence"] = f"{verdict['sentence']} This leaves out {left_out}, which could not be scored."
    return Results(
        table=results_table([row | about | {"analysis": "transfer"} for row in rows]),
        predictions=predictions_frame(tables),
        verdict={DATASET: verdict},
        models=list(matrices),
        failures=failures,
    )


def _ids(given: object) -> pd.Index | None:
    if isinstance(given, Features):
        return pd.Index(given.ids)
    return given.index if isinstance(given, pd.DataFrame | pd.Series) else None


def _shared_ids(inputs: list[object]) -> pd.Index | None:
    """The ids in whose order the rows are taken, given that the inputs which have ids have the same ones."""
    indexes = [index for index in map(_ids, inputs) if index is not None]
    named = [index for index in indexes if not index.equals(pd.RangeIndex(len(index)))]
    if not named:
        return None
    if all(index.equals(named[0]) for index in named):
        reordered = named[0].sort_values().equals(pd.RangeIndex(len(named[0]))) and len(named) < len(indexes)
        if reordered:
            raise InputError(
                "Some pandas inputs are in a shuffled order and others are numbered from 0, so rows could meet by "
                "index or by position. Give them one index, or pass arrays with .to_numpy()."
            )
        return named[0] if named[0].is_unique else None
    if not all(index.is_unique and len(index) == len(named[0]) and index.isin(named[0]).all() for index in named):
        raise InputError("The inputs have different ids. Give them the same ones, or pass arrays to match by position.")
    if len(named) < sum(each is not None for each in inputs):
        raise InputError(
            "The inputs that have ids are in different orders, so it is unclear which the others follow. "
            "Give y and groups as pandas Series indexed by id, or put everything in one order."
        )
    return named[0]


def _aligned(given: ArrayLike, ids: pd.Index | None) -> ArrayLike:
    own = _ids(given)
    if isinstance(given, list | tuple) and given and isinstance(given[0], torch.Tensor):
        return [np.asarray(_aligned(each, None))[()] for each in given]
    if isinstance(given, torch.Tensor):
        tensor = given.detach().cpu()
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    if ids is None or own is None or own.equals(ids) or own.equals(pd.RangeIndex(len(own))):
        return given
    return given.take(own.get_indexer(ids))  # type: ignore[union-attr]


def _columns(y: ArrayLike) -> pd.DataFrame:
    if isinstance(y, pd.DataFrame | pd.Series):
        return pd.DataFrame(y)
    if isinstance(y, np.ndarray) and y.ndim == 2:
        return pd.DataFrame(y)
    if not pd.api.types.is_list_like(y) or getattr(y, "ndim", 1) != 1:
        raise InputError("y must have a class, a number, or a row of labels for each image.")
    return pd.DataFrame(pd.Series(y))


def _marks_unlabelled(columns: pd.DataFrame, task: str | None) -> bool:
    """Whether -1 stands among numbered classes. Beside only 0 and 1 it is a class itself."""
    if task == "regress" or columns.shape[1] != 1 or not pd.api.types.is_numeric_dtype(columns.dtypes.iloc[0]):
        return False
    values = columns.iloc[:, 0].dropna().astype(float)
    measured = task is None and nearly_all_distinct(values)
    return values.min() == -1 and values.max() > 1 and not (values % 1).any() and not measured


def _matrix(model: str, given: ArrayLike, count: int) -> np.ndarray:
    try:
        x = np.ascontiguousarray(given, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"The features {model!r} must be a dense matrix of numbers: {error}") from None
    if x.ndim != 2 or len(x) != count or not x.size:
        raise InputError(f"The features {model!r} have the shape {x.shape}, but y needs {count:,} rows of columns.")
    finite = np.isfinite(x).all(1)
    if not finite.all():
        raise InputError(f"Row {finite.argmin()} of the features {model!r} holds NaN or infinity. Leave it out.")
    return x


def _sources(groups: ArrayLike, count: int) -> pd.Series:
    if np.shape(groups) != (count,):
        raise InputError(f"groups has the shape {np.shape(groups)}, but needs one value for each of {count:,} images.")
    sources = as_texts(pd.Series(np.asarray(groups, object)))
    if sources.isna().any():
        raise InputError(f"Row {sources.isna().argmax()} has no group. Give every image one, a new one if it is alone.")
    return sources


def _content(matrices: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """A key for each row, whatever the order of the models; and codes that join rows which are alike in any model."""
    hashes = np.array([[digest(row.data) for row in x] for x in matrices], np.uint64)
    groupings = []
    for row_hashes in hashes:
        codes = pd.factorize(row_hashes)[0]
        # A value that many rows share shows coarse or collapsed features, not copies.
        groupings.append(np.where(np.bincount(codes)[codes] <= max(10, len(codes) // 20), codes, -1))
    distinct = {row_hashes.tobytes(): row_hashes for row_hashes in hashes}
    return np.sum(list(distinct.values()), axis=0), merged_groups(hashes.shape[1], *groupings)
