import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.special import logsumexp
from scipy.stats import entropy

from replens import Features, InputError, prediction_overlap, rankme, tolerance, uniformity
from replens.measures.cosine import row_cosines
from tests.measures import literal


@pytest.fixture
def x():
    return np.random.default_rng(0).normal(size=(61, 9)) + 0.5


def test_published_values_on_flowers(flowers):
    x, labels = flowers["test_features"], flowers["test_labels"]
    assert uniformity(x) == pytest.approx(-1.0229, abs=5e-5)
    assert tolerance(x, labels, divisor="squared") == pytest.approx(0.8205, abs=5e-5)
    assert tolerance(x, labels) == pytest.approx(0.8410, abs=5e-5)


@pytest.mark.parametrize("t", [0.5, 2, 5000])
@pytest.mark.parametrize("tile", [20, 1024])
def test_uniformity_matches_the_definition(x, t, tile, monkeypatch):
    monkeypatch.setattr("replens.measures.uniformity.TILE", tile)
    squares = pdist(literal.unit(x), "sqeuclidean")
    assert uniformity(x, t) == pytest.approx(logsumexp(-t * squares) - np.log(len(squares)), rel=1e-5)


@pytest.mark.parametrize("divisor", ["pairs", "squared"])
def test_tolerance_with_named_uneven_and_lone_classes_and_a_row_of_zeros(x, divisor):
    labels = ["007"] * 40 + ["7"] * 18 + ["NA"] * 2 + ["alone"]
    x[3] = 0
    assert tolerance(x, labels, divisor) == pytest.approx(literal.tolerance(x, labels, divisor == "squared"), abs=1e-6)


@pytest.mark.parametrize("shape", [(400, 300), (40, 700)])
def test_rankme_matches_the_singular_values(flowers, shape):
    x = flowers["test_features"][: shape[0], : shape[1]]
    assert rankme(x) == pytest.approx(np.exp(entropy(np.linalg.svdvals(x.astype(np.float64)))), rel=1e-6)


def test_rankme_counts_equally_used_directions():
    directions = np.linalg.qr(np.random.default_rng(0).normal(size=(500, 7))).Q.T
    assert rankme(np.tile(directions, (100, 1)).astype(np.float32)) == pytest.approx(7, abs=1e-3)


def test_prediction_overlap_counts_agreement_of_all():
    a, b, c = list("aabc"), np.array(list("abbc"), object), np.array(list("aabb"))
    assert (prediction_overlap(a, b), prediction_overlap(a, b, c)) == (0.75, 0.5)


def test_row_cosines_meet_by_id(x):
    y, ids = x**2, np.arange(len(x))
    found = row_cosines(Features.from_array(x, ids), Features.from_array(y[::-1], ids[::-1]))
    assert found == pytest.approx((literal.unit(x) * literal.unit(y)).sum(1), abs=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: uniformity(x, t=0), "positive"),
        (lambda x: uniformity(x, t="2"), "positive"),
        (lambda x: tolerance(x, range(len(x))), "two or more images"),
        (lambda x: tolerance(x, [0] * len(x), "square"), "Did you mean 'squared'"),
        (lambda x: tolerance(x, [0] * 60 + [None]), "row 60"),
        (lambda x: tolerance(x, ["a"] * 59 + [np.nan] * 2), "row 59"),
        (lambda x: rankme(np.broadcast_to(1.0, (13_000, 13_000))), "sample"),
        (lambda x: prediction_overlap([0, 1], ["0", "1"]), "class names"),
        (lambda x: prediction_overlap(x, x), "vector"),
        (lambda x: prediction_overlap([], []), "vector"),
        (lambda x: row_cosines(x, x[:, 1:]), "same model"),
        (lambda x: row_cosines(x * 0 + 1, x), "collapsed"),
    ],
)
def test_bad_arguments(x, call, message):
    with pytest.raises(InputError, match=message):
        call(x)
