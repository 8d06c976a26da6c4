import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from replens import InputError
from replens.stats import Design, accuracy, difference, rank
from tests.stats.simulations import fixed_split


def first(count, images=100):
    return np.arange(images) < count


@pytest.mark.parametrize("lead", [0, 1, 5])
def test_the_same_model_twice_or_a_tiny_lead_has_no_winner(lead):
    verdict = rank({"a": first(80 + lead), "b": first(80)}, Design())
    assert (verdict.best, verdict.winner, verdict.contenders) == ("a", None, ["a", "b"])
    assert 0.06 <= verdict.detectable_gap < 0.07


def test_six_images_to_none_is_the_smallest_win():
    verdict = rank({"b": first(80), "a": first(86)}, Design())
    assert (verdict.winner, verdict.contenders, verdict.detectable_gap) == ("a", ["a"], pytest.approx(0.06))


def test_contenders_come_best_first_and_leave_out_the_beaten():
    verdict = rank({"poor": first(40), "close": first(79), "top": first(80)}, Design())
    assert (verdict.winner, verdict.contenders) == (None, ["top", "close"])


@given(seed=st.integers(0, 2**32 - 1), groups=st.sampled_from([None, 9, 40]), folds=st.booleans())
def test_verdict_tests_the_top_scorer_unadjusted_and_agrees_with_its_gap(seed, groups, folds):
    rng = np.random.default_rng(seed)
    correct, design = fixed_split(rng, rng.uniform(0.4, 0.9, 4), 200, groups)
    design, scores = (
        Design(design.groups, np.arange(200) % 5 if folds else None),
        dict(zip("abcd", correct, strict=True)),
    )
    verdict = rank(scores, design)
    p = {name: difference(scores[verdict.best], scores[name], design).p for name in scores if name != verdict.best}
    for name in p if groups is None else ():
        wins, losses = (np.sum(sign * (1.0 * scores[verdict.best] - scores[name]) > 0) for sign in (1, -1))
        if wins + losses > 20 and wins > losses and not folds:  # McNemar's mid-p test
            p[name] = 2 * binom.sf(wins, wins + losses, 0.5) + binom.pmf(wins, wins + losses, 0.5)
    assert verdict.p_values == pytest.approx(p | {verdict.best: 1})
    assert (verdict.winner is not None) == (max(p.values()) <= 0.05) == (len(verdict.contenders) == 1)
    if not verdict.winner:
        # Dunnett's level lies between the unadjusted one and Bonferroni's.
        assert {name for name in p if p[name] > 0.05} <= set(verdict.contenders)
        assert not {name for name in p if p[name] < 0.025} & set(verdict.contenders)
    assert (verdict.regret == 0) if verdict.winner else (verdict.regret >= 0)
    assert verdict.expected.low <= verdict.expected.value <= scores[verdict.best].mean() + 1e-12
    if verdict.detectable_gap is not None:
        rivals = [name for name in scores if name != verdict.best]
        leads = [scores[verdict.best].mean() - scores[name].mean() for name in rivals]
        assert max(leads) >= verdict.detectable_gap - 1e-9 if verdict.winner else min(leads) < verdict.detectable_gap


def test_a_lead_of_the_detectable_gap_is_found_about_half_the_time():
    rng = np.random.default_rng(0)

    def verdicts(gap):
        studies = (fixed_split(rng, [0.75 + gap / 2, 0.75 - gap / 2], 1000) for _ in range(300))
        return [rank({"a": a, "b": b}, design) for (a, b), design in studies]

    gap = np.median([verdict.detectable_gap for verdict in verdicts(0)])
    assert 0.4 < np.mean([verdict.winner == "a" for verdict in verdicts(gap)]) < 0.6


def test_a_lead_within_the_spread_of_seeds_is_no_win():
    scores = {"a": first(900, 1000), "b": first(870, 1000)}
    assert rank(scores, Design(), {"a": 0.001**2}).winner == "a"
    noisy = rank(scores, Design(), {"a": 0.02**2, "b": 0.02**2})
    assert noisy.winner is None
    assert noisy.detectable_gap > 0.055


def test_too_few_groups_or_images_is_said():
    scores, design = {"a": first(60, 60), "b": first(0, 60)}, Design(np.arange(60) // 10)
    assert rank(scores, design).winner == "a"
    assert rank(scores | {"c": first(0, 60)}, design).winner == "a"
    verdict = rank(scores, Design(np.arange(60) // 12))
    assert (verdict.winner, verdict.detectable_gap) == (None, None)
    assert verdict.note == "too few groups to decide: there are 5, and a lead needs at least 6"
    assert "too few groups" in rank(scores, Design(np.zeros(60, int))).note
    assert "too few test images" in rank({"a": [1, 1, 1], "b": [0, 0, 0]}, Design()).note


def test_the_images_needed_settle_a_true_gap_of_that_size_four_times_in_five():
    rng = np.random.default_rng(0)
    a, b = np.arange(1000) < 850, (np.arange(1000) >= 70) & (np.arange(1000) < 905)
    needed = rank({"a": a, "b": b}, Design()).images_needed
    draws = (rng.integers(1000, size=needed) for _ in range(300))
    assert 0.72 < np.mean([difference(a[rows], b[rows], Design()).p <= 0.05 for rows in draws]) < 0.88
    assert rank({"a": first(850, 1000), "b": first(848, 1000)}, Design()).images_needed is None


def test_a_clear_winner_or_a_twin_is_expected_to_keep_its_score():
    own = accuracy(first(80), Design())
    assert rank({"a": first(80), "b": first(40)}, Design()).expected == own
    assert rank({"a": first(80), "b": first(80)}, Design()).expected.value == pytest.approx(own.value)


def test_a_single_model_wins_nothing():
    verdict = rank({"a": first(80)}, Design())
    assert (verdict.best, verdict.winner, verdict.contenders, verdict.detectable_gap) == ("a", None, ["a"], None)


@pytest.mark.parametrize(
    ("scores", "variance", "message"),
    [
        ({}, None, "one or more models"),
        ({"a": [1], "b": [1, 0]}, None, "2 for 'b'"),
        ({"alpha": [1]}, {"alpah": 0.1}, "Did you mean 'alpha'"),
        ({"a": [1]}, {"a": np.nan}, "finite"),
    ],
)
def test_bad_arguments(scores, variance, message):
    with pytest.raises(InputError, match=message):
        rank(scores, Design(), variance)
