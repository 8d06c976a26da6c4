import numpy as np
import pytest
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from replens.probes.ridge import DEFAULT_ALPHAS, RidgeProbe
from tests.probes.data import blobs, crops


def numbers(rows, columns, outputs=()):
    x, _ = blobs(rows, columns)
    rng = np.random.default_rng(1)
    y = x @ rng.normal(size=(columns, *outputs)) / columns**0.5 + rng.normal(size=(rows, *outputs))
    return x * np.geomspace(0.1, 10, columns, dtype=np.float32) + 5, y + 1e4


@parametrize_with_checks([RidgeProbe()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("columns", [3, 38, 39, 40, 200])
@pytest.mark.parametrize("outputs", [(), (3,)])
@pytest.mark.parametrize("sources", [40, 9, 2])
def test_held_out_outputs_are_those_of_separate_fits(columns, outputs, sources):
    x, y = numbers(40, columns, outputs)
    groups = np.arange(40) % sources
    z, reference = scale(x.astype(np.float64)), Ridge(3.0)
    probe = RidgeProbe([3.0]).fit(x, y, groups)
    rows, held_out = probe.held_out_
    expected = cross_val_predict(reference, z, y, groups=groups, cv=LeaveOneGroupOut())
    assert held_out == pytest.approx(expected[rows], abs=2e-3)
    assert probe.predict(x) == pytest.approx(reference.fit(z, y).predict(z), abs=1e-3)


@pytest.mark.parametrize("columns", [20, 300])
def test_the_choice_is_ridge_cvs(columns):
    x, y = numbers(100, columns)
    probe, reference = RidgeProbe().fit(x, y), RidgeCV(DEFAULT_ALPHAS).fit(scale(x.astype(np.float64)), y)
    assert probe.alpha_ == reference.alpha_
    assert probe.cv_score_ == pytest.approx(reference.best_score_, rel=1e-3)


def test_the_choice_goes_by_group_and_by_scoring():
    x, y, groups = crops()
    assert RidgeProbe().fit(x, y).alpha_ < RidgeProbe().fit(x, y, groups).alpha_
    assert RidgeProbe(scoring=lambda truth, outputs: (outputs.std(), 0 * truth)).fit(x, y, groups).alpha_ == 0.1
    assert "not tuned" in RidgeProbe().fit(x, y, 0 * groups).notes_[0]


@pytest.mark.parametrize("outputs", [(), (2,)])
def test_state_survives_a_file(tmp_path, outputs):
    x, y = numbers(30, 5, outputs)
    probe = RidgeProbe().fit(x, y)
    np.savez(tmp_path / "probe.npz", **probe.state())
    with np.load(tmp_path / "probe.npz") as state:
        assert (RidgeProbe.from_state(state).predict(x) == probe.predict(x)).all()
