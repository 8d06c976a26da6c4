"""Moved to `files`."""

from replens.study.files import library_versions, plain

__all__ = ["library_versions", "plain"]
