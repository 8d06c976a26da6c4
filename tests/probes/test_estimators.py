"""What all three probes must do."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.utils.estimator_checks import parametrize_with_checks

from replens import Features, InputError, KMeansProbe, KNNProbe, LinearProbe, registry
from tests.probes.data import Watched, blobs

PROBES = [KNNProbe, LinearProbe, KMeansProbe]
each_probe = pytest.mark.parametrize("probe", PROBES)


@parametrize_with_checks([probe() for probe in PROBES])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_registered():
    assert [registry.probes[name] for name in ("knn", "linear", "kmeans")] == PROBES
    assert registry.probes.entry("kmeans").properties == {"seeded": True}


@each_probe
def test_every_kind_of_matrix_gives_the_same_ranking(probe, tmp_path):
    x, y = blobs()
    x = x.astype(np.float16)
    np.save(tmp_path / "x.npy", x)
    expected = probe().fit(x, y).ranked(x)
    for kind in (
        np.load(tmp_path / "x.npy", mmap_mode="r"),
        torch.tensor(x, dtype=torch.float32, requires_grad=True),
        Features.from_array(x, np.arange(len(x))),
        pd.DataFrame(x),
        Watched(x),
        x.tolist(),
    ):
        assert (probe().fit(kind, torch.from_numpy(y)).ranked(kind) == expected).all()


@each_probe
@pytest.mark.parametrize("wrap", [np.array, list, pd.Series, pd.Categorical])
def test_renaming_classes_changes_nothing(probe, wrap):
    x, y = blobs(60, 3, 6, noise=3)
    x = x.round()  # many exact ties
    names = np.array(["z", "007", "7", "NA", "é", "a"])
    plain, named = probe().fit(x, y), probe().fit(x, wrap(names[y].tolist()))
    assert named.classes_.tolist() == sorted(names)
    first, second = plain.ranked(x), named.ranked(x)
    assert (np.where(first < 0, "", names[first]) == np.where(second < 0, "", named.classes_[second])).all()
    assert (named.predict(x) == named.classes_[second[:, 0]]).all()


@each_probe
@pytest.mark.parametrize("factor", [1e-3, 1e3, 1e-25, 1e25])
def test_the_scale_of_features_changes_nothing(probe, factor):
    x, y = blobs(200, noise=2)
    expected = probe().fit(x[:100], y[:100]).predict(x[100:])
    assert (probe().fit(x[:100] * factor, y[:100]).predict(x[100:] * factor) == expected).all()


@each_probe
@pytest.mark.parametrize("shots", [1, 2, 10])
def test_few_shots(probe, shots):
    x, y = blobs(200, 64, 5, noise=0.3)
    train = np.concatenate([np.flatnonzero(y == label)[:shots] for label in range(5)])
    fitted = probe().fit(x[train], y[train])
    assert fitted.score(x, y) == 1
    assert any("not tuned" in note for note in fitted.notes_) == (shots == 1 and probe is not KMeansProbe)


@each_probe
def test_a_class_with_one_image_and_no_test_rows(probe):
    x, y = blobs(noise=0.2)
    x[7], y[7] = -x[7], 9
    fitted = probe().fit(x, y)
    assert fitted.score(x, y) > 0.99
    assert fitted.ranked(x[:0]).shape == (0, 5)


@each_probe
def test_inputs_are_left_as_they_were(probe):
    x, y = blobs(20, 50)
    for given in (x.copy(), x.astype(np.float64)):
        probe().fit(given, y).predict(given)
        assert (given == x).all()


@each_probe
def test_bad_data(probe):
    x, y = blobs()
    broken = x.copy()
    broken[17, 3] = np.nan
    for arguments, message in [
        ((np.tile(x[0], (len(x), 1)), y), "constant"),
        ((0 * x, y), "constant"),
        ((x, 0 * y), "one class"),
        ((broken, y), "row 17"),
        ((x, y[1:]), "120 rows of features but 119 labels"),
        ((x, y, y[1:]), "119 groups"),
        ((x, [None, *y[1:]]), "Row 0 has no label"),
        ((x, y + 0.5), "continuous"),
        ((torch.zeros(120, 2, 2), y), "Flatten"),
    ]:
        with pytest.raises(InputError, match=message):
            probe().fit(*arguments)
    with pytest.raises(InputError, match="5 features"):
        probe().fit(x, y).predict(torch.zeros(3, 5))


@pytest.mark.parametrize(
    ("probe", "message"),
    [
        (KNNProbe(k=0), "k is 0"),
        (KNNProbe(k=[1, 2.5]), "2.5"),
        (KNNProbe(k=[]), "empty"),
        (KNNProbe(temperature=0), "temperature"),
        (LinearProbe(C=-1), "C must"),
        (LinearProbe(C="auto"), "'auto'"),
        (LinearProbe(C=np.inf), "inf"),
        (LinearProbe(device="abacus"), "abacus"),
        (KMeansProbe(n_clusters=0), "n_clusters"),
        (KMeansProbe(n_init=0), "n_init"),
        (KMeansProbe(batch_size=-1), "batch_size"),
        (KMeansProbe(random_state=-1), "random_state"),
    ],
)
def test_bad_settings(probe, message):
    with pytest.raises(InputError, match=message):
        probe.fit(*blobs())


@pytest.mark.parametrize("probe", [KNNProbe, LinearProbe])
def test_scoring_chooses_the_setting_and_sees_the_held_out_probabilities(probe):
    x, y = blobs(noise=2)
    names = np.array(["d", "a", "c", "b"])[y]

    def caution(truth, chances):
        return -chances[np.arange(len(truth)), truth].mean(), np.zeros(len(truth))

    plain, cautious = probe().fit(x, names), probe(scoring=caution).fit(x, names)
    rows, chances = cautious.held_out_
    assert cautious.cv_score_ == pytest.approx(caution(np.searchsorted(cautious.classes_, names[rows]), chances)[0])
    assert cautious.predict_proba(x).max(1).mean() < plain.predict_proba(x).max(1).mean()
    rows, chances = plain.held_out_
    assert plain.cv_score_ == pytest.approx(np.mean(plain.classes_[chances.argmax(1)] == names[rows]))
