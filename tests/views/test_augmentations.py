"""The canvas, the augmentations and the training views against torchvision."""

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageFilter
from scipy.stats import ks_2samp
from torchvision import transforms
from torchvision.transforms import functional

from replens.views import canvas, get_view
from replens.views.framing import crop_box
from replens.views.jitter import changed


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def standard(image, size):
    return functional.center_crop(functional.resize(image, round(size * 256 / 224)), size)


def assert_same_distribution(ours, theirs):
    assert ks_2samp(np.array(ours), np.array(theirs), method="asymp").pvalue.min() > 0.001


@given(st.integers(16, 500), st.integers(16, 500), st.sampled_from([1, 7, 28, 32, 97, 224]))
@example(1, 1, 224)
@example(500, 375, 224)
@example(256, 257, 224)
def test_the_canvas_is_resize_then_center_crop(width, height, size):
    image = noise(width, height)
    assert np.array_equal(canvas(image, size), standard(image, size))


@pytest.mark.parametrize("shape", [(2000, 50), (3, 700), (1, 40)])
def test_the_canvas_of_a_sliver_differs_by_rounding_alone(shape):
    image = noise(*shape)
    assert np.abs(canvas(image, 28).astype(int) - standard(image, 28)).max() <= 2


@pytest.mark.parametrize("shape", [(1, 1_000_000), (1_000_000, 1)])
@pytest.mark.parametrize("spec", ["canvas", "crop_flip"])
def test_a_sliver_too_long_to_resize_whole(shape, spec):
    assert (get_view(spec).render(Image.new("RGB", shape, (9, 80, 200)), None, 0) == (9, 80, 200)).all()


@pytest.mark.parametrize(
    ("spec", "transform", "most"),
    [
        ("canvas", lambda image: image, 0),
        ("horizontal_flip", functional.hflip, 0),
        ("vertical_flip", functional.vflip, 0),
        ("rotation", lambda image: functional.rotate(image, 90), 0),
        ("grayscale", transforms.Grayscale(3), 1),
    ],
)
def test_fixed_augmentations(photo, pixels, spec, transform, most):
    expected = transform(standard(photo, 224))
    assert np.abs(get_view(spec).render(photo, pixels, 0).astype(int) - expected).max() <= most


@pytest.mark.parametrize("factor", [0.2, 0.77, 1.33, 1.8])
@pytest.mark.parametrize("step", range(3))
def test_each_jitter_step(pixels, step, factor):
    """Pillow's blend truncated at version 11 and rounds at 13, so the exact reference is the formula."""
    change = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)[step](Image.fromarray(pixels))
    ours = changed(pixels, [factor] * 3, [step]).astype(int)
    exact = (factor * pixels + (1 - factor) * np.asarray(change.enhance(0))).clip(0, 255)
    assert np.abs(ours - np.floor(exact + 1e-6)).mean() < 0.01
    assert np.abs(ours - change.enhance(factor)).max() <= 2


@pytest.mark.parametrize("turns", [-0.2, -0.03, 0, 0.1])
def test_hue_is_that_of_torchvision_on_tensors(turns):
    image = noise(64, 64)
    expected = functional.adjust_hue(functional.to_tensor(image), turns).permute(1, 2, 0).numpy() * 255
    assert np.abs(changed(np.asarray(image), [1, 1, 1, turns], [3]) - expected).max() < 0.51


@pytest.mark.parametrize("shape", [(500, 375), (40, 300), (1000, 20)])
def test_crop_boxes_are_those_of_random_resized_crop(shape):
    torch.manual_seed(0)
    rng, image = np.random.default_rng(0), Image.new("RGB", shape)
    boxes = [crop_box(*shape, rng.random, rng.integers) for _ in range(1500)]
    ours = [(top, left, bottom - top, right - left) for left, top, right, bottom in boxes]
    theirs = [transforms.RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(1500)]
    assert_same_distribution(ours, theirs)


def random_blur(image):
    return image.filter(ImageFilter.GaussianBlur(torch.empty(1).uniform_(0.1, 2).item() * image.width / 224))


JITTER = transforms.ColorJitter(0.4, 0.4, 0.4, 0.1)
PIPELINES = {
    "color_jitter": [JITTER],
    "blur": [random_blur],
    "jitter_blur": [JITTER, random_blur],
    "crop": [transforms.RandomResizedCrop(56)],
    "crop_flip": [transforms.RandomResizedCrop(56), transforms.RandomHorizontalFlip()],
    "simclr": [
        transforms.RandomResizedCrop(56, interpolation=transforms.InterpolationMode.BICUBIC),
        transforms.RandomHorizontalFlip(),
        transforms.RandomApply([transforms.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8),
        transforms.RandomGrayscale(0.2),
    ],
}


@pytest.mark.parametrize("spec", PIPELINES)
def test_random_views_are_distributed_as_in_torchvision(photo, spec):
    def traits(image):
        x = np.asarray(image, np.float32)
        lean = x[:, :28].mean() - x[:, 28:].mean()
        return [*x.mean((0, 1)), x.std(), np.abs(x[..., 0] - x[..., 2]).mean(), np.abs(np.diff(x, axis=0)).mean(), lean]

    torch.manual_seed(0)
    view, image = get_view(spec, 56), photo.resize((120, 80))
    shared = canvas(image, 56)
    pipeline, source = transforms.Compose(PIPELINES[spec]), Image.fromarray(shared) if view.on_canvas else image
    ours = [traits(view.render(image, shared, digest)) for digest in range(800)]
    assert_same_distribution(ours, [traits(pipeline(source)) for _ in range(800)])
