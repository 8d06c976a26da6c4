"""Error rates in simulated studies. A limit is the promised rate plus two standard errors of the simulation."""

import pytest

from tests.stats import simulations

SEED = 811
slow = pytest.mark.slow


def slack(runs):
    return 2 * (0.05 * 0.95 / runs) ** 0.5


@pytest.mark.parametrize("setting", [*simulations.FIXED, *simulations.CROSS_VALIDATED])
@pytest.mark.parametrize("runs", [100, pytest.param(600, marks=slow)])
def test_equal_models_rarely_have_a_winner_and_intervals_cover(setting, runs):
    false_winner, accuracy_covered, gap_covered = simulations.calibrate(setting, 2, runs, SEED + runs)
    assert false_winner <= 0.05 + slack(runs)
    assert accuracy_covered >= 0.95 - slack(runs)
    assert gap_covered >= 0.95 - slack(runs)
    if "groups" not in setting:
        assert accuracy_covered <= 0.98 + slack(runs) / 2


@slow
@pytest.mark.parametrize(("field", "least"), [("6, one 4 points ahead", 0.55), ("20, one 4 points ahead", 0.32)])
def test_a_lead_of_four_points_is_found_among_many(field, least):
    assert simulations.verdicts(simulations.FIELDS[field], 300, SEED)["found"] >= least


@slow
@pytest.mark.parametrize(("field", "runs"), [("6 equal", 400), ("20, one 1 point ahead", 200), ("100 equal", 100)])
def test_what_is_said_of_the_pick_holds(field, runs):
    rates = simulations.verdicts(simulations.FIELDS[field], runs, SEED)
    assert rates[["best among contenders", "regret holds"]].min() >= 0.95 - slack(runs)
    assert rates["expected covers"] >= 0.93 > rates["own interval covers"]
    assert abs(rates["expected bias"]) < rates["own bias"] / 3


@slow
@pytest.mark.parametrize("setting", ["Cross-validated, weak features", "Cross-validated, strong features"])
def test_the_real_linear_probe_is_calibrated_too(setting):
    false_winner, covered, _ = simulations.calibrate(setting, 2, 100, SEED, classify=simulations.linear_probe)
    assert false_winner <= 0.05 + slack(100)
    assert covered >= 0.93


def test_ten_points_on_a_thousand_images_are_found():
    assert simulations.power(300, SEED) >= 0.95


@pytest.mark.parametrize("runs", [200, pytest.param(1500, marks=slow)])
def test_five_conditions_an_image_give_honest_intervals(runs):
    error, gap, full_grid = simulations.spread_coverage(runs, SEED)
    assert 0.95 - slack(runs) <= error <= 0.97 + slack(runs)
    assert 0.95 - slack(runs) <= gap <= 0.97 + slack(runs)
    assert full_grid >= 0.95
