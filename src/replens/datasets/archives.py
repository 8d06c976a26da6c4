"""Downloading a dataset's files and unpacking them, so that its folder appears whole or not at all."""

import gzip
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import IO

from replens.core.downloads import download
from replens.core.errors import InputError, ReplensError
from replens.core.files import PARTIAL
from replens.core.progress import say

MAX_EXPANSION = 100
MAX_MEMBERS = 2_000_000
_ALLOWANCE = 1 << 26
_ARCHIVES = ".zip", ".tar", ".tar.gz", ".tgz"


def fetch(files: Mapping[str, str | None], folder: Path) -> None:
    """Fill `folder` from addresses and their checksums. Finished downloads are kept until all are unpacked."""
    downloads = folder.with_name(f"{folder.name}-downloads")
    paths = [download(url, downloads / url.rpartition("/")[2], checksum) for url, checksum in files.items()]
    with tempfile.TemporaryDirectory(PARTIAL, ".", downloads.parent) as scratch:
        staged = Path(scratch, folder.name)
        staged.mkdir()
        try:
            for path in paths:
                if path.name.endswith(_ARCHIVES):
                    say(f"Unpacking {path.name}")
                    unpack(path, staged)
                else:
                    shutil.copy(path, staged)
            staged.replace(folder)
        except OSError as error:
            if not any(folder.glob("*")):  # otherwise another process finished first
                raise ReplensError(f"Could not unpack {downloads} into {folder}: {error}.") from error
    shutil.rmtree(downloads, ignore_errors=True)


def unpack(archive: Path, folder: Path) -> None:
    """Write an archive's regular files under `folder`. Links and devices are never made."""
    with _refusing_damage(archive):
        if archive.suffix == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                items = [item for item in zipped.infolist() if not item.is_dir()]
                _check_size(archive, len(items), sum(item.file_size for item in items))
                for item in items:
                    _write(zipped.open(item), _target(archive, folder, item.filename))
        else:
            for member, tar in members(archive):
                target = _target(archive, folder, member.name)
                if member.isfile() and (content := tar.extractfile(member)):
                    _write(content, target)


def members(archive: Path) -> Iterator[tuple[tarfile.TarInfo, tarfile.TarFile]]:
    """A tar file's members, each with the open file. One that is cut short or past the limits is refused."""
    with _refusing_damage(archive), tarfile.open(archive) as tar:
        total = end = 0
        for count, member in enumerate(tar, 1):
            total += member.size
            _check_size(archive, count, total)
            yield member, tar
            end = member.offset_data + member.size + -member.size % tarfile.BLOCKSIZE
        tar.fileobj.seek(end)
        padding = tar.fileobj.read(1 << 24)  # past it lies gzip's own checksum
        if not padding.startswith(bytes(tarfile.BLOCKSIZE)):  # tarfile takes a cut or broken header for the end
            raise EOFError("it ends too soon")


def _check_size(archive: Path, count: int, total: int) -> None:
    if count > MAX_MEMBERS or (total > _ALLOWANCE and total > _ALLOWANCE + MAX_EXPANSION * archive.stat().st_size):
        raise InputError(
            f"{archive} expands to more than {MAX_EXPANSION} times its size or {MAX_MEMBERS:,} files, which is the "
            "limit. If you trust it, unpack it yourself and give the folder's path."
        )


def _target(archive: Path, folder: Path, name: str) -> Path:
    member = PureWindowsPath(name)  # reads both kinds of slash, and drive letters
    if member.anchor or ".." in member.parts:
        raise InputError(f"{archive} tries to write outside its folder, to {name!r}. Do not use it.")
    return folder.joinpath(*member.parts)


def _write(content: IO[bytes], target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with content, target.open("wb") as file:
        shutil.copyfileobj(content, file)


@contextmanager
def _refusing_damage(archive: Path) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{archive} is damaged ({error}). Delete it and download it again.") from error
