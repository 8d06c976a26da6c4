"""What a model source is asked for."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from replens.core.hashing import fingerprint
from replens.models.preprocessing import Preprocessing
from replens.store import file_digest


@dataclass(frozen=True)
class Request:
    scheme: str
    """The source's name in `registry.models`."""
    target: str
    """What follows `scheme:`; for a file or folder, its absolute path."""
    image_size: int | None = None
    preprocess: Any = None
    """A `Preprocessing` or a function of a PIL image, which replaces the model's own."""
    architecture: str | None = None
    weights: str | None = None
    """Which part of a checkpoint to use, such as `student`."""
    seed: int = 0
    run: dict[str, Any] = field(default_factory=dict)
    """For a snapshot, the settings of its run that rebuild the network."""
    module: Any = None

    @property
    def size(self) -> int | None:
        """The size to build the network for, if not its own."""
        return self.image_size or (self.preprocess.size if isinstance(self.preprocess, Preprocessing) else None)


def content_key(path: Path) -> str | None:
    """The key of a file, or of the files in a folder. None where there is neither."""
    if path.is_dir():
        return fingerprint({file.name: file_digest(file) for file in path.iterdir() if file.is_file()})
    return file_digest(path) if path.is_file() else None
