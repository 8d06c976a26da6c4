from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torchvision.transforms.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import ks_2samp
from torchvision.transforms import RandomResizedCrop

from replens.models.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from replens.training.batches import Batches, crop
from replens.training.colors import Distortions, network_input
from replens.training.corpus import Corpus
from replens.views.framing import crop_box
from tests.training.tiny import settings, stripes

SETTINGS = settings(image_size=160, batch_size=24)


def literal_distortion(image, amounts, order, grey):
    x = image.permute(2, 0, 1) / 255
    for kind in order:
        x = (F.adjust_brightness, F.adjust_contrast, F.adjust_saturation, F.adjust_hue)[kind](x, amounts[kind])
    return (F.rgb_to_grayscale(x, 3) if grey else x).permute(1, 2, 0)


@given(st.integers(0, 999), st.sampled_from([0, 0.5, 1, 2.5]), st.sampled_from([5, 120]), st.sampled_from([1, 85]))
def test_colours_equal_torchvisions(seed, strength, side, step):
    rng = np.random.default_rng(seed)
    images = torch.from_numpy(rng.integers(0, 256, (6, side, side, 3), np.uint8) // step * step)
    draws = Distortions.draw(rng, len(images), strength)
    expected = torch.stack([literal_distortion(*each) for each in zip(images, *draws, strict=True)])
    normalised = (expected - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)
    torch.testing.assert_close(network_input(images, [draws]), normalised, atol=5e-3, rtol=0)
    draws.apply(images.numpy())
    levels = images - 255 * expected
    assert levels.abs().mean((1, 2, 3)).max() < 1 + 2 * strength
    assert -2 < levels.mean() < 0.5  # each of three blends truncates


def test_colour_draws_follow_simclr():
    amounts, orders, grey = Distortions.draw(np.random.default_rng(0), 20_000, 1.0)
    jittered = amounts[amounts[:, 0] != 1]
    assert len(jittered) / len(amounts) == pytest.approx(0.8, abs=0.01)
    assert grey.mean() == pytest.approx(0.2, abs=0.01)
    quantiles = np.quantile(jittered, [0, 0.5, 1], axis=0).T
    np.testing.assert_allclose(quantiles, [[0.2, 1, 1.8]] * 3 + [[-0.2, 0, 0.2]], atol=0.02)
    assert len(np.unique(orders, axis=0)) == 24


def boxes(height, width, count, min_area):
    """Top, left, height and width."""
    uniform = np.random.default_rng(0).random
    left, top, right, bottom = np.array([crop_box(width, height, uniform, None, min_area) for _ in range(count)]).T
    return np.column_stack([top, left, bottom - top, right - left])


@pytest.mark.parametrize("shape", [(32, 32), (240, 320), (400, 30)])
def test_boxes_have_torchvisions_distribution(shape):
    torch.manual_seed(0)
    image = torch.empty(3, *shape)
    theirs = np.array([RandomResizedCrop.get_params(image, (0.3, 1), (3 / 4, 4 / 3)) for _ in range(1500)])
    ours = boxes(*shape, 5000, 0.3)
    assert min(ks_2samp(ours[:, i], theirs[:, i]).pvalue for i in range(4)) > 0.005


@given(st.integers(1, 3000), st.integers(1, 3000), st.floats(0, 1))
def test_boxes_lie_inside_the_image(height, width, min_area):
    found = boxes(height, width, 50, min_area)
    assert (found[:, :2] >= 0).all()
    assert (found[:, 2:] >= 1).all()
    assert (found[:, :2] + found[:, 2:] <= [height, width]).all()


@pytest.mark.parametrize("size", [32, 224])
def test_crops_equal_pillows(shared, size):
    photos = [Image.open(path).convert("RGB") for path in sorted(shared.glob("photos/*/*.jpg"))[::25]]
    draws, out = np.random.default_rng(0).random((len(photos), 23)), np.empty((len(photos), size, size, 3), np.uint8)
    crop([np.array(photo) for photo in photos], draws, 0.08, out)
    for photo, (*numbers, flip), ours in zip(photos, draws, out, strict=True):
        theirs = photo.crop(crop_box(*photo.size, numbers.pop, None)).resize((size, size), Image.Resampling.BICUBIC)
        assert np.abs(np.array(F.hflip(theirs) if flip < 0.5 else theirs, int) - ours).mean() < 1.5


def test_distorting_on_the_device_gives_the_same_batches(accelerator):
    with ThreadPoolExecutor(2) as pool:
        corpus, small = Corpus.load(stripes()), settings(image_size=16, batch_size=4)
        host, other = (Batches(corpus, small, 2, torch.device(name), pool) for name in ("cpu", accelerator))
        for (images, batch), (theirs, their_batch) in zip(host.epoch(1), other.epoch(1), strict=True):
            assert batch.rows.tolist() == their_batch.rows.tolist()
            assert (images - theirs.cpu()).abs().mean() < 0.04


def test_a_whole_pass_covers_the_images_that_an_epoch_leaves_out():
    with ThreadPoolExecutor(1) as pool:
        batches = Batches(Corpus.load(stripes()), SETTINGS, 1, torch.device("cpu"), pool)
        seen = [{row for _, batch in batches.epoch(0, whole) for row in batch.rows.tolist()} for whole in (False, True)]
    assert [len(rows) for rows in seen] == [24, 40]


def test_the_first_view_depends_on_neither_the_views_nor_the_threads():
    def first_batch(views, threads, epoch=1):
        with ThreadPoolExecutor(threads) as pool:
            return next(Batches(Corpus.load(stripes()), SETTINGS, views, torch.device("cpu"), pool).epoch(epoch))[0]

    one, two = first_batch(1, 1), first_batch(2, 3)
    assert torch.equal(one, two[:24])
    assert not torch.equal(one, two[24:])
    assert not torch.equal(one, first_batch(1, 1, epoch=2))
