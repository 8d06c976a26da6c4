import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from replens import LinearProbe
from replens.compute import lbfgs, memory
from replens.compute.design import DesignMatrix
from replens.compute.logistic import Logistic
from replens.compute.splits import stratified_folds
from replens.probes.selection import Rating, choose
from tests.probes.data import Watched, blobs, crops


def reference(z, y, C):
    return LogisticRegression(C=C, tol=1e-9, max_iter=5_000).fit(z.astype(np.float64), y)


def objective(x, y, C, coef, intercept):
    """scikit-learn's objective on standardised features, for coefficients on `x` itself."""
    logits, slopes = x @ coef.T + intercept, coef * x.std(0)
    if len(coef) == 1:
        logits = np.hstack([0 * logits, logits])
    elif len(coef) == 2:
        slopes = slopes[1] - slopes[0]
    return C * (logsumexp(logits, 1) - logits[np.arange(len(y)), y]).sum() + (slopes**2).sum() / 2


def least_objective(x, y, C):
    z = StandardScaler().fit_transform(x.astype(np.float64))
    best = reference(z, y, C)
    return objective(z, y, C, best.coef_, best.intercept_)


@given(st.integers(10, 80), st.sampled_from([2, 20, 200]), st.integers(2, 5), st.sampled_from([1e-3, 0.1, 1, 30]))
def test_the_objective_is_scikit_learns(rows, columns, classes, C):
    x, y = blobs(rows, columns, classes, noise=3)
    probe = LinearProbe(C).fit(x, y)
    assert objective(x, y, C, probe.coef_, probe.intercept_) == pytest.approx(least_objective(x, y, C), rel=2e-3)


@pytest.mark.parametrize(("rows", "columns", "classes"), [(200, 10, 2), (200, 10, 5), (600, 700, 3)])
def test_probabilities_are_scikit_learns_on_new_rows(rows, columns, classes):
    x, y = blobs(rows + 50, columns, classes, noise=4)
    x = x * np.geomspace(0.01, 100, columns, dtype=np.float32) + 50
    x[:, 0] = 3  # a dead unit
    z = StandardScaler().fit(x[:rows].astype(np.float64)).transform(x.astype(np.float64))
    expected = reference(z[:rows], y[:rows], 0.1).predict_proba(z[rows:])
    assert LinearProbe(0.1).fit(x[:rows], y[:rows]).predict_proba(x[rows:]) == pytest.approx(expected, abs=0.01)


def test_wide_features_with_repeated_rows_and_contradicting_labels():
    x, y = blobs(20, 300)
    x, y = np.vstack([x, x[:8]]), np.r_[y, (y[:8] + 1) % 4]
    probe = LinearProbe(10).fit(x, y)
    assert objective(x, y, 10, probe.coef_, probe.intercept_) == pytest.approx(least_objective(x, y, 10), rel=2e-3)


@pytest.mark.parametrize("columns", [30, 200])
def test_every_point_of_the_path_is_within_one_percent(columns):
    x, y = blobs(150, columns, noise=4)
    design, strengths = DesignMatrix(x), np.logspace(-4, 2, 13)
    for C, weights in zip(strengths, Logistic(design, y).path(strengths), strict=True):
        coef, intercept = (part.numpy() for part in design.in_original_units(weights[0]))
        assert objective(x, y, C, coef, intercept) <= 1.01 * least_objective(x, y, C)


@pytest.mark.parametrize("columns", [20, 400])
def test_inner_accuracy_is_that_of_separate_fits_on_the_folds(columns):
    x, y = blobs(200, columns, noise=columns**0.5 / 2)
    groups = np.arange(200) // 4
    z, folds = StandardScaler().fit_transform(x), stratified_folds(y, groups, 5, 0)
    hits = sum(
        (reference(z[folds != f], y[folds != f], 0.05).predict(z[folds == f]) == y[folds == f]).sum() for f in range(5)
    )
    assert LinearProbe([0.05]).fit(x, y, groups).cv_accuracy_ == pytest.approx(hits / 200, abs=0.016)


def test_the_choice_of_c_goes_by_group():
    x, y, groups = crops()
    leaky, grouped = LinearProbe().fit(x, y), LinearProbe().fit(x, y, groups)
    assert leaky.cv_accuracy_ == 1
    assert grouped.cv_accuracy_ < 0.75
    assert grouped.C_ < leaky.C_


def test_a_list_of_c_is_chosen_from():
    x, y = blobs(noise=0.5)
    assert LinearProbe([1e-9, 2.0]).fit(x, y).C_ == 2.0


def test_one_lucky_image_does_not_choose_but_a_real_lead_does():
    def scored(hits, brier):
        return Rating(hits / 100, 1.0 * (np.arange(100) < hits), brier)

    assert choose([scored(90, 0.3), scored(90, 0.2), scored(91, 0.4)]) == 1
    assert choose([scored(80, 0.2), scored(91, 0.4)]) == 1


def test_streaming_reaches_the_same_objective_without_reading_everything(monkeypatch):
    x, y = blobs(24_000, 100, noise=6)
    held = LinearProbe().fit(x, y)
    monkeypatch.setattr(memory, "RESIDENT_BYTES", 0)
    monkeypatch.setattr(memory, "BLOCK_BYTES", 1 << 20)
    rows = Watched(x)
    streamed = LinearProbe().fit(rows, y)
    assert rows.largest <= len(x) / 2
    assert streamed.C_ == held.C_
    values = [objective(x, y, held.C_, each.coef_, each.intercept_) for each in (held, streamed)]
    assert values[0] == pytest.approx(values[1], rel=1e-4)


def test_state_survives_a_file_without_pickle(tmp_path):
    x, y = blobs()
    probe = LinearProbe().fit(x, np.array(["d", "a", "c", "b"], object)[y])
    np.savez(tmp_path / "probe.npz", **probe.state())
    with np.load(tmp_path / "probe.npz", allow_pickle=False) as state:
        loaded = LinearProbe.from_state(state)
    assert (loaded.ranked(x) == probe.ranked(x)).all()
    assert (loaded.predict(x) == probe.predict(x)).all()
    assert (loaded.C_, loaded.cv_accuracy_, loaded.notes_) == (probe.C_, probe.cv_accuracy_, [])


def test_stopping_early_is_noted(monkeypatch):
    monkeypatch.setattr(lbfgs, "MAX_STEPS", 1)
    assert "before it converged" in LinearProbe(1).fit(*blobs()).notes_[0]


@pytest.mark.parametrize(
    "C", [0.01, pytest.param(100, marks=pytest.mark.slow), pytest.param(None, marks=pytest.mark.slow)]
)
def test_flowers(flowers, C):
    probe = LinearProbe(C).fit(flowers["train_features"], flowers["train_labels"])
    assert 0.892 <= probe.score(flowers["test_features"], flowers["test_labels"]) <= 0.905


def test_balanced_weights_are_scikit_learns():
    x, y = blobs(300, classes=3, noise=3)
    x, y = x[(y == 0) | (np.arange(300) < 40)], y[(y == 0) | (np.arange(300) < 40)]
    z = StandardScaler().fit_transform(x.astype(np.float64))
    expected = LogisticRegression(C=0.1, class_weight="balanced", tol=1e-9).fit(z, y).predict_proba(z)
    assert LinearProbe(0.1, class_weight="balanced").fit(x, y).predict_proba(x) == pytest.approx(expected, abs=0.01)
