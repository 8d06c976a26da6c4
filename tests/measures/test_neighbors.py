import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors

from replens import InputError, nearest_neighbors, neighbor_overlap
from replens.compute import neighbors, screening
from replens.compute.neighbors import top_k
from replens.measures.neighbor_overlap import graph_overlap, neighbor_graph
from tests.measures import literal

seeds = st.integers(0, 2**32 - 1)


def tied_rows(rng, count):
    """Rows of four entries of 1 or -1, or of none, whose cosines are exact in any arithmetic and often equal."""
    rows = rng.permuted(np.tile([1, 1, 1, 1, 0, 0, 0], (count, 1)), axis=1) * rng.choice([-1, 1], (count, 7))
    return (rows * (rng.random((count, 1)) > 0.05)).astype(np.float32)


def assert_exact(found, expected):
    assert np.array_equal(found[0], expected[0])
    assert np.array_equal(found[1], expected[1])


@pytest.mark.parametrize("route", ["screened", "tiled", "scanned"])
@given(seed=seeds, count=st.integers(1, 900), k=st.integers(1, 30), groups=st.sampled_from([0, 1, 3, 200]))
def test_search_matches_a_stable_sort_under_ties_and_exclusions(route, seed, count, k, groups):
    rng = np.random.default_rng(seed)
    queries, gallery = tied_rows(rng, 100), tied_rows(rng, count)
    own, others = (rng.integers(groups, size=n) if groups else None for n in (100, count))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbors, "_worth_screening", lambda *_: route == "screened")
        patch.setattr(neighbors, "_tile_shape", lambda *_: (60, 900 if route == "scanned" else 333))
        patch.setattr(neighbors, "_SHORT_SCAN", 1 << 15 if route == "scanned" else 0)
        patch.setattr(screening, "_SINGLE_COST", 4)
        found = top_k(queries, gallery, k, query_groups=own, gallery_groups=others)
    assert_exact(found, literal.top_k(queries, gallery, k, own, others))


@pytest.mark.parametrize("columns", [33, 200])
@pytest.mark.parametrize(("offset", "scale", "sign"), [(0, 1, 1), (30, 1, 1), (2, 1, -1), (1, 1e-25, 1), (1, 1e200, 1)])
def test_screening_loses_no_neighbour_among_near_ties(monkeypatch, columns, offset, scale, sign):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(60, columns))[rng.integers(60, size=2100)] + 0.01 * rng.normal(size=(2100, columns))
    rows += offset
    monkeypatch.setattr(neighbors, "_worth_screening", lambda *_: True)
    monkeypatch.setattr(neighbors, "_tile_shape", lambda *_: (64, 700))
    monkeypatch.setattr(screening, "_SINGLE_COST", 0)
    similarities, _ = top_k(sign * rows[:100], scale * rows[100:], 7)
    assert np.allclose(similarities, literal.top_k(sign * rows[:100], rows[100:], 7)[0], atol=1e-6, rtol=0)


@given(seed=seeds, columns=st.integers(2, 80), tails=st.sampled_from([1, 2, 30]), offset=st.sampled_from([0, 5]))
def test_screening_is_exact_whatever_the_rows_are_like(seed, columns, tails, offset):
    rng = np.random.default_rng(seed)
    queries, gallery = rng.standard_t(tails, (40, columns)), rng.standard_t(tails, (600, columns)) + offset
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbors, "_worth_screening", lambda *_: True)
        patch.setattr(screening, "_SINGLE_COST", 0)
        similarities, _ = top_k(queries, gallery, 3)
    assert np.allclose(similarities, literal.top_k(queries, gallery, 3)[0], atol=1e-6, rtol=0)


@given(seed=seeds, count=st.integers(13, 400), k=st.integers(1, 12))
def test_graph_matches_a_stable_sort(seed, count, k):
    x, rows = tied_rows(np.random.default_rng(seed), count), np.arange(count)
    assert np.array_equal(neighbor_graph(x, k), literal.top_k(x, x, k, rows, rows)[1])


