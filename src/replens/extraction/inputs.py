"""Which images go through a model, and in which view."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from PIL import Image

from replens.core.dataset import Dataset
from replens.core.hashing import digest
from replens.extraction.framing import squares
from replens.models import Model
from replens.views import View, canvas


@dataclass(frozen=True, eq=False)
class Inputs:
    """Input `i` is the image `rows[i]` in the view `views[view_of[i]]`, or as it is when there are no views."""

    dataset: Dataset
    rows: np.ndarray
    views: tuple[View, ...] = ()
    view_of: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def view_numbers(self) -> np.ndarray:
        return np.broadcast_to(self.view_of, self.rows.shape)

    @cached_property
    def keys(self) -> np.ndarray:
        """A content key for each input: of the image, its framing and its view."""
        views = [view.key for view in self.views] or [""]
        salts = np.array([digest(f"{self.dataset.framing}|{view}".encode()) for view in views], np.uint64)
        return self.dataset.digests[self.rows] ^ salts[self.view_numbers]

    def take(self, positions: np.ndarray | slice) -> Self:
        return replace(self, rows=self.rows[positions], view_of=self.view_numbers[positions])


@dataclass(frozen=True, eq=False)
class Need:
    """Features that some analysis will read."""

    model: Model
    layer: str
    inputs: Inputs


def resampling(model: Model) -> Image.Resampling:
    """The filter that the model's own preprocessing resizes with."""
    return Image.Resampling[model.card.preprocessing.get("interpolation", "bilinear").upper()]


class Decoded:
    """One decoded image, which makes each canvas, view and model input once however many models ask.

    Each of these is a list, with one item for each tile. Only the framing `tiles` has more than one.
    """

    def __init__(self, dataset: Dataset, row: int) -> None:
        self.image = dataset.images.open(row)
        self._dataset, self._row = dataset, row
        self._canvases: dict[int, list[np.ndarray]] = {}
        self._views: dict[str, list[np.ndarray]] = {}
        self._prepared: dict[tuple[str, str], list[np.ndarray]] = {}

    def seen_as(self, view: View | None) -> Image.Image:
        """The image in a view, as one picture with its tiles joined."""
        if view is None:
            return self.image
        return Image.fromarray(np.concatenate(self.rendered(view), int(self.image.width >= self.image.height)))

    def rendered(self, view: View) -> list[np.ndarray]:
        if view.key not in self._views:
            key = int(self._dataset.digests[self._row])
            if view.on_canvas:
                tiles = [view.render(self.image, pixels, key) for pixels in self._canvas(view.size)]
            elif self._dataset.framing == "crop":
                tiles = [view.render(self.image, None, key)]
            else:  # such a view takes its own crop, so it gets pixels to spare
                tiles = [view.render(square, None, key) for square in self._squares(2 * view.size)]
            self._views[view.key] = tiles
        return self._views[view.key]

    def prepared(self, model: Model, view: View | None) -> list[np.ndarray]:
        key = (model.input_key, view.key if view else "")
        if key not in self._prepared:
            if view is not None:
                tiles = [model.prepare(Image.fromarray(pixels), crop=False) for pixels in self.rendered(view)]
            elif self._dataset.framing == "crop":
                tiles = [model.prepare(self.image)]
            else:
                whole = self._squares(model.card.image_size, resampling(model))
                tiles = [model.prepare(square, crop=False) for square in whole]
            self._prepared[key] = tiles
        return self._prepared[key]

    def _canvas(self, size: int) -> list[np.ndarray]:
        if size not in self._canvases:
            cropped = self._dataset.framing == "crop"
            self._canvases[size] = [canvas(self.image, size)] if cropped else list(map(np.array, self._squares(size)))
        return self._canvases[size]

    def _squares(self, side: int, resample: Image.Resampling = Image.Resampling.BILINEAR) -> list[Image.Image]:
        return squares(self.image, self._dataset.framing, side, resample)
