import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import scale

from replens import InputError
from replens.probes.multilabel import MultilabelProbe
from tests.probes.data import blobs


def tagged(rows=150, columns=12, labels=4):
    x, _ = blobs(rows, columns)
    rng = np.random.default_rng(1)
    scores = x @ rng.normal(size=(columns, labels)) / columns**0.5 + 0.5 * rng.normal(size=(rows, labels))
    return x, (scores.argsort(0).argsort(0) < rows * np.geomspace(0.5, 0.03, labels)).astype(int)


@pytest.mark.parametrize(("columns", "labels"), [(12, 1), (12, 2), (12, 6), (300, 6)])
@pytest.mark.parametrize("C", [0.01, 1])
def test_probabilities_are_one_against_the_rests(columns, labels, C):
    x, y = tagged(150, columns, labels)
    z = scale(x.astype(np.float64))
    reference = OneVsRestClassifier(LogisticRegression(C=C, tol=1e-9, max_iter=5_000)).fit(z, y)
    assert MultilabelProbe(C).fit(x, y).predict_proba(x) == pytest.approx(
        reference.predict_proba(z)[:, -labels:], abs=0.01
    )


def test_labels_that_nobody_everybody_or_one_image_has_leave_the_others_alone():
    x, y = tagged()
    odd = np.column_stack([y, np.zeros(150), np.ones(150), np.arange(150) == 7])
    probe = MultilabelProbe().fit(x, odd)
    chances = probe.predict_proba(x)
    assert chances[:, 4].max() < 0.01 < 0.99 < chances[:, 5].min()
    assert chances[:, :4] == pytest.approx(MultilabelProbe(probe.C_).fit(x, y).predict_proba(x), abs=0.01)
    assert np.isfinite(probe.held_out_[1]).all()
    assert probe.notes_ == []


def test_the_score_is_that_of_the_held_out_probabilities():
    x, y = tagged()
    probe = MultilabelProbe(scoring=lambda truth, outputs: (average_precision_score(truth, outputs), np.zeros(150)))
    rows, chances = probe.fit(x, y).held_out_
    assert probe.cv_score_ == average_precision_score(y[rows], chances) > 0.5
    assert (MultilabelProbe.from_state(probe.state()).predict(x) == (probe.predict_proba(x) > 0.5)).all()


def test_bad_targets():
    x, y = tagged()
    for targets, message in [(2 * y, "0 and 1"), (y[:, 0], "matrix"), (y[1:], "149 targets"), (y * np.nan, "NaN")]:
        with pytest.raises(InputError, match=message):
            MultilabelProbe().fit(x, targets)
