"""The one downloader, for datasets and checkpoints alike."""

import hashlib
from http import HTTPStatus
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from filelock import FileLock

from replens.core.errors import ReplensError
from replens.core.files import PARTIAL
from replens.core.progress import progress

_TIMEOUT_SECONDS = 30
_ATTEMPTS = 20


class DownloadError(ReplensError):
    """Something could not be fetched: there is no connection, or the server refused it or sent something else."""


def download(url: str, destination: Path, checksum: str | None = None) -> Path:
    """Fetch `url` to `destination` unless it is there already. The file appears whole and checked, or not at all.

    A broken transfer goes on where it stopped, at once or in a later call. `checksum` is `algorithm:hex`, such as
    `md5:97ece...`; the start of the digest is enough where only that is published.
    """
    if destination.exists():
        return destination
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial, version, lock = (
        destination.with_name(f".{destination.name}{part}{PARTIAL}") for part in ("", ".version", ".lock")
    )
    by_hand = f"Try again, or download it yourself and save it as {destination}."
    try:
        with FileLock(lock):
            if destination.exists():  # Another process fetched it meanwhile.
                return destination
            _fetch(url, partial, version)
            version.unlink(missing_ok=True)
            if fault := _fault(partial, checksum):
                partial.unlink()
                raise DownloadError(f"{url} {fault}. {by_hand}")
            partial.replace(destination)
    except IncompleteRead as error:
        raise DownloadError(f"The download of {url} ended {error.expected or 1:,} bytes early. {by_hand}") from error
    except (OSError, HTTPException) as error:
        raise DownloadError(f"Could not download {url}: {error}. {by_hand}") from error
    finally:
        if not partial.exists():
            lock.unlink(missing_ok=True)
    return destination


def is_web_page(path: Path) -> bool:
    """Whether the file is HTML, as a server sends in place of a file that needs a login or has moved."""
    with path.open("rb") as file:
        start = file.read(1024).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    return start.startswith(b"<") and any(tag in start for tag in (b"<!doctype html", b"<html", b"<head", b"<body"))


def _fetch(url: str, partial: Path, version: Path) -> None:
    """Complete `partial`, trying again for as long as each attempt gets further."""
    for attempt in range(1, _ATTEMPTS + 1):
        before = _size(partial)
        try:
            _transfer(url, partial, version)
            return
        except HTTPError as error:
            if error.code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE or not before:
                raise
            partial.unlink()
        except (OSError, HTTPException):
            if _size(partial) <= before or attempt == _ATTEMPTS:
                raise


def _transfer(url: str, partial: Path, version: Path) -> None:
    """Ask for the rest of the file. `version` records which file that is, so that two are never joined."""
    known = version.read_text(encoding="utf-8") if version.exists() else ""
    done = _size(partial) if known else 0
    headers = {"User-Agent": "replens"} | ({"Range": f"bytes={done}-"} if done else {})
    with urlopen(Request(url, headers=headers), timeout=_TIMEOUT_SECONDS) as response:
        resumed = getattr(response, "status", None) == HTTPStatus.PARTIAL_CONTENT
        done = done if resumed else 0
        total = done + int(response.headers["Content-Length"] or 0)
        current = f"{url} {total} {response.headers['ETag'] or response.headers['Last-Modified']}"
        if done and current != known:
            version.unlink()
            return _transfer(url, partial, version)
        with (
            partial.open("ab" if done else "wb") as file,
            progress(f"Downloading {url.rpartition('/')[2].partition('?')[0]} (bytes)", total) as advance,
        ):
            version.write_text(current, encoding="utf-8")
            advance(done)
            while chunk := response.read1(1 << 20):
                file.write(chunk)
                advance(len(chunk))
    if _size(partial) < total:
        raise IncompleteRead(b"", total - _size(partial))
    return None


def _fault(path: Path, checksum: str | None) -> str:
    if is_web_page(path):
        return "gave a web page (HTML) in place of the file, perhaps to ask for a login"
    if not checksum:
        return ""
    algorithm, _, expected = checksum.partition(":")
    with path.open("rb") as file:
        found = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()
    return "" if found.startswith(expected) else f"has {algorithm} {found}, but {expected} was expected"


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
