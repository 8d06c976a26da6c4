"""A backbone with its head, which answers new images exactly as it read those that it was fitted on."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import load, save

from replens.core.dataset import Dataset
from replens.core.errors import UnreadableImageError, listing
from replens.core.progress import progress, say
from replens.core.section import Record
from replens.extraction import Decoded, FeatureCache, Stream
from replens.measures.outliers import Familiarity
from replens.models import Model
from replens.models.sources.saved import load_backbone
from replens.serving.card import model_card
from replens.serving.folder import (
    BACKBONE,
    CARD,
    DESCRIPTION,
    GRAPH,
    HEAD,
    content_key,
    damaged,
    read_description,
    write_description,
)
from replens.serving.graph import write_graph
from replens.serving.heads import Gallery, LinearHead
from replens.serving.images import gather, read_as_before

_ROWS_AT_ONCE = 512


@dataclass(eq=False, repr=False)
class ExportedModel:
    """What `load_exported` returns."""

    backbone: Model
    head: LinearHead | Gallery
    familiarity: Familiarity
    description: Record
    """The contents of `replens-model.json`, such as `task`, `classes` and `expected`."""
    device: str = "auto"

    def predict(
        self,
        images: object,
        *,
        root: str | Path | None = None,
        image_column: str | None = None,
        bands: Sequence[int] | None = None,
        intensity: Sequence[float] | None = None,
    ) -> pd.DataFrame:
        """Answer each image.

        Args:
            images: A file, a folder, a Pillow image, an array, a list of those, or anything that `load_dataset` reads.
            root, image_column: For a table, as in `load_dataset`.
            bands, intensity: As in `load_dataset`, for images that are stored otherwise than those of training were.

        Returns:
            A row for each image, in the order given: `id`, `prediction`, `confidence`, the task's own columns,
            `unfamiliar` and `error`. A file that cannot be read has an `error` and no prediction.

        Example:
            >>> load_exported("model/").predict("new-photos/")[["id", "prediction"]]  # doctest: +SKIP
        """
        dataset = self.read(images, root=root, image_column=image_column, bands=bands, intensity=intensity)
        return pd.concat(self.tables(dataset, self._kept_open), ignore_index=True)

    def prepare(self, image: object) -> np.ndarray:
        """One image as the ONNX graph takes it: uint8 H x W x 3, or T x H x W x 3 if the framing is `tiles`."""
        dataset = self.read([image])
        tiles = Decoded(dataset, 0).prepared(self.backbone, None)
        return np.stack(tiles) if dataset.framing == "tiles" else tiles[0]

    def read(self, images: object, **options: object) -> Dataset:
        """The images, to be decoded and framed as those of training were."""
        given = {name: value for name, value in options.items() if value is not None}
        options = self.description["decoding"] | given
        dataset = gather(images, options)
        decoding = dataset.decoding | {name: options[name] for name in ("bands", "intensity") if name in options}
        return read_as_before(dataset, decoding, self.description["framing"])

    def tables(self, dataset: Dataset, backbone: Model) -> Iterator[pd.DataFrame]:
        """The rows of `predict`, a few hundred at a time. Files that were listed but cannot be opened come last."""
        cache = FeatureCache.on(self.device, self.description["precision"])
        stream = Stream(cache, backbone, [self.description["layer"]], len(dataset))
        absent = [(name, f"Cannot read {name}: it is missing.") for name in dataset.missing]
        absent += [(name, f"Cannot read {name}: save this kind of image as TIFF or PNG.") for name in dataset.unread]
        unreadable: dict[int, str] = {}
        features: list[np.ndarray] = []
        start = stop = 0
        with closing(stream.embed(dataset)) as chunks, progress("Predicting", len(dataset), least=200) as advance:
            for chunk in chunks:
                features += list(chunk.features)
                unreadable |= chunk.unreadable
                stop += len(chunk.rows) + len(chunk.unreadable)
                advance(len(chunk.rows) + len(chunk.unreadable))
                if len(unreadable) == len(dataset):
                    raise UnreadableImageError(f"No image can be read. {listing(unreadable.values(), 3)}")
                if len(features) >= _ROWS_AT_ONCE or stop == len(dataset):
                    errors = [unreadable.get(row) for row in range(start, stop)]
                    yield self._table(dataset.ids[start:stop], features, errors)
                    features, start = [], stop
        if absent:
            names, reasons = zip(*absent, strict=True)
            yield self._table(np.array(names, object), [], reasons)
        for reason in [*unreadable.values(), *dict(absent).values()]:
            say(reason)

    def save(self, folder: Path, onnx: bool) -> None:
        """Write all that goes beside the backbone's weights, which lie in `folder` already."""
        arrays = self.head.arrays | vars(self.familiarity)
        (folder / HEAD).write_bytes(save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))
        shutil.copymode(folder / HEAD, folder / BACKBONE)  # safetensors makes a file that only its owner can read
        (folder / CARD).write_text(model_card(self.description, onnx), encoding="utf-8")
        if onnx:
            tiled = self.description["framing"] == "tiles"
            write_graph(self.backbone, self.description["layer"], self.head, tiled, folder / GRAPH)
        write_description(folder, self.description)

    def _table(self, ids: np.ndarray, features: list[np.ndarray], errors: Sequence[str | None]) -> pd.DataFrame:
        """`features` has a row for each image that has no error."""
        # With no features, one stand-in row gives the columns and is then dropped.
        matrix = np.stack(features) if features else self.familiarity.reference[:1].astype(np.float32)
        answers = self.head.answer(matrix)
        answers["unfamiliar"] = self.familiarity.distance(matrix, "cpu") > self.familiarity.threshold
        if any(errors):
            readable = [row for row, error in enumerate(errors) if error is None]
            answers = answers[: len(readable)].set_axis(readable).reindex(range(len(ids)))
            answers["unfamiliar"] = answers["unfamiliar"].eq(True)
        answers.insert(0, "id", ids)
        answers["error"] = pd.Series(errors, dtype=object)
        return answers

    @cached_property
    def _kept_open(self) -> Model:
        return self.backbone.kept_open()

    def __repr__(self) -> str:
        return f"ExportedModel({self.backbone.name!r}, task={self.description['task']!r})"


def load_exported(folder: str | os.PathLike[str], *, device: str = "auto") -> ExportedModel:
    """Open what `replens export` wrote. It needs no network, no cache and no data, and runs no code from the folder.

    Args:
        folder: The exported model.
        device: `cpu`, `cuda`, `cuda:1`, `mps`, or `auto` for a GPU where there is one.

    Returns:
        The model, whose `predict(images)` gives a DataFrame.

    Example:
        >>> load_exported("model/").predict(["a.jpg", "b.jpg"])["prediction"].tolist()  # doctest: +SKIP
        ['roses', 'tulips']
    """
    path = Path(folder).expanduser().absolute()
    description = read_description(path)
    try:
        if not (path / BACKBONE).is_file():
            raise damaged(path / BACKBONE)
        if not (path / HEAD).is_file() or content_key(path / HEAD) != description["files"][HEAD]:
            raise damaged(path / HEAD)
        arrays, task, names = load((path / HEAD).read_bytes()), description["task"], description["classes"]
        familiarity = Familiarity(arrays.pop("reference"), arrays.pop("threshold").item())
        head = Gallery(names, description["gallery"], arrays) if task == "retrieve" else LinearHead(task, names, arrays)
        backbone = load_backbone(path / BACKBONE, description["backbone"])
    except (KeyError, TypeError):
        raise damaged(path / DESCRIPTION) from None
    return ExportedModel(backbone, head, familiarity, description, device)
