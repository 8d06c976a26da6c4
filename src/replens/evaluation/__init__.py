"""Judging features on a task: targets, metrics, splits, the one fold loop and the verdict, on plain arrays."""

from replens.evaluation.compare import compare_features
from replens.evaluation.fitting import Fitted, fit_probe
from replens.evaluation.head import Head
from replens.evaluation.loop import evaluate, is_evaluated, out_of_sample
from replens.evaluation.metric import Measured, Metric, get_metric, mean_of
from replens.evaluation.outputs import Answers, Outputs, Repetition, over_seeds
from replens.evaluation.probe_spec import RETRIEVAL, STREAMED, ProbeSpec
from replens.evaluation.reading import choose_metric, read_target
from replens.evaluation.sites import site_robustness, site_split
from replens.evaluation.splits import Fold, Split, make_split
from replens.evaluation.tables import leaderboard_rows, prediction_table, predictions_frame, verdict_rows
from replens.evaluation.target import Target, Task
from replens.evaluation.verdict import baseline, decide
from replens.stats import Score, rank_scores

__all__ = [
    "RETRIEVAL",
    "STREAMED",
    "Answers",
    "Fitted",
    "Fold",
    "Head",
    "Measured",
    "Metric",
    "Outputs",
    "ProbeSpec",
    "Repetition",
    "Score",
    "Split",
    "Target",
    "Task",
    "baseline",
    "choose_metric",
    "compare_features",
    "decide",
    "evaluate",
    "fit_probe",
    "get_metric",
    "is_evaluated",
    "leaderboard_rows",
    "make_split",
    "mean_of",
    "out_of_sample",
    "over_seeds",
    "prediction_table",
    "predictions_frame",
    "rank_scores",
    "read_target",
    "site_robustness",
    "site_split",
    "verdict_rows",
]
