import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from replens.measures.outliers import Familiarity, find_outliers


def foreign(features):
    """Real features with their columns shuffled: as large and as sparse, but like no flower."""
    return features[:, np.random.default_rng(0).permutation(features.shape[1])]


def test_new_flowers_are_familiar_and_other_features_are_not(flowers):
    familiarity = Familiarity.fit(flowers["train_features"])
    new = flowers["test_features"][::4]
    assert np.mean(familiarity.distance(new) > familiarity.threshold) < 0.02
    assert np.mean(familiarity.distance(foreign(new)) > familiarity.threshold) > 0.99
    nearest, _ = NearestNeighbors(n_neighbors=10, metric="cosine").fit(flowers["train_features"]).kneighbors(new)
    np.testing.assert_allclose(familiarity.distance(new), nearest.mean(1), atol=1e-4)


def test_strays_of_one_kind_are_found_together(flowers):
    x = flowers["train_features"][::4]
    positions, scores = find_outliers(np.concatenate([foreign(x[:5]), x]))
    assert sorted(positions[:5]) == [0, 1, 2, 3, 4]
    assert len(positions) < 0.04 * len(x)
    assert (np.diff(scores) <= 0).all()


def test_frames_of_one_source_do_not_vouch_for_each_other():
    rng = np.random.default_rng(0)
    sources = 1 + rng.normal(size=(1100, 32))
    frames, groups = sources[:100].repeat(50, 0) + rng.normal(0, 0.01, (5000, 32)), np.arange(5000) // 50
    familiarity = Familiarity.fit(frames, groups)
    assert len(familiarity.reference) == 4096
    assert np.mean(familiarity.distance(sources[100:]) > familiarity.threshold) < 0.03


@pytest.mark.parametrize("count", [1, 2, 3, 30])
def test_few_or_equal_images(count):
    x, one_group = np.ones((count, 4)), np.zeros(count, int)
    familiarity = Familiarity.fit(x, one_group)
    assert (familiarity.distance(x) <= familiarity.threshold).all()
    assert (familiarity.distance(-x) > familiarity.threshold).all()
    assert not len(find_outliers(x, one_group)[0])
