"""Scores and outputs as rows of `results.parquet` and columns of `predictions.parquet`."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from math import isfinite

import numpy as np
import pandas as pd
import pyarrow as pa

from replens.core.errors import InputError
from replens.evaluation.metric import Metric
from replens.evaluation.outputs import Answers, Outputs
from replens.evaluation.probe_spec import ProbeSpec
from replens.stats import Difference, Estimate, Score, rank_scores

Row = dict[str, object]

_PREDICTIONS = {
    "dataset": pa.string(),
    "target": pa.string(),
    "model": pa.string(),
    "epoch": pa.int64(),
    "run": pa.int64(),
    "layer": pa.string(),
    "view": pa.string(),
    "probe": pa.string(),
    "id": pa.string(),
    "group": pa.string(),
    "seed": pa.int64(),
    "repeat": pa.int64(),
    "label": pa.string(),
    "fold": pa.int64(),
    "prediction": pa.string(),
    "confidence": pa.float32(),
    "probabilities": pa.list_(pa.float32()),
    "classes": pa.dictionary(pa.int32(), pa.string()),
    "label_value": pa.float64(),
    "prediction_value": pa.float64(),
    "average_precision": pa.float64(),
    "first_hit": pa.int64(),
}


def leaderboard_rows(spec: ProbeSpec, metric: Metric, outputs: Outputs) -> list[Row]:
    """One model's rows under one probe: `metric` first, then each other metric that its outputs allow."""
    rows: list[Row] = []
    for each in dict.fromkeys([metric, *outputs.target.task.shown(outputs.target)]):
        with suppress(InputError):
            score = each.score(outputs)
            estimate, name = score.estimate(), spec.row_name(each)
            notes = [estimate.note, "" if rows else outputs.chosen]
            if outputs.target.positive is not None and each.name in ("ap", "f1", "sensitivity"):
                notes.append(f"positive class: {outputs.target.names[outputs.target.positive]}")
            if score.by_seed:
                notes.append(f"sd {score.seed_deviation:.4f} over {len(score.by_seed)} seeds")
            by_seed = {} if rows else score.by_seed
            rows.append(_row(name, estimate) | {"note": "; ".join(filter(None, notes))})
            rows += [_row(name, single) | {"seed": seed} for seed, single in by_seed.items()]
    for name, value in outputs.extras.items():
        rows.append(_row(spec.row_name(name), Estimate(value, np.nan, np.nan, len(outputs.rows))))
    return rows


def verdict_rows(spec: ProbeSpec, metric: Metric, scores: Mapping[str, Score], baseline: Score) -> list[Row]:
    """The baseline, each model's gap to the best with its p-value, and the gap that could have been detected."""
    verdict = rank_scores(scores)
    best = scores[verdict.best]
    rows = [_row(f"baseline_{metric.name}", Estimate(baseline.value, np.nan, np.nan, len(baseline.influence)))]
    for name, score in scores.items():
        if name != verdict.best:
            gap, pair = score.minus(best), {"model": name, "other": verdict.best, "n": len(best.influence)}
            rows.append(_row(spec.row_name("gap"), gap) | pair)
            rows.append({"metric": spec.row_name("p_value"), "value": verdict.p_values[name]} | pair)
    if verdict.detectable_gap is not None:
        rows.append({"metric": "detectable_gap", "value": verdict.detectable_gap})
    return [{"model": "", "low": None, "high": None, "note": "", "seed": None} | row for row in rows]


def prediction_table(outputs: Outputs, ids: np.ndarray, groups: pd.Series | None, **who: object) -> pa.Table:
    """A row for each test image under each seed and repeat.

    `ids` and `groups` cover the whole dataset. `who` sets columns, by one value or one for each test image.
    """
    rows, several_seeds = outputs.rows, len({run.seed for run in outputs.runs}) > 1
    shared = who | {"id": pa.array(ids[rows], pa.string()), "label": _texts(outputs, outputs.truth.values)}
    shared["group"] = None if groups is None else groups.iloc[rows]
    tables = []
    for run in outputs.runs:
        given = _answer_columns(outputs, run.answers) | shared
        given |= {"fold": run.folds, "repeat": run.repeat, "seed": run.seed if several_seeds else None}
        tables.append(
            pa.table({name: _column(given.get(name), kind, len(rows)) for name, kind in _PREDICTIONS.items()})
        )
    return pa.concat_tables(tables)


def predictions_frame(tables: list[pa.Table]) -> pd.DataFrame:
    """`Results.predictions`, from any number of prediction tables."""
    whole = pa.concat_tables([pa.schema(_PREDICTIONS).empty_table(), *tables])
    return whole.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)


def _column(value: object, kind: pa.DataType, count: int) -> pa.Array:
    if value is None:
        return pa.nulls(count, kind)
    return (pa.repeat(value, count) if np.isscalar(value) else pa.array(value)).cast(kind)


def _answer_columns(outputs: Outputs, answers: Answers) -> dict[str, object]:
    names = outputs.target.names
    columns = {"prediction": _texts(outputs, answers.predicted)}
    columns |= {"average_precision": answers.average_precision, "first_hit": answers.first_hit}
    if not names:
        columns |= {"label_value": outputs.truth.values, "prediction_value": answers.predicted}
    if outputs.target.task.has_classes:
        columns["confidence"] = answers.confidence
    if answers.probabilities is not None:
        starts = np.arange(0, answers.probabilities.size + 1, len(names), dtype=np.int32)
        columns["probabilities"] = pa.ListArray.from_arrays(starts, answers.probabilities.ravel())
        columns["classes"] = pa.DictionaryArray.from_arrays(0 * starts[1:], [_json(names)])
    return columns


def _texts(outputs: Outputs, values: np.ndarray) -> pa.Array:
    """A class's name, a JSON list of labels, or a number."""
    names = np.array(outputs.target.names, object)
    if not len(names):
        return pa.array(values).cast(pa.string())
    if values.ndim == 2:
        sets, places = np.unique(values, axis=0, return_inverse=True)
        return pa.array([_json(names[row == 1]) for row in sets], pa.string()).take(places.ravel())
    return pa.array(names, pa.string()).take(pa.array(np.ascontiguousarray(values), mask=values < 0))


def _json(names: Iterable[str]) -> str:
    return json.dumps(list(names), ensure_ascii=False)


def _row(metric: str, value: Estimate | Difference) -> Row:
    row: Row = {"metric": metric, "value": value.value, "note": "", "seed": None}
    row |= {"low": value.low, "high": value.high} if isfinite(value.low) else {"low": None, "high": None}
    return row | ({"n": value.n, "note": value.note} if isinstance(value, Estimate) else {})
