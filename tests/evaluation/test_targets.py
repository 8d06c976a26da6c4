import numpy as np
import pandas as pd
import pytest

from replens import InputError
from replens.evaluation import choose_metric, read_target


def read(cells, task=None):
    return read_target(pd.DataFrame({"y": cells}), task, "y")


@pytest.mark.parametrize(
    ("cells", "task", "names"),
    [
        (["b", "a", None, "b"], "classify", ("a", "b")),
        (["10", "9", "2", "2"], "classify", ("2", "9", "10")),
        ([1.0, 0.0, np.nan], "classify", ("0", "1")),
        (["007", "7", "NA"], "classify", ("007", "7", "NA")),
        (["grade 10", "grade 2"], "classify", ("grade 2", "grade 10")),
        (pd.Categorical(["mild", "bad", "none"], ["none", "mild", "bad"], True), "classify", ("none", "mild", "bad")),
        (["1.5", "2", None], "regress", ()),
        ([str(3 * age) for age in range(30)], "regress", ()),
        (['["b", "a"]', "[]", None], "multilabel", ("a", "b")),
        (["['a, b']", "['c']"], "multilabel", ("a, b", "c")),
        ([[0, 1, 1], [1, 0, 0]], "multilabel", ("0", "1", "2")),
        ([["x"], [], {"x", "z"}], "multilabel", ("x", "z")),
    ],
)
def test_the_task_follows_from_the_values(cells, task, names):
    target = read(cells)
    assert (target.task.name, target.names) == (task, names)
    assert target.known.tolist() == pd.Series(cells).notna().tolist() == (target.strata >= 0).tolist()


@pytest.mark.parametrize("joint", [";", "|", ", "])
def test_joined_labels_are_split_when_asked(joint):
    assert read([f"a{joint}b", "b"], "multilabel").values.tolist() == [[1, 1], [0, 1]]


def test_several_columns_are_labels_however_they_say_yes():
    target = read_target(pd.DataFrame({"a": ["Yes", "no", "no"], "b": [False, True, None], "c": ["1.0", "0", "1"]}))
    assert target.values[:2].tolist() == [[1, 0, 1], [0, 1, 0]]
    assert target.known.tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("columns", "task", "message"),
    [
        ({"y": [f"img{i}" for i in range(30)]}, None, "30 different values"),
        ({"y": range(30)}, "classify", "--task regress"),
        ({"y": [*np.arange(20) / 3, "<0.1"]}, None, "'<0.1'"),
        ({"y": ["a", "a"]}, None, "two or more classes"),
        ({"y": [None, None]}, None, "No image has"),
        ({"y": [1.5, 1.5]}, None, "nothing to predict"),
        ({"y": ["a", "b"]}, "retrieve", "nothing to retrieve"),
        ({"a": [0, 1], "b": [0, 2]}, None, "'b' holds '2'"),
        ({"a": [1, None], "b": [None, 1]}, None, "write 0"),
        ({"a": [0, 1], "b": [0, 1]}, "regress", "takes one column"),
        ({"y": [0, 1]}, "clasify", "Did you mean 'classify'"),
    ],
)
def test_an_unusable_target_is_refused_with_its_cause(columns, task, message):
    with pytest.raises(InputError, match=message):
        read_target(pd.DataFrame(columns), task)


@pytest.mark.parametrize(
    ("cells", "positive"),
    [(["cancer", "cancer", "Normal"], "cancer"), ([1, 1, 0], "1"), (["f", "m", "m"], "f"), (["no_dr", "dr"], "dr")],
)
def test_the_positive_class(cells, positive):
    target = read(cells)
    assert target.names[target.positive] == positive


def test_imbalance_decides_by_balanced_accuracy_except_in_a_benchmark():
    assert choose_metric(read([0] * 60 + [1] * 40)).name == "top1"
    assert choose_metric(read([0] * 61 + [1] * 39)).name == "balanced"
    assert choose_metric(read([0] * 61 + [1] * 39), benchmark=True).name == "top1"


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("r2", "task regress"),
        ("sensitivity", "cannot decide"),
        ("kappa", "order"),
        ("top5", "always"),
        ("auc", "auroc"),
    ],
)
def test_an_unsuited_metric_is_refused(metric, message):
    with pytest.raises(InputError, match=message):
        choose_metric(read(list("abcabc")), metric)


@pytest.mark.parametrize("classes", [2, 5, 6])
def test_only_meaningful_metrics_are_shown(classes):
    target = read(np.arange(60) % classes)
    shown = [metric.name for metric in target.task.shown(target)]
    assert ("top5" in shown, "sensitivity" in shown) == (classes > 5, classes == 2)
