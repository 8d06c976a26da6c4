import numpy as np
import pytest
import torch

import replens
from replens import Features, InputError
from replens.extraction import FeatureCache, Inputs, Need, extract_features
from tests import tiny

CPU = FeatureCache(torch.device("cpu"))
LABELS = ["cat", "dog", "dog", "cat", "cat", "dog"]


def dataset(seed, labels=LABELS, **columns):
    pixels = np.random.default_rng(seed).integers(0, 256, (6, 8, 8, 3), np.uint8)
    return replens.load_dataset((pixels, {"label": labels, **columns}))


def read(features, data):
    return CPU.read(Need(replens.load_model(features), "", Inputs(data, np.arange(len(data)))))[:]


def test_saved_features_are_refused_for_other_images_with_the_same_ids_and_labels(tmp_path):
    features = extract_features(tiny.model(), dataset(0), "", CPU)
    features.take([5, 3, 1, 0, 2, 4]).save(tmp_path / "f.npz")
    assert np.array_equal(read(tmp_path / "f.npz", dataset(0, LABELS[::-1])), features)
    for given in (features, tmp_path / "f.npz"):
        with pytest.raises(InputError, match="other images with the same ids"):
            read(given, dataset(1))


@pytest.mark.parametrize("other", [LABELS[::-1], ["rose", "iris", "iris", "rose", "rose", "iris"]])
def test_without_content_keys_the_labels_catch_another_dataset(other):
    features = Features.from_array(np.eye(6), dataset(0).ids, LABELS)
    with pytest.raises(InputError, match="other labels"):
        read(features, dataset(1, other))
    assert np.array_equal(read(features, dataset(0, other, species=LABELS)), np.eye(6))


@pytest.mark.parametrize("labels", [None, [""] * 6, [0, 1, 1, 0, 0, 1], LABELS])
def test_a_users_own_features_are_taken_by_id(labels):
    data = dataset(0)
    assert np.array_equal(read(Features.from_array(np.eye(6), data.ids, labels), data), np.eye(6))
