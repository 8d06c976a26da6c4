"""A backbone as a scikit-learn transformer."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from replens.core.dataset import Dataset
from replens.core.errors import InputError, UnreadableImageError, listing
from replens.datasets.pixels import settle_pixels
from replens.extraction import FeatureCache, Inputs, Need, fill
from replens.models import load_model
from replens.serving.images import one_image_each, read_as_before


class Embedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turns paths, Pillow images or arrays into a backbone's features, one row for each in the order given.

    Features go through the cache, so that cross-validation and grid searches pass each image through the model once.

    Args:
        model: Anything that `load_model` reads, your own module included.
        image_size: The input size, in place of the model's own.
        layer: `LAYER` or `LAYER:POOL`. By default what the model's authors evaluate.
        bands, intensity, framing: As in `load_dataset`. What is left open is settled by the images given to `fit`.
        device, precision: As in `extract`.

    Attributes:
        decoding_: The bands and the intensity scale that every later image is decoded with.
        framing_: How every later image is made square.

    Example:
        >>> pipeline = make_pipeline(Embedder("resnet18.tv_in1k"), LogisticRegression())  # doctest: +SKIP
        >>> cross_val_score(pipeline, paths, labels)  # doctest: +SKIP
    """

    def __init__(
        self,
        model: object,
        image_size: int | None = None,
        *,
        layer: str = "",
        bands: Sequence[int] | None = None,
        intensity: Sequence[float] | None = None,
        framing: str = "auto",
        device: str = "auto",
        precision: str = "auto",
    ) -> None:
        self.model = model
        self.image_size = image_size
        self.layer = layer
        self.bands = bands
        self.intensity = intensity
        self.framing = framing
        self.device = device
        self.precision = precision

    def fit(self, X: Iterable[object], y: object = None) -> Self:
        """Check the model, and fix the intensity scale and the framing. `y` is not used."""
        self._fit(_read(X))
        return self

    def transform(self, X: Iterable[object]) -> np.ndarray:
        """The float32 features, with a row for each item of `X`. An image that cannot be read is an error."""
        check_is_fitted(self)
        return self._features(read_as_before(_read(X), self.decoding_, self.framing_))

    def fit_transform(self, X: Iterable[object], y: object = None) -> np.ndarray:
        """`fit` and then `transform`, going through `X` once."""
        dataset = _read(X)
        self._fit(dataset)
        return self._features(read_as_before(dataset, self.decoding_, self.framing_))

    def _fit(self, dataset: Dataset) -> None:
        backbone = load_model(self.model, image_size=self.image_size)
        if backbone.stored is not None:
            raise InputError(
                f"{backbone.name} is stored features, with no network to run on new images. Give Embedder the model "
                "that made them, or give the features themselves to scikit-learn with np.asarray(features)."
            )
        backbone.resolve(self.layer)
        dataset = settle_pixels(dataset, bands=self.bands, intensity=self.intensity, framing=self.framing)
        self.model_, self.decoding_, self.framing_ = backbone.kept_open(), dataset.decoding, dataset.framing

    @property
    def _n_features_out(self) -> int:
        """What scikit-learn names the columns by."""
        return self._features(one_image_each([Image.new("RGB", (8, 8))])).shape[1]

    def _features(self, dataset: Dataset) -> np.ndarray:
        cache = FeatureCache.on(self.device, self.precision)
        need = Need(self.model_, self.layer, Inputs(dataset, np.arange(len(dataset))))
        outcome = fill(cache, dataset, [need], skip_unreadable=True)
        for error in outcome.failed.values():
            raise error
        if outcome.unreadable:
            raise UnreadableImageError(f"{listing(outcome.unreadable.values(), 20)} Replace them, or leave them out.")
        return np.array(cache.read(need))


def _read(images: Iterable[object]) -> Dataset:
    if isinstance(images, str | bytes | Path) or not hasattr(images, "__iter__"):
        raise InputError(
            f"Embedder takes a list with one image in each item, not {images!r:.80}. For a folder, list its files, or "
            "use replens.extract."
        )
    if isinstance(images, pd.DataFrame | np.ndarray) and images.ndim == 2:
        if images.shape[1] != 1:
            raise InputError(
                f"Embedder was given {images.shape[1]:,} columns. Expected the one column of paths or images, or an "
                "array of shape N x H x W or N x H x W x C."
            )
        images = np.asarray(images)[:, 0]
    return one_image_each(list(images))
