import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import balanced_accuracy_score

from replens import InputError
from replens.stats import Design, accuracy, linearised


def width(estimate):
    return estimate.high - estimate.low


@pytest.mark.parametrize(("right", "images"), [(0, 1), (0, 3), (2, 3), (3, 3), (1, 50), (80, 100), (999, 999)])
def test_plain_accuracy_gets_the_exact_binomial_interval(right, images):
    estimate = accuracy(np.arange(images) < right, Design())
    assert (estimate.value, estimate.n, estimate.note) == (right / images, images, "")
    assert (estimate.low, estimate.high) == pytest.approx(stats.binomtest(right, images).proportion_ci())


@given(seed=st.integers(0, 2**32 - 1), images=st.integers(1, 60), power=st.sampled_from([0, 0.01, 1, 1e9]))
def test_interval_holds_the_value_and_is_never_empty(seed, images, power):
    rng = np.random.default_rng(seed)
    values, weights = rng.random(images) ** power, rng.random(images) ** 8
    for design in (Design(), Design(rng.integers(-2, 5, images) * 10**12), Design(folds=np.arange(images) % 5)):
        for estimate in (accuracy(values, design), accuracy(values, design, weights)):
            assert 0 <= estimate.low <= estimate.value <= estimate.high <= 1
            assert width(estimate) > 0


def test_copies_within_a_group_add_no_evidence():
    right = np.array([1, 1, 1, 0, 1, 1])
    copied, single = accuracy(right.repeat(10), Design(np.arange(6).repeat(10))), accuracy(right, Design())
    assert (copied.low, copied.high) == pytest.approx((single.low, single.high))
    assert (copied.n, copied.note) == (60, "only 6 groups")


def test_many_groups_that_do_not_matter_cost_little():
    right = np.random.default_rng(0).random(3000) < 0.8
    assert 1 <= width(accuracy(right, Design(np.arange(3000) // 10))) / width(accuracy(right, Design())) < 1.15


def test_fractions_get_about_the_t_interval():
    values = np.random.default_rng(0).beta(4, 2, 2000)
    estimate = accuracy(values, Design())
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (estimate.low, estimate.high) == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize(
    ("sizes", "rates"),
    [([300, 30, 8], [0.95, 0.8, 0.7]), ([300, 3], [0.95, 0.6]), ([50] * 9 + [2], [0.9] * 9 + [0.5])],
)
def test_weights_give_balanced_accuracy_and_its_interval_covers_with_rare_classes(sizes, rates):
    rng = np.random.default_rng(0)
    labels, rates = np.repeat(range(len(sizes)), sizes), np.array(rates)
    weights = 1 / np.bincount(labels)[labels]
    rights = rng.random((1000, len(labels))) < rates[labels]
    estimates = [accuracy(right, Design(), weights) for right in rights]
    predicted = np.where(rights[0], labels, (labels + 1) % len(sizes))
    assert estimates[0].value == pytest.approx(balanced_accuracy_score(labels, predicted))
    assert np.mean([e.low <= rates.mean() <= e.high for e in estimates]) >= 0.94


def test_linearised_is_the_jackknife_over_groups():
    rng = np.random.default_rng(0)
    influence, groups = rng.normal(size=60), np.arange(60) % 12
    error = np.sqrt(sum((influence[groups != group].mean() - influence.mean()) ** 2 for group in range(12)))
    estimate = linearised(5, influence, Design(groups))
    assert (estimate.low, estimate.high) == pytest.approx(stats.t.interval(0.95, 11, 5, error))
    assert width(linearised(5, influence, Design(groups, groups % 3))) == pytest.approx(2**0.5 * width(estimate))


def test_one_group_says_so():
    design = Design(np.zeros(40, int))
    assert width(accuracy(np.arange(40) < 30, design)) > 0.9
    estimate = linearised(2, np.arange(40), design)
    assert np.isnan([estimate.low, estimate.high]).all()
    assert estimate.note == "only 1 group"


def test_take_keeps_each_images_codes():
    design = Design(np.array([5, 5, 9]), np.array([0, 0, 1])).take(np.array([False, True, True]))
    assert (design.groups.tolist(), design.folds.tolist()) == ([5, 9], [0, 1])
    assert Design().take([0]).groups is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], Design()), "one or more"),
        (([0, 80], Design()), "between 0 and 1"),
        (([0, np.nan], Design()), "between 0 and 1"),
        (([0, 1], Design(np.arange(3))), "3 images"),
        (([0, 1], Design(), [0, 0]), "not all zero"),
        (([0, 1], Design(), [1, -1]), "none negative"),
        (([0, 1], Design(), [1]), "Expected 2 weights"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        accuracy(*arguments)
