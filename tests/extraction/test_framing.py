from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import replens
from replens.extraction import Decoded, FeatureCache, Inputs, Need, Stream, extract_features, fill
from replens.extraction.framing import MAX_TILES, tile_boxes
from replens.models import Preprocessing
from replens.views import get_view
from tests import tiny

CPU = FeatureCache(torch.device("cpu"))
WHOLE = ("tiles", "squash", "pad")


def strips(framing, widths=(96, 64, 32, 96)):
    rng = np.random.default_rng(0)
    images = [Image.fromarray(rng.integers(0, 256, (32, width, 3), np.uint8)) for width in widths]
    return replace(replens.load_dataset((images, ["a"] * len(images))), framing=framing)


def literal(squares):
    pixels = torch.tensor(np.stack(squares)).permute(0, 3, 1, 2) / 255
    mean, std = (torch.tensor(values)[:, None, None] for values in (Preprocessing().mean, Preprocessing().std))
    with torch.no_grad():
        return tiny.network()((pixels - mean) / std).mean(0).numpy()


@given(st.integers(1, 3000), st.integers(1, 3000))
def test_tiles_cover_any_image(width, height):
    boxes = tile_boxes(width, height)
    covered = np.zeros((height, width), bool)
    for left, top, right, bottom in boxes:
        assert 0 <= left < right <= width and 0 <= top < bottom <= height
        covered[top:bottom, left:right] = True
        assert len(boxes) == MAX_TILES or max(right - left, bottom - top) <= 1.05 * min(width, height) + 1
    assert covered.all() and len(boxes) <= MAX_TILES


@pytest.mark.parametrize("framing", WHOLE)
def test_features_match_the_literal_framing_in_the_cache_and_the_stream(framing):
    data, model = strips(framing, (64, 128, 32)), tiny.model()
    frame = {
        "tiles": lambda image: np.hsplit(np.asarray(image), image.width // 32),
        "squash": lambda image: [image.resize((32, 32), Image.Resampling.BILINEAR)],
        "pad": lambda image: [ImageOps.pad(image, (32, 32), Image.Resampling.BILINEAR, "#808080")],
    }[framing]
    expected = [literal(frame(data.images.open(row))) for row in range(3)]
    extract_features(model, replace(data, framing="crop"), "", CPU)
    np.testing.assert_allclose(extract_features(model, data, "", CPU), expected, atol=1e-5)
    ((_, (streamed,)),) = Stream(CPU, model, [""]).batches(Inputs(data, np.arange(3)), 3)
    np.testing.assert_allclose(streamed, expected, atol=1e-5)


@pytest.mark.parametrize("framing", ["crop", *WHOLE])
@pytest.mark.parametrize("turn", [0, 1])
def test_only_the_crop_hides_the_end_of_an_image_from_views(framing, turn):
    pixels = np.zeros((1, 32, 96, 3), np.uint8)
    pixels[:, :, :12] = 255
    data = replace(replens.load_dataset((np.rot90(pixels, turn, (1, 2)), ["a"])), framing=framing)
    seen = np.asarray(Decoded(data, 0).seen_as(get_view("horizontal_flip", 32)))
    assert (seen.max() == 255) == (framing != "crop")


@pytest.mark.parametrize("framing", ["crop", *WHOLE])
@pytest.mark.parametrize("own", [Preprocessing.standard(32), Preprocessing(32, 34, "bicubic"), Preprocessing(24, 24)])
def test_canvas_inputs_give_the_features_of_the_unaltered_canvas(framing, own):
    data, model, rows = strips(framing, (100, 70, 45)), replens.load_model(tiny.network(), preprocess=own), np.arange(3)
    chosen = CPU.canvas_inputs(model, data, rows, 32)
    wanted = [Need(model, "", chosen), Need(model, "", Inputs(data, rows, (get_view("canvas", 32),)))]
    fill(CPU, data, wanted)
    np.testing.assert_allclose(*map(CPU.read, wanted), atol=1e-6)
    assert (not chosen.views) == (own == Preprocessing.standard(32))


@pytest.mark.slow
def test_tiles_show_the_lesions_that_a_crop_cuts_off(shared):
    """The reference values are those of ../shared/data/README.md."""
    table = pd.read_csv(shared / "coffee/labels.csv").dropna(subset="lesion_percent")
    leaves = replens.load_dataset([shared / "coffee" / name for name in table.iloc[:, 0]])
    model, scores = replens.load_model("resnet18.tv_in1k", image_size=128), {}
    for framing in ("crop", "tiles"):
        features = extract_features(model, replace(leaves, framing=framing), "", CPU)[:]
        ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-1, 5, 13)))
        predicted = cross_val_predict(
            ridge, features, table["lesion_percent"], cv=KFold(5, shuffle=True, random_state=0)
        )
        scores[framing] = r2_score(table["lesion_percent"], predicted)
    assert scores == pytest.approx({"crop": 0.49, "tiles": 0.63}, abs=0.04)
