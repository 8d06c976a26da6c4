"""The `name=THING` form, in which a user says what results should call a model or a dataset."""

import os
from pathlib import Path


def split_name(text: str, base: Path | None = None) -> tuple[str | None, str]:
    """The name before `=`, or None, and the rest. A path that holds `=`, like `epoch=4.ckpt`, stays whole.

    `base` is the folder that relative paths start from.
    """
    name, equals, rest = text.partition("=")
    if not equals or not name or "/" in name or os.sep in name or existing_path(text, base):
        return None, text
    return name, rest


def existing_path(text: str, base: Path | None = None) -> Path | None:
    """The absolute path that `text` names, if there is a file or folder there."""
    path = os.path.abspath(os.path.join(base or "", os.path.expanduser(text)))  # noqa: PTH100, PTH111, PTH118
    return Path(path) if text and os.path.exists(path) else None  # noqa: PTH110 (pathlib raises on odd names)
