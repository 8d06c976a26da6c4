"""Reading the tensors of a checkpoint without running any code from it."""

import json
import pickle
import warnings
import zipfile
from collections import OrderedDict
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from replens.core.downloads import is_web_page
from replens.core.errors import InputError
from replens.models.repository import SHARD_ADVICE
from replens.models.request import NUMBERED_SHARD

State = dict[str, Tensor]
Values = dict[str, object]

_TENSOR_BUILDERS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3")
_NUMPY_NUMBERS = ("f2", "f4", "f8", "i4", "i8")
_MODULE_FIELDS = ("_parameters", "_buffers", "_modules")


@dataclass
class Checkpoint:
    """Everything is named by its dotted path through the nested dictionaries of the file."""

    tensors: State = field(default_factory=dict)
    values: Values = field(default_factory=dict)
    """Texts, numbers and lists of numbers."""


def read_checkpoint(path: Path) -> Checkpoint:
    """The contents of a file. One of the numbered files of a large model, or their index, stands for them all."""
    found = Checkpoint()
    try:
        for part in _parts(path):
            refuse_stand_ins(part)
            _collect(_load(part), "", found, set())
        if any("flat_param" in key or "_flat_groups" in key for key in found.tensors):
            raise _Sharded
    except InputError:
        raise
    except _Sharded:
        raise InputError(f"Cannot load {path}. {SHARD_ADVICE}") from None
    except Exception as error:  # Damaged pickles raise nearly every kind.
        raise InputError(
            f"Cannot read {path} as a PyTorch or safetensors checkpoint ({type(error).__name__}: {error}). "
            "If it was downloaded or copied, check that it arrived whole."
        ) from error
    if not found.tensors:
        raise InputError(f"{path} holds no tensors. Expected a checkpoint written by torch.save or safetensors.")
    return found


def refuse_stand_ins(path: Path) -> None:
    """Raise for the two small files that often lie where weights should."""
    with path.open("rb") as file:
        pointer = file.read(64).startswith(b"version https://git-lfs")
    if pointer:
        raise InputError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull` in its repository.")
    if is_web_page(path):
        raise InputError(f"{path} is a web page (HTML), not the weights. Delete it and download the file itself.")


def flatten(content: object) -> Checkpoint:
    found = Checkpoint()
    _collect(content, "", found, set())
    return found


def _parts(path: Path) -> list[Path]:
    if path.name.endswith(".index.json"):
        names = json.loads(path.read_bytes())["weight_map"].values()
        return [path.with_name(name) for name in sorted(set(names))]
    if NUMBERED_SHARD.search(path.name):
        count = path.stem.rpartition("-")[2]
        numbers = [str(number).zfill(len(count)) for number in range(1, int(count) + 1)]
        return [path.with_name(NUMBERED_SHARD.sub(f"-{number}-of-{count}", path.name)) for number in numbers]
    return [path]


def _load(path: Path) -> object:
    if path.suffix == ".distcp":
        raise _Sharded
    if path.suffix == ".safetensors":
        return load_file(path)
    with path.open("rb") as file:
        zipped = file.read(4) == b"PK\x03\x04"
    if zipped:
        with zipfile.ZipFile(path) as archive:
            # torch.load would hand such an archive to the TorchScript interpreter.
            if any(name.lower().endswith("constants.pkl") for name in archive.namelist()):
                raise InputError(
                    f"{path} is a TorchScript program, as OpenAI's CLIP files are, and code from a file is never run. "
                    "If you trust it, keep its weights: torch.save(torch.jit.load(FILE).state_dict(), NEW_FILE)."
                )
    restricted = SimpleNamespace(
        __name__="pickle", Unpickler=_Unpickler, load=lambda f, **kw: _Unpickler(f, **kw).load()
    )
    with warnings.catch_warnings(action="ignore"):
        return torch.load(path, "cpu", restricted, weights_only=False, mmap=zipped, encoding="latin1")


class _Sharded(Exception):
    """The file holds only one process's slice of each tensor."""


class _Inert:
    """Stands in for any class or function that a pickle names. It keeps what it is given and does nothing."""

    def __new__(cls, *args: object, **kwargs: object) -> "_Inert":
        self = super().__new__(cls)
        self.held, self.arguments = {}, args
        return self

    held: dict[object, object]
    arguments: tuple[object, ...]

    def __call__(self, *args: object, **kwargs: object) -> "_Inert":
        return _Inert()

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            self.held.update(state)

    def __setitem__(self, key: object, value: object) -> None:
        self.held[key] = value

    def append(self, item: object) -> None:
        self.held[len(self.held)] = item

    add = append


class _Array(list[float]):
    """Stands in for a NumPy array, whose state is a version, a shape, a type, an order and bytes."""

    def __setstate__(self, state: tuple[object, ...]) -> None:
        self.extend(_numpy_numbers(state[2], state[4]))


def _numpy_numbers(dtype: object, data: object) -> list[float]:
    """The few numbers, such as a mean of pixels, that NumPy pickled. No code of NumPy's sees the pickle."""
    code = dtype.arguments[0] if isinstance(dtype, _Inert) and dtype.arguments else None
    if code not in _NUMPY_NUMBERS or not isinstance(data, bytes) or len(data) > 24:
        return []
    return np.frombuffer(data, str(code)).tolist()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        """Only what builds tensors is real. Functions and classes are made afresh, as a pickle can alter them."""
        if name in ("ShardedTensor", "DTensor"):
            raise _Sharded
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("_codecs", "encode"):  # How the protocol of torch.save writes bytes.
            return lambda text, *_: text.encode("latin1")
        if module.startswith("numpy") and name == "_reconstruct":
            return lambda *_: _Array()
        if module.startswith("numpy") and name == "scalar":
            return lambda dtype, data=None: next(iter(_numpy_numbers(dtype, data)), None)
        if module == "torch._utils" and name in _TENSOR_BUILDERS:
            return lambda *args: getattr(torch._utils, name)(*args)
        if module == "torch._utils" and name.startswith("_rebuild_parameter"):
            return lambda data, *_: data
        if module == "torch._tensor" and name.startswith("_rebuild_from_type"):
            return lambda build, _kind, args, _state: build(*args)
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        if module.startswith("torch") and name.endswith("Storage"):
            dtype = torch.uint8 if name == "UntypedStorage" else torch.serialization.StorageType(name).dtype
            return SimpleNamespace(dtype=dtype, _dtype=dtype)
        return type("Inert", (_Inert,), {})


def _collect(value: object, path: str, found: Checkpoint, seen: set[int]) -> None:
    if isinstance(value, Tensor):
        found.tensors[path] = value.detach()
    elif isinstance(value, str | int | float):
        found.values[path] = value
    elif isinstance(value, list | tuple) and all(isinstance(item, int | float) for item in value):
        found.values[path] = list(value)
    elif isinstance(value, _Inert | dict | list | tuple) and id(value) not in seen:
        seen.add(id(value))
        value = value.held if isinstance(value, _Inert) else value
        for key, item in dict.items(value) if isinstance(value, dict) else enumerate(value):
            # A whole pickled module then reads like its state dict.
            inner = path if key in _MODULE_FIELDS else f"{path}.{key}" if path else str(key)
            _collect(item, inner, found, seen)
