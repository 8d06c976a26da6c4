"""Parquet files: Hugging Face's, with the images inside, or manifests of paths."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from replens.core import registry
from replens.core.dataset import Dataset
from replens.core.errors import InputError, unknown_name
from replens.datasets.containers import PackedImages, find_files, shard_splits, shard_table
from replens.datasets.decode import read_header
from replens.datasets.images import ChainedImages, Headers, spread
from replens.datasets.manifest import from_table
from replens.datasets.names import plain
from replens.datasets.table import as_text, class_names, make_dataset, row_ids, standard_columns
from replens.datasets.tree import entries

_BATCH = 64
_MOST_LISTED = 10_000
_GROUPS_SAMPLED = 4


class ParquetImages(PackedImages):
    """One column of a Parquet file, which can be read only a whole page at a time, from the start of a row group."""

    def sample(self, count: int) -> Headers:
        """From the first rows of a few row groups."""
        metadata = pq.read_metadata(self._path)
        sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        groups = spread(range(len(sizes)), min(count, max(_GROUPS_SAMPLED, count // max(1, *sizes))))
        headers: Headers = {}
        for group in groups:
            rows = range(sum(sizes[:group]), sum(sizes[: group + 1]))
            headers |= self._sample_start(self._stream([group]), rows, count // len(groups))
        return headers

    def _stream(self, groups: list[int] | None = None) -> Iterator[bytes]:
        for data, path in _cells(self._path, self._part, groups):
            if data is None and path:
                self._is_whole = False
                beside = [folder / path for folder in self._path.parents[:2] if (folder / path).is_file()]
                data = beside[0].read_bytes() if beside else None
            yield data or b""


def _files(path: Path) -> list[Path]:
    return find_files(path, lambda name: name.endswith((".parquet", ".pq")))


def _is_parquet(path: Path) -> bool:
    if files := _files(path):
        return not path.is_dir() or any(map(_image_columns, files))
    return any(not _holds_bytes(file, name) for file in _beside_images(path) for name in _image_columns(file)[:1])


def _beside_images(path: Path) -> list[Path]:
    """The tables at the top of a folder of images, or in its `data`. A long listing is not read to its end."""
    folders = [folder for folder in (path, path / "data") if folder.is_dir()]
    first = [entry.path for folder in folders for entry in islice(entries(folder), _MOST_LISTED)]
    return sorted(Path(name) for name in first if name.endswith(".parquet"))


@registry.datasets.register("parquet", general=True, recognise=_is_parquet)
def parquet(path: Path, *, root: str | Path = ".", image_column: str | None = None) -> Dataset:
    """Hugging Face Parquet with the images inside (a file or a folder), or a Parquet manifest of paths."""
    files = _files(path) or _beside_images(path)
    stored = {file: _image_columns(file) for file in files}
    splits, notes = shard_splits(path, [file for file in files if stored[file]] or files, "Parquet")
    first = next(iter(splits))
    column = image_column or next(iter(stored[first]), None)
    is_inside = column in stored[first] and any(_holds_bytes(file, column) for file in splits)
    if not is_inside and stored[first] and column not in _schema(first).names:
        raise unknown_name("image column", str(column), stored[first])

    frames = [_text_columns(file, stored[file], paths=None if is_inside else column) for file in splits]
    table = shard_table(frames, list(splits.values()))
    label = _label_column(table, _schema(first))
    if label and label.lower() != "label":
        table["label"] = table[label]

    if is_inside:
        parts = [ParquetImages(file, str(column), len(frame)) for file, frame in zip(splits, frames, strict=True)]
        ids = row_ids(split for split, frame in zip(splits.values(), frames, strict=True) for _ in frame.index)
        dataset = make_dataset(standard_columns(table).assign(id=ids), ChainedImages(parts))
    else:
        dataset = from_table(table, (path if path.is_dir() else path.parent) / Path(root).expanduser(), column)
    return replace(dataset, label_source=f"the column {label!r}" if label else "", notes=[*dataset.notes, *notes])


@contextmanager
def _opened(file: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as opened:
            yield opened
    except (pa.ArrowInvalid, OSError) as error:
        raise InputError(
            f"{file} is not a whole Parquet file ({error}). Download it again (in git: git lfs pull)."
        ) from error


def _schema(file: Path) -> pa.Schema:
    with _opened(file) as opened:
        return opened.schema_arrow


def _cells(file: Path, column: str, groups: list[int] | None = None) -> Iterator[tuple[bytes | None, str | None]]:
    """Each image's bytes and its path. Hugging Face keeps either or both."""
    with _opened(file) as opened:
        if column not in opened.schema_arrow.names:
            raise InputError(f"{file} has no column {column!r}, as the other shards do. Move it away.")
        for batch in opened.iter_batches(_BATCH, groups, [column], use_threads=False):
            values = batch[column]
            parts = {"bytes": values}
            if pa.types.is_struct(values.type):
                parts = {field.name: part for field, part in zip(values.type, values.flatten(), strict=True)}
            nothing = pa.nulls(len(values))
            yield from zip(parts.get("bytes", nothing).to_pylist(), parts.get("path", nothing).to_pylist(), strict=True)


