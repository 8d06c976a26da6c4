"""`load_dataset`: from DATA text or a Python object to a `Dataset`."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from replens import store
from replens.core import registry
from replens.core.dataset import Dataset
from replens.core.errors import InputError, ReplensError, describe, unknown_name
from replens.core.names import split_name
from replens.core.registry import Entry
from replens.datasets.archives import fetch
from replens.datasets.groups import with_group
from replens.datasets.labels import with_evident_label, with_labels
from replens.datasets.objects import from_arrays, from_frame, from_items, from_splits
from replens.datasets.pixels import settle_pixels
from replens.datasets.recognise import layout_of, locate
from replens.datasets.splits import images_only
from replens.datasets.tree import subfolders

Options = dict[str, object]


def load_dataset(
    data: object,
    *,
    name: str | None = None,
    label: str | Sequence[str] | None = None,
    group: str | None = None,
    bands: Sequence[int] | None = None,
    intensity: Sequence[float] | None = None,
    framing: str = "auto",
    base: Path | None = None,
    **options: object,
) -> Dataset:
    """Read images with their labels, split and further columns. Pixels are read only when they are needed.

    Args:
        data: A path (a folder, a table, a container, one image), `layout:PATH` or a registered name, each with an
            optional `name=` in front; or a `Dataset`, a torch dataset, a DataFrame, `(images, labels)`, or a dict of
            those by split.
        name: The name to show.
        label: The column that holds the target, or several 0/1 columns. By default, the evident one.
        group: The column whose images must stay together, or "" for none. By default, an evident source such as a
            patient.
        bands: One or three bands to show, counted from 1, for images that have more than RGB.
        intensity: The values of black and white in images of over 8 bits. By default, one scale is found for the
            dataset.
        framing: "crop", "tiles", "squash" or "pad". By default, long images are tiled and others are cropped.
        base: The folder that relative paths in `data` and `root` start from. By default, the working folder.
        **options: The layout's own options, such as `root` and `image_column`.

    Returns:
        The dataset. Its `label_source` and `notes` say how it was read.

    Example:
        >>> load_dataset("shapes", images=60, label="colour").label_source
        "the column 'colour'"
    """
    dataset = _read_any(data, options, base)
    is_new = dataset is not data
    columns = [label] if isinstance(label, str) else list(label or ())
    if columns:
        dataset = with_labels(dataset, columns)
    elif is_new:
        dataset = with_evident_label(dataset)
    dataset = with_group(dataset, group, search=is_new)
    dataset = settle_pixels(dataset, bands=bands, intensity=intensity, framing=framing)
    return dataset if name is None else replace(dataset, name=name)


def load_images(
    data: object,
    *,
    bands: Sequence[int] | None = None,
    intensity: Sequence[float] | None = None,
    framing: str = "auto",
    **options: object,
) -> Dataset:
    """The images that `load_dataset` would read, for work that needs no labels: no label, split or group is checked."""
    context = copy_context()
    context.run(images_only.set, True)
    dataset = context.run(_read_any, data, options, None)
    return settle_pixels(dataset, bands=bands, intensity=intensity, framing=framing)


def _read_any(data: object, options: Options, base: Path | None) -> Dataset:
    """The images and their table, before a target and groups are chosen."""
    if isinstance(data, str | os.PathLike):
        return _from_text(os.fspath(data), options, base)
    if isinstance(data, pd.DataFrame):
        _check_options(from_frame, 1, options, "a DataFrame")
        root, column = _absolute(str(options.get("root") or "."), base), options.get("image_column")
        return from_frame(data, root=root, image_column=None if column is None else str(column))
    if isinstance(data, Mapping):
        return from_splits(data, lambda part: _read_any(part, options, base))
    if options:
        raise InputError(f"A {type(data).__name__} takes no options, but {next(iter(options))!r} was given.")
    if isinstance(data, Dataset):
        return data
    if isinstance(data, tuple) and len(data) == 2 and hasattr(data[0], "__len__"):
        return from_arrays(*data)
    if getattr(data, "ndim", 0) > 0:
        return from_arrays(data, None)
    if hasattr(data, "__len__") and hasattr(data, "__getitem__"):
        return from_items(data)
    raise InputError(
        f"Cannot read a dataset from a {type(data).__name__}. Expected a path, a name, a DataFrame of paths, "
        "(images, labels), or a torch dataset with a length and numbered items (for a DataLoader, its .dataset)."
    )


def _from_text(text: str, options: Options, base: Path | None) -> Dataset:
    if not text:
        raise InputError("The dataset's path is empty. Give a folder, a manifest or a name such as 'shapes'.")
    path = _absolute(text, base)
    if os.path.exists(path):  # noqa: PTH110 (Path.exists raises on an overlong name)
        return _read(None, path, _with_root(options, path, base), source=str(path))
    name, rest = split_name(text, base)
    if name:
        return replace(_from_text(rest, options, base), name=name)
    if text in registry.datasets:
        return _read(registry.datasets.entry(text), None, options, source=text)
    layout, colon, rest = text.partition(":")
    if colon and len(layout) > 1 and not {"/", os.sep} & set(layout) and not rest.startswith("//"):
        entry, path = registry.datasets.entry(layout), _absolute(rest, base)
        if path.exists():
            return _read(entry, path, _with_root(options, path, base), source=f"{layout}:{path}")
        text = rest
    near = [text.rstrip("/").removesuffix(path.name) + folder.name for folder in subfolders(path.parent)]
    hint = unknown_name("dataset", text, [*near, *registry.datasets.names()])
    raise InputError(f"There is no file or folder {path}. {hint}")


def _absolute(text: str, base: Path | None) -> Path:
    return Path(os.path.abspath(Path(base or ".", os.path.expanduser(text))))  # noqa: PTH100, PTH111 (keeps links)


def _with_root(options: Options, path: Path, base: Path | None) -> Options:
    """A relative `root` may start at `base`, beside the table, or at the working folder, in that order."""
    if options.get("root") is None:
        return options
    beside = path if path.is_dir() else path.parent
    tried = [_absolute(str(options["root"]), start) for start in ([base, beside] if base else [beside, None])]
    for root in tried:
        if root.is_dir():
            return options | {"root": root}
    raise InputError(f"The root {tried[0]} is not a folder. Give the folder of the images with --root (root=).")


def _read(entry: Entry | None, path: Path | None, options: Options, source: str) -> Dataset:
    """Run the named loader, or the one that recognises `path`."""
    given = path
    try:
        if entry is None:
            entry, path = _recognised(path or Path())
            if entry.name == "folder":  # whereas `folder:PATH` asks for the folder names alone
                options = {"tables": True} | options
        elif path is not None and not entry.properties.get("general"):
            path = locate(entry, path) or path
        loaded = _call(entry, path, options)
    except ReplensError:
        raise
    except (OSError, EOFError, LookupError, ValueError) as error:
        if entry is not None and not entry.built_in:
            raise
        what = f"{path or 'the download'} as {entry.name}" if entry else path
        cause = f"{error.filename} is missing" if isinstance(error, FileNotFoundError) else describe(error)
        raise InputError(f"Cannot read {what}: {cause}. Check that it is complete and undamaged.") from error
    name = entry.name
    if given is not None and entry.properties.get("general"):
        name = (given.name if given.is_dir() else given.stem) or name
    return replace(_read_any(loaded, {}, None), name=name, layout=entry.name, source=source)


def _recognised(path: Path) -> tuple[Entry, Path]:
    if found := layout_of(path):
        return found
    if path.is_dir():
        return registry.datasets.entry("folder"), path
    raise InputError(
        f"{path} is not a folder, a table, an image or a container that replens reads. Unpack an archive, save a "
        "spreadsheet as .xlsx or CSV, or name the layout, as in manifest:PATH."
    )


def _call(entry: Entry, path: Path | None, options: Options) -> object:
    """A loader gets a path if its first parameter is called `path`; its other parameters are the options."""
    parameters = inspect.signature(entry.value).parameters
    takes_path = next(iter(parameters), None) == "path"
    _check_options(entry.value, int(takes_path), options, entry.name)
    if path is not None and not takes_path:
        raise InputError(f"The dataset {entry.name!r} takes no path. Write just {entry.name}.")
    if path is None and takes_path and parameters["path"].default is inspect.Parameter.empty:
        path = _cached(entry)
    return entry.value(**options) if path is None else entry.value(path, **options)


def _check_options(loader: Callable[..., object], skipped: int, options: Options, owner: str) -> None:
    parameters = list(inspect.signature(loader).parameters.values())[skipped:]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return
    names = [parameter.name for parameter in parameters]
    if unknown := [option for option in options if option not in names]:
        raise unknown_name(f"{owner} option", unknown[0], names)
    if needed := [p.name for p in parameters if p.default is p.empty and p.name not in options]:
        raise InputError(f"The dataset {owner!r} needs the option {needed[0]!r}.")


def _cached(entry: Entry) -> Path:
    """A dataset's folder in the cache, downloaded first if it is not there."""
    folder = store.download_path("datasets", entry.name)
    if not any(folder.glob("*")):
        if "download" in entry.properties:
            store.downloaded("datasets", entry.name, partial(fetch, entry.properties["download"]))
        elif "manual" in entry.properties:
            raise InputError(
                f"{entry.name} cannot be downloaded automatically. {entry.properties['manual']} "
                f"Unpack it into {folder}, or unpack it anywhere and write {entry.name}:PATH."
            )
        else:
            raise InputError(f"The layout {entry.name!r} needs a path. Write {entry.name}:PATH.")
    return locate(entry, folder) or folder
