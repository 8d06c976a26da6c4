"""Scores and outputs as rows of `results.parquet` and columns of `predictions.parquet`."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from math import isfinite

import numpy as np
import pyarrow as pa

from replens.core.errors import InputError
from replens.evaluation.metric import Metric
from replens.evaluation.outputs import Outputs, Run
from replens.evaluation.probe_spec import ProbeSpec
from replens.stats import Difference, Estimate, Score, rank_scores

Row = dict[str, object]

PREDICTION_TYPES = {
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


def prediction_columns(outputs: Outputs) -> dict[str, pa.Array]:
    """The columns of `PREDICTION_TYPES`, and `row`: an entry for each test image under each seed and repeat."""
    several_seeds = len({run.seed for run in outputs.runs}) > 1
    count, tables = len(outputs.rows), []
    labels = _texts(outputs, outputs.truth.values)
    for run in outputs.runs:
        columns = _answer_columns(outputs, run) | {"label": labels, "fold": run.folds}
        columns["repeat"] = np.full(count, run.repeat)
        if several_seeds:
            columns["seed"] = np.full(count, run.seed)
        typed = {name: columns.get(name, pa.nulls(count, kind)) for name, kind in PREDICTION_TYPES.items()}
        tables.append(pa.table(typed).cast(pa.schema(PREDICTION_TYPES)).append_column("row", [outputs.rows]))
    table = pa.concat_tables(tables)
    return {name: table[name].combine_chunks() for name in table.column_names}


def _answer_columns(outputs: Outputs, run: Run) -> dict[str, pa.Array | np.ndarray]:
    answers, names = run.answers, outputs.target.names
    columns = {"prediction": _texts(outputs, answers.predicted)}
    if not names:
        columns |= {"label_value": outputs.truth.values, "prediction_value": answers.predicted}
    if answers.confidence is not None and outputs.target.task.has_classes:
        columns["confidence"] = answers.confidence
    if answers.probabilities is not None:
        starts = np.arange(0, answers.probabilities.size + 1, len(names), dtype=np.int32)
        columns["probabilities"] = pa.ListArray.from_arrays(starts, answers.probabilities.ravel())
        columns["classes"] = pa.DictionaryArray.from_arrays(0 * starts[1:], [_json(names)])
    if answers.first_hit is not None:
        columns |= {"average_precision": answers.average_precision, "first_hit": answers.first_hit}
    return columns


def _texts(outputs: Outputs, values: np.ndarray) -> pa.Array:
    """A class's name, a JSON list of labels, or a number."""
    names = np.array(outputs.target.names, object)
    if not len(names):
        return pa.array(values).cast(pa.string())
    if values.ndim == 2:
        return pa.array([_json(names[row == 1]) for row in values], pa.string())
    return pa.array(names, pa.string()).take(pa.array(np.ascontiguousarray(values), mask=values < 0))


def _json(names: Iterable[str]) -> str:
    return json.dumps(list(names), ensure_ascii=False)


def _row(metric: str, value: Estimate | Difference) -> Row:
    row: Row = {"metric": metric, "value": value.value, "note": "", "seed": None}
    row |= {"low": value.low, "high": value.high} if isfinite(value.low) else {"low": None, "high": None}
    return row | ({"n": value.n, "note": value.note} if isinstance(value, Estimate) else {})
