"""An exported model's folder: its description, and writing it without harm to anything of the user's."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from replens.core.errors import InputError, listing
from replens.core.files import PARTIAL, check_can_create, is_inside
from replens.core.hashing import fingerprint
from replens.core.section import Record

FORMAT_VERSION = 1
DESCRIPTION = "replens-model.json"
BACKBONE = "backbone.safetensors"
HEAD = "head.safetensors"
CARD = "README.md"
GRAPH = "model.onnx"


def read_description(folder: Path) -> Record:
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        is_newer = description["format"] > FORMAT_VERSION
    except (FileNotFoundError, NotADirectoryError):
        results = folder if (folder / "verdict.json").is_file() else "RESULTS"
        raise InputError(
            f"{folder} is not an exported model: it has no {DESCRIPTION}. "
            f"Make one with `replens export {results} --out DIR`, or results.export(DIR) in Python."
        ) from None
    except (ValueError, KeyError, TypeError):
        raise damaged(folder / DESCRIPTION) from None
    if is_newer:
        raise InputError(
            f"{folder} is in format {description['format']}, which needs a newer replens; "
            f"this one reads up to {FORMAT_VERSION}."
        )
    return description


def write_description(folder: Path, description: Record) -> None:
    """Written last, with the key of every other file and of itself, by which a later export knows them unedited."""
    files = {path.name: content_key(path) for path in sorted(folder.iterdir())}
    description = {"format": FORMAT_VERSION, **description, "files": files}
    description["key"] = fingerprint(description)
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=2, allow_nan=False), encoding="utf-8")


def damaged(path: Path) -> InputError:
    return InputError(f"{path} is missing, damaged or not the file that was exported. Copy or export the model again.")


def content_key(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_replaceable(folder: Path, names: Iterable[str]) -> set[str]:
    """Refuse a folder where one of these files is the user's. Returns the unedited files of an earlier export."""
    check_can_create(folder)
    ours = _unedited(folder)
    if theirs := [name for name in names if name not in ours and os.path.lexists(folder / name)]:
        raise InputError(
            f"{folder} holds {listing(theirs)}, which you wrote or edited and the export would replace. "
            "Choose another --out (the first argument in Python)."
        )
    return ours


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yield an empty folder whose files become those of `folder` only if the block finishes."""
    home = folder if folder.is_dir() else folder.parent
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(PARTIAL, ".replens-", home) as private:
        scratch = Path(private, "model")
        scratch.mkdir()
        yield scratch
        names = sorted((path.name for path in scratch.iterdir()), key=lambda name: name == DESCRIPTION)
        earlier = check_replaceable(folder, names)
        if not folder.exists():
            scratch.rename(folder)
            return
        for name in earlier.difference(names):
            (folder / name).unlink()
        for name in names:  # until the description follows, the old one does not match and nothing loads
            (scratch / name).replace(folder / name)


def _unedited(folder: Path) -> set[str]:
    with suppress(InputError, KeyError):
        description = read_description(folder)
        key = description.pop("key")
        present = [name for name in description["files"] if is_inside(name) and (folder / name).is_file()]
        names = {name for name in present if content_key(folder / name) == description["files"][name]}
        return names | {DESCRIPTION} if key == fingerprint(description) else names
    return set()
