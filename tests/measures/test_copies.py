import gzip
import io
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps
from sklearn.datasets import load_digits

from replens.datasets import load_dataset
from replens.measures.copies import SIGNATURE_SIZE, find_copies, signature
from replens.measures.thumbnails import distances, spectra_of

FASHION = Path("/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz")


def jpeg(image, quality=60):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file).convert("RGB")


CHANGES = {
    "re-encoded": jpeg,
    "halved": lambda image: image.resize((image.width // 2, image.height // 2)),
    "enlarged": lambda image: image.resize((image.width * 3 // 2, image.height * 3 // 2), Image.Resampling.BILINEAR),
    "flipped": lambda image: jpeg(ImageOps.mirror(image), 90),
    "turned": lambda image: image.rotate(90, expand=True),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
}


def scene(seed, size=(64, 48)):
    colours = np.random.default_rng(seed).integers(0, 200, (6, 6, 3), np.uint8)
    return Image.fromarray(colours).resize(size, Image.Resampling.BICUBIC)


def search(images, classes=None):
    return find_copies(np.stack([signature(image) for image in images]), np.arange(1, len(images) + 1), classes)


def group_sizes(images, classes=None):
    groups = search(images, classes).groups(len(images))
    return np.bincount(groups)[groups]


@pytest.mark.parametrize("source", ["photos", "xrays/png", "grocery", "cifar10/test-00000-of-00001.parquet"])
def test_real_copies_are_found_and_distinct_images_stay_apart(shared, source):
    dataset = load_dataset(shared / source)
    images = [dataset.images.open(row) for row in range(len(dataset))]
    changes = list(CHANGES.values()) * 30
    everything = images + [change(image) for change, image in zip(changes, images, strict=False)]
    groups = search(everything).groups(len(everything))
    assert np.mean(groups[: len(changes)] == groups[len(images) :]) >= 0.98
    originals = groups[: len(images)]
    assert np.mean(np.bincount(originals)[originals] > 1) < 0.005


@pytest.mark.parametrize("name", ["digits", "shapes", "garments"])
def test_simple_outlines_form_no_chains(name):
    if name == "shapes":
        images = list(map(load_dataset("shapes").images.open, range(600)))
    elif name == "digits":
        images = [Image.fromarray(np.uint8(digit * 255 / 16)).convert("RGB") for digit in load_digits().images]
    elif FASHION.exists():
        arrays = np.frombuffer(gzip.decompress(FASHION.read_bytes()), np.uint8, offset=16).reshape(-1, 28, 28)
        images = [Image.fromarray(array).convert("RGB") for array in arrays]
    else:
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    sizes = group_sizes(images)
    assert sizes.max() <= 8
    assert np.mean(sizes > 1) < 0.015


@given(st.integers(0, 999), st.sampled_from(list(CHANGES)), st.integers(1, 40))
def test_a_copy_is_the_only_pair_among_any_number_of_images(seed, change, count):
    images = [scene([seed, number]) for number in range(count)]
    copies = search([*images, CHANGES[change](images[0])])
    assert (copies.first.tolist(), copies.second.tolist(), copies.exact.tolist()) == ([0], [count], [False])
    assert copies.mirrored.tolist() == [change in ("flipped", "turned")]
    assert 0.94 < copies.score[0] <= 1


@given(st.integers(0, 999))
def test_distances_are_those_of_the_flipped_and_turned_pictures(seed):
    a, b = torch.from_numpy(np.random.default_rng(seed).random((2, 1, 16, 16, 3), np.float32))
    pictures = torch.cat([picture.rot90(turns, (1, 2)) for picture in (a, a.flip(2)) for turns in range(4)])
    expected = 1 - torch.cosine_similarity(spectra_of(pictures).flatten(1), spectra_of(b).flatten(1))
    found = distances(spectra_of(a), spectra_of(b)[None])[0, 0]
    torch.testing.assert_close(found.sort().values, expected.sort().values)
    torch.testing.assert_close(found[0], expected[0])


def test_a_symmetric_picture_is_not_called_mirrored():
    half = np.asarray(scene(0))
    image = Image.fromarray(np.hstack([half, half[:, ::-1]]))
    assert search([image, jpeg(image, 30)]).mirrored.tolist() == [False]


def test_exact_copies_pair_with_the_first_and_unreadable_images_with_none():
    signatures = np.stack([signature(scene(seed)) for seed in (0, 1, 0, 0, 0, 0)])
    copies = find_copies(signatures, np.array([7, 8, 7, 0, 9, 7], np.uint64))
    assert list(zip(copies.first, copies.second, copies.exact, strict=True)) == [(0, 2, 1), (0, 5, 1), (0, 4, 0)]
    assert copies.groups(6).tolist() == [0, 1, 0, 2, 0, 0]
    assert copies.take(copies.exact).groups(6).tolist() == [0, 1, 0, 2, 3, 0]


@pytest.mark.parametrize("count", [0, 1, 2, 5000])
def test_blank_images_are_copies_only_if_equal(count):
    blank = np.full((count, SIGNATURE_SIZE), 90, np.uint8)
    assert len(find_copies(blank, np.arange(1, count + 1), np.zeros(count, int)).first) == 0
    assert len(find_copies(blank, np.ones(count, np.uint64)).first) == max(0, count - 1)


def test_an_image_with_very_many_copies_is_one_group():
    copies = [jpeg(scene(0, (128, 96)), quality) for quality in range(40, 100)]
    assert group_sizes(copies + [scene(seed) for seed in range(1, 400)]).tolist() == [60] * 60 + [1] * 399


def test_thirty_different_copies_of_each_photo_are_one_group(shared):
    paths = sorted(shared.glob("photos/*/*.jpg"))[::20]
    images = []
    for photo in (Image.open(path).convert("RGB").reduce(2) for path in paths):
        for gain in (0.7, 0.85, 1, 1.1, 1.2):
            images += [change(ImageEnhance.Brightness(photo).enhance(gain)) for change in CHANGES.values()]
    sizes = group_sizes(images)
    assert sizes.max() == 30
    assert np.mean(sizes >= 28) > 0.98


def test_a_fixed_camera_does_not_make_a_class_one_picture():
    def shots(seed, count):
        noise = np.random.default_rng(seed).integers(0, 9, (count, 48, 64, 3), np.uint8)
        return [Image.fromarray(np.asarray(scene(seed)) // 2 + each) for each in noise]

    assert group_sizes(shots(0, 100)).max() == 1
    images = [image for seed in range(6) for image in shots(seed, 10)]
    assert group_sizes(images, np.arange(60) // 10).max() == 1
    assert group_sizes(images, np.arange(60) // 30).min() == 10


def test_another_colour_or_a_far_dimmer_picture_is_no_copy():
    grey = np.asarray(scene(0).convert("L"))[..., None]
    tints = [(1, 0.3, 0.3), (0.3, 0.3, 1), (0.06, 0.02, 0.02)]
    assert group_sizes([Image.fromarray(np.uint8(grey * tint)) for tint in tints]).max() == 1
    assert group_sizes([scene(0), scene(0).convert("L").convert("RGB")]).min() == 2
