import itertools

import numpy as np
import pytest
from scipy import stats

from replens import InputError, cka
from replens.compute import alignment, memory
from replens.measures.cka import cka_interval, cka_pairs
from tests.measures import literal

both = pytest.mark.parametrize("debiased", [True, False])


def related(rows, *widths, seed=0, noise=1.0):
    rng = np.random.default_rng(seed)
    common = rng.normal(size=(rows, 4))
    mixes = [np.random.default_rng([number, width]).normal(size=(4, width)) for number, width in enumerate(widths)]
    return [(common @ mix + noise * rng.normal(size=(rows, mix.shape[1])) + 1).astype(np.float32) for mix in mixes]


@pytest.fixture(params=["by rows", "by rows, nothing held", "by columns"])
def form(request, monkeypatch):
    """Each way to the answer, with tiles and batches so small that small inputs need several."""
    monkeypatch.setattr(alignment, "_by_rows", lambda *_: "rows" in request.param)
    monkeypatch.setattr(alignment, "TILE", 23)
    monkeypatch.setattr(alignment, "BLOCK_BYTES", 8000)
    monkeypatch.setattr(memory, "BLOCK_BYTES", 8000)
    if "nothing held" in request.param:
        monkeypatch.setattr(memory, "RESIDENT_BYTES", 0)


@both
@pytest.mark.parametrize("shape", [(4, 3, 2), (5, 1, 40), (70, 9, 130), (300, 520, 20)])
def test_matches_the_definition(form, shape, debiased):
    x, y = related(*shape)
    assert cka(x, y, debiased) == pytest.approx(literal.cka(x, y, debiased), abs=1e-5)


@both
@pytest.mark.parametrize(("rows", "columns"), [(600, 2048), (900, 300)])
def test_matches_the_definition_on_real_features(flowers, rows, columns, debiased):
    x = flowers["test_features"][:rows, :columns]
    assert cka(x, x[:, ::2] ** 2, debiased) == pytest.approx(literal.cka(x, x[:, ::2] ** 2, debiased), abs=1e-6)


@both
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x * 1e10,
        lambda x: x * 1e37,
        lambda x: x + 1e4,
        lambda x: x.astype(np.float64) + 1e11,
        lambda x: np.vstack([x[:1] * 1e4, x[1:]]),
    ],
    ids=["times 1e10", "times 1e37", "plus 1e4", "float64 plus 1e11", "one huge row"],
)
def test_scale_offset_and_outliers_cost_no_precision(form, change, debiased):
    x, y = related(90, 30, 50)
    assert cka(change(x), y, debiased) == pytest.approx(literal.cka(change(x), y, debiased), abs=1e-5)


def test_independent_wide_features_score_near_zero_only_when_debiased():
    x, y = np.random.default_rng(0).normal(size=(2, 100, 2048))
    assert abs(cka(x, y)) < 0.05
    assert cka(x, y, debiased=False) > 0.9


def test_very_tall_features():
    x, y = related(100_000, 16, 16)
    a, b = (z - z.mean(0, np.float64) for z in (x, y))
    expected = np.linalg.norm(a.T @ b) ** 2 / np.linalg.norm(a.T @ a) / np.linalg.norm(b.T @ b)
    assert cka(x, y, debiased=False) == pytest.approx(expected, abs=1e-6)
    value, low, high = cka_interval(x, y)
    assert expected - 0.01 < low < value < high < expected + 0.01


@pytest.mark.slow
def test_very_wide_features():
    x = np.random.default_rng(0).random((500, 200_000), np.float32)
    assert cka(x, x[:, :50_000]) == pytest.approx(0.5, abs=0.01)  # the root of the share of columns in common


@pytest.mark.parametrize("x", [np.eye(12), np.eye(12)[:, :1]], ids=["equidistant", "all but one the same"])
def test_features_that_debiasing_leaves_nothing_of_are_refused(form, x):
    with pytest.raises(InputError, match="debiased=False"):
        cka(x, related(12, 5)[0])


def test_three_rows_are_enough_only_for_the_plain_estimator():
    x, y = related(3, 4, 5)
    assert cka(x, y, debiased=False) == pytest.approx(literal.cka(x, y, False), abs=1e-6)
    with pytest.raises(InputError, match="at least 4 rows"):
        cka(x, y)
    assert "at least 4 images" in str(cka_pairs([x, y], [(0, 1)])[0])


@both
def test_many_pairs_and_a_bad_representation_spoils_only_its_own(form, debiased):
    xs = related(60, 5, 70, 33, 8, 8, 12)
    xs[1][:], xs[3][7, 2] = 1, np.nan
    xs[4][0] *= 1e4
    pairs = list(itertools.product(range(6), repeat=2))
    for (i, j), value in zip(pairs, cka_pairs(xs, pairs, debiased=debiased), strict=True):
        if {i, j} & {1, 3}:
            assert isinstance(value, InputError)
        else:
            assert value == pytest.approx(literal.cka(xs[i], xs[j], debiased), abs=1e-5)


def test_pairs_must_exist():
    assert cka_pairs([], []) == []
    with pytest.raises(InputError, match=r"\(0, 2\)"):
        cka_pairs(related(9, 2, 2), [(0, 2)])


@both
@pytest.mark.parametrize("groups", [None, np.arange(36) ** 2 % 11], ids=["images", "groups"])
def test_interval_is_the_jackknife(form, groups, debiased):
    x, y = related(36, 6, 50)
    units = np.arange(36) if groups is None else groups
    left = np.arctanh([literal.cka(x[units != unit], y[units != unit], debiased) for unit in np.unique(units)])
    margin = stats.t.ppf(0.975, len(left) - 1) * np.sqrt((len(left) - 1) * left.var())
    expected = np.tanh(np.arctanh(literal.cka(x, y, debiased)) + np.array([0, -margin, margin]))
    assert cka_interval(x, y, debiased=debiased, groups=groups) == pytest.approx(expected, abs=1e-4)


def test_interval_at_the_extremes():
    x, y = related(30, 6, 7)
    assert cka_interval(x, x) == pytest.approx((1, 1, 1), abs=1e-5)
    assert cka_interval(x[:4], y[:4]) == (cka(x[:4], y[:4]), -1, 1)
    assert cka_interval(x, y, debiased=False, groups=["a"] * 30) == (cka(x, y, False), 0, 1)


@pytest.mark.parametrize("runs", [100, pytest.param(400, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("rows", "noise"), [(60, 0.3), (200, 3.0)])
def test_interval_covers_the_population_value(rows, noise, runs):
    truth = cka(*related(200_000, 20, 30, noise=noise))
    bounds = np.array([cka_interval(*related(rows, 20, 30, seed=seed, noise=noise)) for seed in range(1, runs + 1)])
    assert np.mean((bounds[:, 1] <= truth) & (truth <= bounds[:, 2])) >= (0.93 if runs > 100 else 0.9)
    assert np.mean(bounds[:, 2] - bounds[:, 1]) < 1.4 * 2 * 1.96 * bounds[:, 0].std()