def _holds_bytes(file: Path, column: str) -> bool:
    return any(data is not None for data, _ in _cells(file, column))


def _is_binary(kind: pa.DataType) -> bool:
    return "binary" in str(kind) and not pa.types.is_nested(kind)


def _image_columns(file: Path) -> list[str]:
    """The columns of images, the likeliest first. Other binary columns may hold hashes or ids."""
    columns = []
    for field in _schema(file):
        if pa.types.is_struct(field.type) and {"bytes", "path"} & {part.name for part in field.type}:
            columns.append(field.name)
        elif _is_binary(field.type):
            headers = (read_header(BytesIO(data or b"")) for data, _ in islice(_cells(file, field.name), _BATCH))
            if plain(field.name) in ("image", "img") or any(headers):
                columns.append(field.name)
    return sorted(columns, key=lambda name: (plain(name) not in ("image", "img"), "mask" in name.lower()))


def _class_labels(schema: pa.Schema) -> dict[str, list[str]]:
    """The names behind each column of Hugging Face `ClassLabel` integers, or of lists of them."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    labels = {}
    for name, feature in features.items():
        item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(item.get("names"), list):
            labels[name] = item["names"]
    return labels


def _label_column(table: pd.DataFrame, schema: pa.Schema) -> str | None:
    """The `ClassLabel` column that is called label, or the only one if no column is called so."""
    classes = [name for name in _class_labels(schema) if name in table and name.lower() != "split"]
    candidates = [name for name in table if name.lower() == "label"] or classes
    return candidates[0] if len(candidates) == 1 and candidates[0] in classes else None


def _text_columns(file: Path, images: list[str], paths: str | None) -> pd.DataFrame:
    """The columns of single values and of lists of labels. The image column `paths` gives its paths."""
    with _opened(file) as opened:
        schema, rows = opened.schema_arrow, opened.metadata.num_rows
        table = opened.read([field.name for field in schema if field.name not in images and _is_text(field.type)])
    classes = _class_labels(schema)
    columns = {name: _as_text(table[name], classes.get(name)) for name in table.column_names}
    if paths in images:
        columns[paths] = pd.Series([path for _, path in _cells(file, paths)], dtype=object)
    return pd.DataFrame(columns, pd.RangeIndex(rows))


def _is_text(kind: pa.DataType) -> bool:
    """Lists of floats are boxes or embeddings, and binary values of any length are other media."""
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        item = kind.value_type
        return not (pa.types.is_nested(item) or pa.types.is_floating(item) or _is_binary(item))
    return pa.types.is_fixed_size_binary(kind) or not (pa.types.is_nested(kind) or _is_binary(kind))


def _as_text(values: pa.ChunkedArray, classes: list[str] | None) -> pd.Series:
    """`classes` names the integers of a `ClassLabel`, among which -1 marks an unlabelled image."""
    kind = values.type
    if classes and pa.types.is_integer(kind):
        codes = values.cast(pa.int64()).fill_null(-1).to_pandas()
        return pd.Series(class_names(codes[codes >= 0], classes), codes.index[codes >= 0], object)
    if pa.types.is_floating(kind):
        return as_text(values.to_pandas())
    if not (pa.types.is_nested(kind) or pa.types.is_fixed_size_binary(kind) or isinstance(kind, pa.BaseExtensionType)):
        return values.cast(pa.string()).to_pandas()
    cells = pd.Series(values.to_pylist(), dtype=object).dropna()
    if pa.types.is_fixed_size_binary(kind):
        return cells.map(bytes.hex)
    if classes and pa.types.is_integer(kind.value_type):
        names = dict(enumerate(class_names(range(len(classes)), classes)))
        cells = cells.map(lambda codes: [names.get(code, code) for code in codes if code != -1])
    return as_text(cells)