def test_screening_that_gives_up_in_its_second_round_leaves_no_trace(monkeypatch):
    rng = np.random.default_rng(0)
    gallery = np.c_[1 + 1e-2 * rng.random(4000), literal.unit(rng.standard_t(3, (4000, 63)))]
    monkeypatch.setattr(neighbors, "_worth_screening", lambda *_: True)
    rounded, queries = screening.Screen._rounded, np.eye(64)[:1]
    monkeypatch.setattr(screening.Screen, "_rounded", lambda *given: (*rounded(*given)[:3], 0))  # a guess too high
    assert np.allclose(top_k(queries, gallery, 30)[0], literal.top_k(queries, gallery, 30)[0], atol=1e-6, rtol=0)
    assert len(set(top_k(queries, gallery, 30)[1][0].tolist())) == 30


def test_real_features_are_screened_and_the_result_stays_exact(flowers, monkeypatch):
    queries, gallery = flowers["train_features"][::10], flowers["test_features"]
    monkeypatch.setattr(neighbors, "_worth_screening", lambda *_: True)
    monkeypatch.delattr(neighbors, "cosines")
    similarities, indices = nearest_neighbors(queries, gallery, 10)
    distances, expected = NearestNeighbors(n_neighbors=10, metric="cosine").fit(gallery).kneighbors(queries)
    assert np.allclose(similarities, 1 - distances, atol=2e-6, rtol=0)
    assert np.mean(indices == expected) > 0.999


def test_the_graph_of_real_features_is_exact(flowers):
    x, rows = flowers["train_features"], np.arange(2040)
    assert np.mean(neighbor_graph(x, 5)[::20] == literal.top_k(x[::20], x, 5, rows[::20], rows)[1]) > 0.998


def test_a_query_whose_group_is_nearly_the_whole_gallery_has_unfilled_slots():
    x, groups = np.random.default_rng(0).normal(size=(9000, 4)), np.arange(9000) < 2
    _, found = top_k(x[1:3], x, 5, query_groups=groups[1:3], gallery_groups=groups)
    assert sorted(found[1].tolist()) == [-1, -1, -1, 0, 1]


def test_gallery_is_read_in_blocks():
    class Endless:
        shape, longest = (200_000, 4), 0

        def __getitem__(self, rows):
            angles = np.arange(rows.start, rows.stop)[:, None]
            self.longest = max(self.longest, len(angles))
            return np.where(angles == 123_456, [0, 0, 0, 1], np.cos(angles * [1, 2, 3, 0]) * [1, 1, 1, 0])

    gallery = Endless()
    assert top_k(np.eye(4)[3:], gallery, 2)[1].tolist() == [[123_456, 0]]
    assert gallery.longest <= 1 << 15


def test_identical_rows_are_each_others_neighbours_and_never_their_own():
    x = np.random.default_rng(0).normal(size=(10, 6))
    x[[4, 7]] = x[1]
    assert neighbor_graph(x, 2)[[1, 4, 7]].tolist() == [[4, 7], [1, 7], [1, 4]]


@pytest.mark.parametrize("count", [2, 3])
def test_overlap_matches_the_definition(count):
    rng = np.random.default_rng(0)
    xs = rng.normal(size=(80, 6)) + 0.4 * rng.normal(size=(count, 80, 6))
    assert neighbor_overlap(*xs, k=7) == pytest.approx(literal.neighbor_overlap(xs, 7))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: neighbor_overlap(x, x, k=6), "from 1 to 5"),
        (lambda x: neighbor_overlap(x, x, k=2.5), "whole number"),
        (lambda x: neighbor_overlap(x, x, 3), "k=3"),
        (lambda x: nearest_neighbors(x, x, 0), "from 1 to 6"),
        (lambda x: nearest_neighbors(x, x[:, :2], 1), "same model"),
        (lambda x: nearest_neighbors(x, x * np.nan, 1), "gallery holds NaN"),
        (lambda x: nearest_neighbors(x, x, 1, device="abacus"), "abacus"),
        (lambda x: graph_overlap([neighbor_graph(x, 2)]), "two or more"),
        (lambda x: graph_overlap([neighbor_graph(x, 2), neighbor_graph(x, 3)]), "one shape"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(InputError, match=message):
        call(np.random.default_rng(0).normal(size=(6, 4)))
