"""Finding a dataset's container files, and the split of each."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from replens.core.errors import InputError, listing
from replens.datasets.splits import one_for_each_split, split_in
from replens.datasets.tree import entries, is_image

_MOST_ILLUSTRATIONS = 10
_COUNTED = re.compile(r"(?P<name>.*?)[-_.]?(?P<number>\d+)[-_]of[-_](?P<total>\d+)")
_NUMBERED = re.compile(r"(?P<name>.*?)(?:^|[-_.]|(?=0\d))(?P<number>\d+)$")


def find_files(path: Path, wanted: Callable[[str], bool]) -> list[Path]:
    """The files with wanted names at `path` or up to two folders below. There are none in a folder of images."""
    if not path.is_dir():
        return [path] if wanted(path.name.lower()) else []
    files, images, folders = [], 0, [(path, 0)]
    while folders:
        folder, depth = folders.pop()
        for entry in entries(folder):
            images += is_image(entry.name)
            if images > _MOST_ILLUSTRATIONS:
                return []
            if entry.is_dir():
                if depth < 2:
                    folders.append((Path(entry.path), depth + 1))
            elif wanted(entry.name.lower()):
                files.append(Path(entry.path))
    return sorted(files)


def shard_splits(path: Path, files: list[Path], kind: str) -> tuple[dict[Path, str | None], list[str]]:
    """Each file to read, with the split in its folder's name or its own, and notes on what is left out."""
    if not files:
        raise InputError(f"{path} holds no {kind} files.")
    if not path.is_dir():
        counted = _COUNTED.match(path.name)
        is_part = counted is not None and int(counted["total"]) > 1
        notes = [f"{path.name} is one shard of several. Give its folder to read them all."] if is_part else []
        return {path: split_in(_stem(path))}, notes
    in_split_folder = {file: file.parent != path and bool(split_in(file.parent.name)) for file in files}
    names = {file: file.parent.name if in_split_folder[file] else _series(file) for file in files}
    meanings = one_for_each_split(dict.fromkeys(names.values()), "shards")
    splits = {file: meanings.get(name) for file, name in names.items() if name in meanings or not meanings}
    homes = {file.parent.parent if in_split_folder[file] else file.parent for file in splits}
    if len(homes) > 1:
        raise InputError(f"{path} holds several {kind} datasets. Name one of them: {listing(sorted(homes))}.")
    series = defaultdict(list)
    for file in splits:
        series[file.parent, _series(file)].append(file)
    for shards in series.values():
        _check_complete(shards)
    outside = sorted({name for file, name in names.items() if file not in splits})
    return splits, [f"The files of {listing(map(repr, outside))} are in no split, and are left out."] if outside else []


def _stem(file: Path) -> str:
    return Path(file.name.removesuffix(".gz")).stem


def _series(file: Path) -> str:
    """A shard's name without its number."""
    match = _COUNTED.match(file.name) or _NUMBERED.match(_stem(file))
    return match["name"] if match else _stem(file)


def _check_complete(shards: list[Path]) -> None:
    where = f"The shards {listing(file.name for file in shards)} in {shards[0].parent}"
    counted = [match for file in shards if (match := _COUNTED.match(file.name))]
    if counted:
        totals, numbers = {int(match["total"]) for match in counted}, {int(match["number"]) for match in counted}
        if len(totals) > 1 or len(numbers) < len(shards) or len(shards) > max(totals):
            raise InputError(f"{where} come from different exports. Delete the stale ones.")
        expected = totals.pop()
    else:
        digits = [match["number"] for file in shards if (match := _NUMBERED.match(_stem(file)))]
        if not any(number.startswith("0") for number in digits):  # a year or a site, perhaps, and no count
            return
        expected = max(map(int, digits)) - min(map(int, digits)) + 1
    if len(shards) < expected:
        raise InputError(
            f"{where} are only {len(shards):,} of {expected:,}. Download the missing ones. To use a part on purpose, "
            "give one file as the dataset, or rename the shards 1, 2, 3 and so on."
        )
