"""Everything cached: one kind of key, one way to write, one way to prune."""

from replens.store.digests import file_digest, file_digests
from replens.store.downloads import download_path, downloaded
from replens.store.entries import Arrays, has, keep, path, recall, remembered, rows
from replens.store.kinds import version_of

__all__ = [
    "Arrays",
    "download_path",
    "downloaded",
    "file_digest",
    "file_digests",
    "has",
    "keep",
    "path",
    "recall",
    "remembered",
    "rows",
    "version_of",
]
