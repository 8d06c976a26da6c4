from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from replens import InputError, KMeansProbe
from replens.compute import kmeans, memory
from replens.probes.matching import match_clusters
from tests.probes.data import Watched, blobs, unit


@given(st.integers(0, 99), st.integers(1, 12), st.sampled_from([2, 40]), st.sampled_from([1, 5]))
def test_the_result_is_a_fixed_point_of_lloyds_algorithm(seed, k, columns, n_init):
    x, _ = blobs(90, columns, seed=seed)
    centers, labels, inertia = kmeans.kmeans(torch.from_numpy(x), k, n_init, seed)
    distances = cdist(x, centers, "sqeuclidean")
    assert centers.numpy() == pytest.approx(np.stack([x[labels == c].mean(0) for c in range(k)]), abs=1e-5)
    assert distances[np.arange(90), labels] == pytest.approx(distances.min(1), abs=1e-3)
    assert inertia == pytest.approx(distances.min(1).sum(), rel=1e-4)


@pytest.mark.parametrize(("rows", "columns", "k"), [(400, 64, 20), (2_000, 16, 6), (9_000, 16, 12)])
def test_inertia_is_scikit_learns(rows, columns, k):
    x, y = blobs(rows, columns, k, noise=1.5)
    ours = [KMeansProbe(random_state=seed).fit(x, y).inertia_ for seed in range(5)]
    theirs = [KMeans(k, n_init=10, random_state=seed).fit(unit(x)).inertia_ for seed in range(5)]
    assert np.mean(ours) <= 1.005 * np.mean(theirs)


def test_starts_that_do_not_fit_together_run_in_turns(monkeypatch):
    x, y = blobs(300, classes=8, noise=0.5)
    expected = KMeansProbe().fit(x, y).inertia_
    monkeypatch.setattr(memory, "RESIDENT_BYTES", 3 * 4 * 300 * 8)
    assert KMeansProbe().fit(x, y).inertia_ == pytest.approx(expected, rel=1e-4)


def test_an_emptied_cluster_restarts_from_the_furthest_row():
    space = kmeans._Space(torch.tensor([[0.0], [0.1], [0.2], [9.0]]), 2)
    assert kmeans._Lloyd(space, torch.zeros(1, 4, dtype=torch.int64), 2).best()[1].tolist() == [0, 0, 0, 1]


def test_large_data_streams_in_mini_batches_to_the_same_inertia(monkeypatch):
    x, y = blobs(40_000, 16, 10, noise=1.5)
    whole = KMeansProbe().fit(x, y)
    monkeypatch.setattr(memory, "RESIDENT_BYTES", 0)
    monkeypatch.setattr(memory, "BLOCK_BYTES", 1 << 20)
    rows = Watched(x)
    streamed = KMeansProbe().fit(rows, y)
    assert rows.largest <= 16_384
    assert "mini-batches of 16,384" in streamed.notes_[0]
    assert streamed.inertia_ == pytest.approx(whole.inertia_, rel=2e-3)
    assert streamed.inertia_ == pytest.approx(
        cdist(unit(x), streamed.cluster_centers_, "sqeuclidean").min(1).sum(), 1e-4
    )


def test_small_batches_improve_on_their_sample():
    x, y = blobs(3_000, 16, 5)
    probe = KMeansProbe(batch_size=64).fit(x, y)
    assert probe.inertia_ == pytest.approx(KMeansProbe().fit(x, y).inertia_, rel=2e-3)
    assert (probe.labels_ == probe.assign(x)).all()


def test_extra_clusters_take_the_majority_of_training_labels():
    x, y = blobs(200, noise=2)
    probe = KMeansProbe(15).fit(x, y)
    clusters = probe.assign(x)
    for cluster, label in enumerate(probe.cluster_classes_):
        counts = np.bincount(y[clusters == cluster], minlength=4)
        assert counts[label] == counts.max()
    assert (probe.predict(x) == probe.cluster_classes_[clusters]).all()


def test_classes_without_a_cluster_are_never_ranked():
    x, y = blobs()
    best = KMeansProbe(2).fit(x, y).ranked(x)
    assert (best[:, :2] >= 0).all()
    assert (best[:, 2:] == -1).all()


@pytest.mark.parametrize("batch_size", [None, 8])
@pytest.mark.parametrize("n_clusters", [6, 100])
def test_more_clusters_than_distinct_rows(n_clusters, batch_size):
    y = np.arange(30) % 3
    x = blobs(3)[0][y]
    probe = KMeansProbe(n_clusters, batch_size=batch_size).fit(x, y)
    assert probe.score(x, y) == 1
    assert probe.inertia_ == pytest.approx(0, abs=1e-4)
    assert f"only 3 of the {n_clusters}" in probe.notes_[0]


def test_the_seed_decides():
    x, y = blobs(noise=5)
    first, again, other = (KMeansProbe(9, random_state=seed).fit(x, y).inertia_ for seed in (0, 0, 1))
    assert first == again != other


pairs = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=25).map(np.array)


@given(pairs)
def test_one_to_one_matching_is_the_best_permutation(table):
    clusters, labels = table.T
    mapping = match_clusters(clusters, labels, 4, 4, True)
    assert sorted(mapping) == [0, 1, 2, 3]
    assert (mapping[clusters] == labels).sum() == max(
        (np.array(each)[clusters] == labels).sum() for each in permutations(range(4))
    )


@given(pairs, st.booleans())
def test_matching_ignores_the_numbering_of_classes(table, one_to_one):
    clusters, labels = table.T
    first, second = (match_clusters(clusters, each, 4, 4, one_to_one)[clusters] for each in (labels, 3 - labels))
    assert ((first == labels) == (second == 3 - labels)).all()


def test_empty_and_surplus_clusters():
    clusters, labels = [0, 2, 2], [0, 1, 1]
    assert match_clusters(clusters, labels, 3, 2, False).tolist() == [0, 1, 1]
    assert match_clusters(clusters, labels, 3, 2, True).tolist() == [0, -1, 1]
    with pytest.raises(InputError, match="one is 2"):
        match_clusters(clusters, labels, 2, 2, True)


def test_flowers(flowers):
    """Accuracy moves by several points with the seed, so the mean of five is held to scikit-learn's range."""
    by_train, by_test = [], []
    for seed in range(5):
        probe = KMeansProbe(random_state=seed).fit(flowers["train_features"], flowers["train_labels"])
        assert probe.inertia_ == pytest.approx(297.1, rel=0.005)
        clusters = probe.assign(flowers["test_features"])
        labels = np.searchsorted(probe.classes_, flowers["test_labels"])
        by_train.append(probe.cluster_classes_[clusters] == labels)
        by_test.append(match_clusters(clusters, labels, 102, 102, True)[clusters] == labels)
    assert 0.490 <= np.mean(by_train) <= 0.540
    assert 0.522 <= np.mean(by_test) <= 0.561


def test_seeds_drawn_several_at_a_time_are_as_good_as_scikit_learns():
    x, y = blobs(2_400, 16, 600, noise=0.3)
    ours = KMeansProbe(n_init=1).fit(x, y)
    assert ours.n_clusters_ == 600
    assert ours.inertia_ <= 1.03 * KMeans(600, n_init=1, random_state=0).fit(unit(x)).inertia_
