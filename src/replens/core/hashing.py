"""Content keys: of settings and of bytes."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import xxhash


def fingerprint(*parts: object) -> str:
    """A key for JSON-like values, which may hold paths and numeric arrays."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True, default=_plain).encode())


@cache
def code_fingerprint(part: str = "") -> str:
    """A key for this copy of replens, or for one of its folders or files."""
    root = Path(__file__).parents[1] / part
    files = sorted(path for path in [root, *root.rglob("[!.]*")] if path.parent.name != "__pycache__")
    return fingerprint([digest(path.read_bytes()) for path in files if path.is_file()])


def digest(data: bytes | memoryview) -> int:
    """The 64-bit content key of some bytes. A file with these bytes has the same one."""
    return xxhash.xxh3_64_intdigest(data)


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray) and value.dtype != object:
        return [str(value.dtype), value.shape, xxhash.xxh3_128_hexdigest(value.tobytes())]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Path):
        return str(value)
    raise TypeError(f"{type(value).__name__} has no fingerprint")
