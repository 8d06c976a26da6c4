import pickle

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import replens
from replens import Embedder, InputError
from tests import tiny


def test_rows_are_those_of_extract_in_the_order_given(photos):
    features = replens.extract(tiny.SMALL, photos, image_size=32, layer="stage4")
    rows = [5, 0, 5, 30, 1]
    paths = [photos / name for name in features.ids[rows]]
    pixels = np.stack([Image.open(path).convert("RGB") for path in paths])
    embedder = Embedder(tiny.SMALL, 32, layer="stage4").fit(paths)
    mixed = [paths[0], pixels[1], Image.open(paths[2]), *paths[3:]]
    for images in (paths, pixels, mixed, np.array(paths, str)[:, None], pd.Series(paths, rows)):
        np.testing.assert_allclose(embedder.transform(images), features[np.array(rows)], atol=1e-4)


@pytest.mark.parametrize("model", [tiny.SMALL, tiny.model()], ids=["name", "module"])
def test_it_works_as_a_scikit_learn_transformer(model, photos):
    paths = sorted(photos.glob("*/*.png"))
    labels = [path.parent.name for path in paths]
    pipeline = make_pipeline(Embedder(model, image_size=32), StandardScaler(), LogisticRegression())
    assert cross_val_score(pipeline, paths, labels, cv=2, error_score="raise").mean() > 0.8
    copy = pickle.loads(pickle.dumps(pipeline.fit(paths, labels)))
    np.testing.assert_allclose(copy.predict_proba(paths), pipeline.predict_proba(paths))
    with pytest.raises(NotFittedError):
        clone(pipeline[0]).transform(paths)
    columns = make_column_transformer((pipeline[0], ["path"]), remainder="passthrough").set_output(transform="pandas")
    table = columns.fit_transform(pd.DataFrame({"path": paths, "age": 3}))
    assert table.shape == (36, pipeline[0].transform(paths).shape[1] + 1)


def test_the_scale_and_the_framing_are_fixed_at_fit():
    random = np.random.default_rng(0)
    dark, square = random.integers(0, 200, (16, 48), np.uint16), random.integers(0, 4000, (16, 20), np.uint16)
    images = [dark, random.integers(0, 4000, (16, 48), np.uint16), square]
    embedder = Embedder(tiny.SMALL, 32)
    together = embedder.fit_transform(images)
    assert (embedder.decoding_, embedder.framing_) == ({"intensity": [0, 4095]}, "tiles")
    for row in (0, 2):
        np.testing.assert_allclose(embedder.transform([images[row]])[0], together[row], atol=1e-4)


def test_bad_input_is_refused_with_its_cause(photos, tmp_path):
    paths = [photos / "a" / "1.png", tmp_path / "empty.png"]
    paths[1].touch()
    embedder = Embedder(tiny.SMALL, 32).fit(paths[:1])
    bad = {"empty.png": paths, "gone.png": ["gone.png"], "list its files": photos, "784 columns": np.zeros((5, 784))}
    for cause, images in bad.items():
        with pytest.raises(InputError, match=cause):
            embedder.transform(images)
    with pytest.raises(InputError, match="stored features"):
        Embedder(replens.Features.from_array([[1.0]], ["a"])).fit(paths)


def test_fit_transform_takes_a_generator(photos):
    embedder = Embedder(tiny.SMALL, 32)
    found = embedder.fit_transform(photos.glob("a/*.png"))
    np.testing.assert_array_equal(found, embedder.transform(list(photos.glob("a/*.png"))))
    assert len(found) == 12
