import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import KNeighborsClassifier

from replens import KNNProbe
from replens.probes import knn
from tests.probes.data import blobs, crops, unit


def literal(train, labels, test, k, temperature):
    rankings = []
    for similarities in unit(test.astype(np.float64)) @ unit(train.astype(np.float64)).T:
        votes = {}
        for i in np.argsort(-similarities, kind="stable")[:k]:
            votes[labels[i]] = votes.get(labels[i], 0) + math.exp(similarities[i] / temperature)
        rankings.append([*sorted(votes, key=votes.get, reverse=True), -1, -1, -1, -1][:5])
    return rankings


@given(st.integers(0, 99), st.integers(1, 70), st.sampled_from([0.07, 0.1, 5]))
def test_the_ranking_is_the_literal_vote(seed, k, temperature):
    x, y = blobs(80, 8, 7, noise=2, seed=seed)
    probe = KNNProbe(k, temperature).fit(x[:60], y[:60])
    assert probe.ranked(x[60:]).tolist() == literal(x[:60], y[:60], x[60:], k, temperature)


def test_every_k_comes_from_one_search(monkeypatch):
    x, y = blobs(noise=2)
    probe, searches, search = KNNProbe(1).fit(x[:80], y[:80]), [], knn.top_k
    monkeypatch.setattr(knn, "top_k", lambda *given, **named: searches.append(1) or search(*given, **named))
    by_k = probe.ranked_by_k(x[80:], [1, 7, 200])
    assert len(searches) == 1
    assert {k: value.tolist() for k, value in by_k.items()} == {
        k: literal(x[:80], y[:80], x[80:], k, 0.1) for k in by_k
    }
    monkeypatch.setattr(knn, "_NEIGHBORS_PER_SEARCH", 50)
    assert (probe.ranked_by_k(x[80:], [7])[7] == by_k[7]).all()


@pytest.mark.parametrize("names", ["abc", "bac", "cba"])
def test_a_tied_vote_ignores_names_and_no_votes_earn_no_place(names):
    probe = KNNProbe(2).fit([[1, 1], [1, -1], [-1, 0]], list(names))
    assert probe.ranked([[1, 0]]).tolist() == [["abc".index(names[0]), "abc".index(names[1]), -1, -1, -1]]


def test_a_tiny_temperature_is_the_nearest_neighbour():
    x, y = blobs(noise=3)
    assert (KNNProbe(50, 1e-9).fit(x, y).predict(x) == y).all()


def test_k_beyond_the_training_images_is_reduced_and_noted():
    probe = KNNProbe(200).fit(*blobs(8))
    assert probe.k_ == 8
    assert "from 200 to 8" in probe.notes_[0]


def test_the_choice_of_k_leaves_the_group_out():
    x, y = blobs(150, 6, 2, noise=2.5)
    groups = np.repeat(np.arange(150), 2)
    assert KNNProbe([1, 60], temperature=1).fit(x[groups], y[groups]).k_ == 1
    assert KNNProbe([1, 60], temperature=1).fit(x[groups], y[groups], groups).k_ == 60


def test_groups_that_leave_fewer_neighbours_than_k():
    x, y, groups = crops(sources=4)
    assert KNNProbe().fit(x, y, groups).k_ <= 40
    assert "not tuned" in KNNProbe().fit(x, y, np.zeros(40)).notes_[0]


def test_flowers(flowers):
    probe = KNNProbe().fit(flowers["train_features"], flowers["train_labels"])
    by_k = probe.ranked_by_k(flowers["test_features"], [5, 10, 20, 200])
    scores = [100 * (probe.classes_[best[:, 0]] == flowers["test_labels"]).mean() for best in by_k.values()]
    assert scores == pytest.approx([78.09, 77.02, 75.26, 66.64], abs=0.02)
    assert probe.k_ == 5


def test_probabilities_are_scikit_learns_and_balance_divides_them_by_class_size():
    x, y = blobs(noise=2)
    y = np.minimum(y, 2)
    reference = KNeighborsClassifier(9, metric="cosine", weights=lambda distances: np.exp(-distances / 0.1))
    expected = reference.fit(x[:90], y[:90]).predict_proba(x[90:])
    assert KNNProbe(9).fit(x[:90], y[:90]).predict_proba(x[90:]) == pytest.approx(expected, abs=1e-5)
    expected /= np.bincount(y[:90])
    balanced = KNNProbe(9, class_weight="balanced").fit(x[:90], y[:90])
    assert balanced.predict_proba(x[90:]) == pytest.approx(expected / expected.sum(1, keepdims=True), abs=1e-5)


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_probabilities_settle_a_tie_as_predict_does(names):
    probe = KNNProbe(2).fit([[1, 1], [1, -1]], list(names))
    assert probe.classes_[probe.predict_proba([[1, 0]]).argmax()] == probe.predict([[1, 0]])[0] == names[0]
