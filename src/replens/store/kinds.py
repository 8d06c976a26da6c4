"""The kinds of entry, and the code and libraries that each one's values depend on."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from replens.core.hashing import code_fingerprint, fingerprint


@dataclass(frozen=True)
class Kind:
    holds: str
    code: tuple[str, ...] = ()
    """Folders and files of replens."""
    libraries: tuple[str, ...] = ()


_DECODERS = ("numpy", "pillow", "opencv-python-headless", "opencv-python", "tifffile", "imagecodecs", "pydicom")
_NETWORKS = ("torch", "torchvision", "timm")
"""A transformers model is known by its output on fixed pictures, so installing that library discards no features."""
_SOLVERS = ("scipy", "scikit-learn", "pandas")
_FEATURES = ("datasets", "views", "models", "extraction", "core/cropping.py", "compute/small_maps.py")
_PIXELS = ("datasets", "extraction/surveying.py", "measures/copies.py", "measures/thumbnails.py")
_ANALYSES = ("compute", "measures", "probes", "stats", "evaluation", "analyses")

KINDS = {
    "features": Kind("one vector for each model, layer, image and view", _FEATURES, _DECODERS + _NETWORKS),
    "results": Kind("fitted probes, predictions and measures", _ANALYSES, ("numpy", "torch", *_SOLVERS)),
    "heads": Kind("the SGD probe's weights", (*_FEATURES, "probes/sgd.py"), _DECODERS + _NETWORKS),
    "files": Kind("content keys of files", ("store/digests.py", "datasets")),
    "pixels": Kind("content keys and thumbnails of decoded images", _PIXELS, _DECODERS),
    "models": Kind("what each model is", ("models",), ("pillow", "transformers", "peft", *_NETWORKS)),
    "speeds": Kind("how fast each model ran"),
    "receipts": Kind("which files of predictions are unedited"),
}
DOWNLOADS = {"datasets": "downloaded datasets", "checkpoints": "downloaded checkpoints"}


@cache
def version_of(kind: str) -> str:
    """A key that changes with any of the code and libraries that make this kind of entry, and with no others."""
    libraries = [_installed(name) for name in KINDS[kind].libraries]
    return fingerprint([code_fingerprint(part) for part in KINDS[kind].code], libraries)


@cache
def _installed(library: str) -> str | None:
    with suppress(PackageNotFoundError):
        return version(library)
    return None
