"""Everything cached: one kind of key, one way to write, one way to prune."""

from replens.store.digests import file_digest, file_digests
from replens.store.entries import Arrays, has, keep, path, recall, remembered, rows

__all__ = ["Arrays", "file_digest", "file_digests", "has", "keep", "path", "recall", "remembered", "rows"]
