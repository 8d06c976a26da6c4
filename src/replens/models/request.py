"""What a model source is asked for."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from PIL import Image

from replens.core.hashing import fingerprint
from replens.core.section import Record
from replens.models import repository
from replens.models.preprocessing import Preprocessing
from replens.models.repository import Repository, checkpoint_files
from replens.store import file_digest

Preprocess = Preprocessing | Callable[[Image.Image], object]
NUMBERED_SHARD = re.compile(r"-\d+-of-\d+(?=\.\w+$)")
_SETTINGS_FILES = (repository.CONFIG, repository.PROCESSOR_CONFIG, repository.OPEN_CLIP_CONFIG)


@dataclass(frozen=True)
class Request:
    scheme: str
    """The source's name in `registry.models`."""
    target: str
    """What follows `scheme:`; for a file or folder, its absolute path."""
    image_size: int | None = None
    preprocess: Preprocess | None = None
    """A `Preprocessing` or a function of a PIL image, which replaces the model's own."""
    architecture: str | None = None
    weights: str | None = None
    """Which part of a checkpoint to use, such as `student`."""
    seed: int = 0
    run: Record = field(default_factory=dict)
    """For a snapshot or a saved backbone, the settings that rebuild the network."""
    module: object = None
    """A `torch.nn.Module` or `Features`, passed from Python."""

    @property
    def size(self) -> int | None:
        """The size to build the network for, if not its own."""
        return self.image_size or (self.preprocess.size if isinstance(self.preprocess, Preprocessing) else None)

    def at(self, path: Path) -> Self:
        """The request for a file or folder. A file of weights that a library saved stands for its folder."""
        if path.is_dir():
            return replace(self, scheme="hf", target=str(path))
        usual = NUMBERED_SHARD.sub("", path.name) in repository.WEIGHTS + repository.ADAPTER_WEIGHTS
        library = Repository(str(path.parent)).library() if usual else None
        if library == "peft" or (library == "transformers" and not (self.architecture or self.weights)):
            return self.at(path.parent)
        return replace(self, scheme="checkpoint", target=str(path))


def content_key(path: Path) -> str | None:
    """The key of a file or folder and of all beside it that can change what loads. None if that is not known."""
    if path.is_file():
        files = [path, *(path.with_name(name) for name in _SETTINGS_FILES)]
        files += checkpoint_files(path.parent) if NUMBERED_SHARD.search(path.name) else []
    elif path.is_dir() and not (path / repository.ADAPTER_CONFIG).exists():  # An adapter's base may lie anywhere.
        files = [*checkpoint_files(path), *sorted(path.glob("*.json")), path.parent / repository.PROCESSOR_CONFIG]
    else:
        return None
    return fingerprint([(file.name, file_digest(file)) for file in files if file.is_file()])
