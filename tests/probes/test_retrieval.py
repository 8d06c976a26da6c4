import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from replens.compute import memory
from replens.compute.retrieval import retrieve
from tests.probes.data import blobs, unit


@given(st.integers(0, 99), st.integers(1, 30), st.integers(1, 5))
def test_scores_are_scikit_learns(seed, classes, together):
    x, y = blobs(50, 6, classes, noise=2, seed=seed)
    groups = np.arange(50) // together
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory, "BLOCK_BYTES", 1)
        found = retrieve(x[:40], x[10:], y[:40].astype(str), y[10:].astype(str), groups[:40], groups[10:], 3)
    for query, cosines in enumerate(unit(x[:40]) @ unit(x[10:]).T):
        order = np.argsort(-cosines)
        order = order[groups[10:][order] != groups[query]]
        relevant = y[10:][order] == y[query]
        expected = [np.nan, np.nan]
        if relevant.any():
            expected = [average_precision_score(relevant, cosines[order]), relevant.argmax() + 1]
        assert [found.average_precision[query], found.first_hit[query]] == pytest.approx(expected, 1e-5, nan_ok=True)
        assert found.neighbors[query].tolist() == order[:3].tolist()


def test_ties_favour_no_class():
    labels, x = np.repeat([0, 1], 5), np.ones((10, 1))
    found = retrieve(x, x, labels, labels, np.arange(10), np.arange(10), depth=12)
    assert found.average_precision == pytest.approx(np.full(10, 4 / 9))
    assert (found.first_hit == 6).all()
    assert (found.neighbors[:, 9:] == -1).all()
