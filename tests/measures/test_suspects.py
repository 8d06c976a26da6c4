import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from replens.measures.suspects import suspect_label_sets, suspect_labels, suspect_numbers
from replens.probes.linear import LinearProbe


def test_flipped_labels_are_found_in_real_features(flowers):
    chosen = np.isin(flowers["test_labels"], range(40, 50))
    x, labels = flowers["test_features"][chosen], flowers["test_labels"][chosen].astype(int) - 40
    rng = np.random.default_rng(0)
    flipped = rng.permutation(len(labels))[: len(labels) // 20]
    given = labels.copy()
    given[flipped] = (given[flipped] + rng.integers(1, 10, len(flipped))) % 10
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    found = suspect_labels(given, cross_val_predict(LinearProbe(0.01), x, given, cv=folds, method="predict_proba"))
    assert np.isin(found.positions, flipped).mean() > 0.9
    assert np.isin(flipped, found.positions).mean() > 0.9
    assert np.mean(found.suggested == labels[found.positions]) > 0.9


@given(st.integers(0, 999), st.integers(0, 60), st.integers(2, 9))
def test_suspects_disagree_with_the_probe_and_come_worst_first(seed, count, classes):
    rng = np.random.default_rng(seed)
    truth, outputs = rng.integers(classes, size=count), rng.dirichlet(np.ones(classes), count)
    positions, scores, suggested = suspect_labels(truth, outputs)
    assert (suggested != truth[positions]).all()
    np.testing.assert_allclose(scores, 1 - outputs[positions, truth[positions]] / outputs[positions, suggested])
    assert (np.diff(scores) <= 0).all()
    assert not len(suspect_labels(outputs.argmax(1), outputs).positions)


def test_a_timid_probe_still_exposes_blatant_flips():
    labels = np.arange(200) % 4
    outputs = softmax(np.eye(4)[labels] + np.random.default_rng(0).normal(0, 0.08, (200, 4)), axis=1)
    labels[[10, 50, 170]] += 1
    assert sorted(suspect_labels(labels, outputs).positions) == [10, 50, 170]


def test_a_class_with_one_image_is_not_suspect():
    outputs = np.array([[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 1, 0], [1, 0, 0]], float)
    assert not len(suspect_labels(np.array([0, 0, 1, 1, 2]), outputs).positions)


def test_a_wrong_bit_is_found_and_mended():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=(300, 4))
    outputs = expit(8 * labels - 4 + rng.normal(0, 0.7, labels.shape))
    given = labels.copy()
    given[[3, 50, 200], [0, 2, 2]] ^= 1
    found = suspect_label_sets(given, outputs)
    assert sorted(found.positions) == [3, 50, 200]
    assert np.array_equal(found.suggested, labels[found.positions])


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_only_gross_errors_in_numbers_are_suspect(scale):
    rng = np.random.default_rng(0)
    outputs = rng.normal(0, 5, 1000)
    truth = outputs + rng.normal(size=1000)
    truth[[7, 11]] += [-20, 40]
    found = suspect_numbers(truth * scale, outputs * scale)
    assert found.positions.tolist() == [11, 7]
    assert found.scores == pytest.approx([40, 20], rel=0.15)
    assert not len(suspect_numbers(outputs, outputs).positions)
