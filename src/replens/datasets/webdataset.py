"""WebDataset: tar files in which the files of one sample share a name, as `0001.jpg` and `0001.cls` do."""

import gzip
import json
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from replens.core import registry
from replens.core.dataset import Dataset
from replens.core.errors import InputError
from replens.datasets.archives import members
from replens.datasets.containers import PackedImages, find_files, shard_splits, shard_table
from replens.datasets.images import ChainedImages, Headers
from replens.datasets.table import columns_called, image_field, make_dataset, standard_columns
from replens.datasets.tree import is_image

MAX_TEXT_BYTES = 1 << 20
_TEXT = "cls", "cls2", "class", "label", "index", "id", "txt", "text", "json"
_FIRST_MEMBERS = 40


class _Sample(NamedTuple):
    """A sample's image members and its other values, each by field."""

    images: dict[str, tarfile.TarInfo]
    columns: dict[str, object]


class TarImages(PackedImages):
    """Some members of one tar file. They are read in place unless it is compressed."""

    def __init__(self, path: Path, field: str, chosen: list[tarfile.TarInfo]) -> None:
        super().__init__(path, field, len(chosen))
        self._places = [(member.offset_data, member.size) for member in chosen]
        with path.open("rb") as file:
            self._is_compressed = file.read(2) == b"\x1f\x8b"

    def stored(self, row: int) -> bytes:
        if self._is_compressed:
            return super().stored(row)
        offset, size = self._places[row]
        with self._path.open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def sample(self, count: int) -> Headers:
        if self._is_compressed:
            return self._sample_start(self._stream(), range(len(self)), count)
        return super().sample(count)

    def _stream(self) -> Iterator[bytes]:
        with gzip.open(self._path) if self._is_compressed else self._path.open("rb") as file:
            for offset, size in self._places:
                file.seek(offset)
                yield file.read(size)


def _files(path: Path) -> list[Path]:
    return find_files(path, lambda name: name.endswith((".tar", ".tar.gz", ".tgz")))


def _is_webdataset(path: Path) -> bool:
    """A tar file that is named is always tried. In a folder, the first must begin with an image and its text."""
    files = _files(path)
    if not files or not path.is_dir():
        return bool(files)
    with suppress(tarfile.TarError, EOFError, OSError, zlib.error), tarfile.open(files[0]) as tar:
        names = [member.name for member in islice(tar, _FIRST_MEMBERS)]
        images = {_key_and_field(name)[0] for name in names if is_image(name)}
        return any(key in images and _is_text(field) for key, field in map(_key_and_field, names))
    return False


@registry.datasets.register("webdataset", general=True, recognise=_is_webdataset)
def webdataset(path: Path, *, image_column: str | None = None) -> Dataset:
    """WebDataset tar files (one, or a folder of shards), labelled by each sample's .cls, .json or .txt."""
    splits, notes = shard_splits(path, _files(path), "tar")
    shards = {file: _read_shard(file) for file in splits}
    field = _image_field(path, shards.values(), image_column)
    ids, frames, parts, missing = [], [], [], []
    for file, samples in shards.items():
        shard = file.relative_to(path).as_posix() if path.is_dir() else file.name
        chosen = {}
        for key, (images, _) in samples.items():
            if member := images.get(field) if field else next(iter(images.values()), None):
                chosen[key] = member
        ids += [f"{shard}/{member.name.removeprefix('./')}" for member in chosen.values()]
        missing += [f"{shard}/{key}" for key in samples if key not in chosen]
        frames.append(pd.DataFrame([samples[key].columns for key in chosen], range(len(chosen)), dtype=object))
        parts.append(TarImages(file, field, list(chosen.values())))
    if all(frame.columns.empty for frame in frames) and any(name.count("/") > 1 for name in ids):
        raise InputError(f"{path} holds folders of images, and is no WebDataset. Unpack it and give the folder.")
    table = shard_table(frames, list(splits.values()))
    if "cls" in table and not columns_called(table.columns, ["label"]):
        table = table.rename(columns={"cls": "label"})
    return make_dataset(standard_columns(table).assign(id=ids), ChainedImages(parts), notes=notes, missing=missing)


def _key_and_field(name: str) -> tuple[str, str]:
    """A sample's key runs to the first dot of the file's own name."""
    folder, slash, file = name.removeprefix("./").rpartition("/")
    stem, _, field = file.partition(".")
    return folder + slash + stem, field.lower()


def _is_text(field: str) -> bool:
    return field.rpartition(".")[2] in _TEXT


def _read_shard(file: Path) -> dict[str, _Sample]:
    samples: dict[str, _Sample] = {}
    for member, tar in members(file):
        key, field = _key_and_field(member.name)
        is_hidden = member.name.rpartition("/")[2].startswith(".")
        if not member.isfile() or is_hidden or not (is_image(member.name) or _is_text(field)):
            continue
        images, columns = samples.setdefault(key, _Sample({}, {}))
        if field in images:
            raise InputError(f"{file} holds {member.name} twice. Write the shard again with one key for each sample.")
        if is_image(member.name):
            images[field] = member
        elif member.size > MAX_TEXT_BYTES:
            raise InputError(f"{member.name} in {file} has more than {MAX_TEXT_BYTES:,} bytes, which is the limit.")
        elif content := tar.extractfile(member):
            text = content.read().decode("utf-8-sig").strip()
            value = json.loads(text) if field.endswith("json") else text
            columns.update(value if isinstance(value, dict) else {field: value})
    return samples


def _image_field(path: Path, shards: Iterable[dict[str, _Sample]], asked: str | None) -> str:
    """The field that holds the images; "" if no sample has several, whatever their formats."""
    samples = [sample.images for shard in shards for sample in shard.values()]
    fields = list(dict.fromkeys(field for images in samples for field in images))
    if not fields:
        raise InputError(f"{path} holds no images. If it is an archive of a dataset, unpack it and give the folder.")
    if asked is None and all(len(images) <= 1 for images in samples):
        return ""
    return image_field(path, fields, asked, [field for field in fields if "." not in field])  # `jpg` beside `mask.png`
