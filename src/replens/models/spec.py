"""From what the user typed or passed to model handles."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from replens.core import registry
from replens.core.errors import InputError, unknown_name, whole_number
from replens.core.features import Features
from replens.core.names import existing_path, split_name
from replens.core.section import Record
from replens.models import zoo
from replens.models.model import Model
from replens.models.preprocessing import Preprocessing
from replens.models.repository import CHECKPOINT_SUFFIX
from replens.models.request import Preprocess, Request
from replens.models.series import expand, snapshot_request

LARGEST_IMAGE = 4096
_REPOSITORY_SCHEMES = ("hf:", "hf-hub:", "hf_hub:", "local-dir:")
_QUALIFIER = re.compile(r"(.+)([@#])([^@#/\\]+)")


def load_models(
    spec: object,
    *,
    name: str | None = None,
    image_size: int | None = None,
    preprocess: Preprocess | Record | None = None,
    weights: str | None = None,
    seed: int = 0,
    base: Path | None = None,
) -> list[Model]:
    """Handles on the model that `spec` names, or on each checkpoint of a series. It takes what `load_model` takes."""
    changes = _checked(image_size, preprocess, weights)
    if isinstance(spec, Model):
        models = [spec]
    elif isinstance(spec, Features):
        models = [Model("features", None, Request("features", "", module=spec))]
    elif isinstance(spec, str | os.PathLike):
        models = _from_text(os.fspath(spec), changes.pop("weights", None), seed, base)
    else:
        from replens.models.sources.module import snapshot

        module = snapshot(spec)
        title = getattr(module, "pretrained_cfg", {}).get("architecture", type(module).__name__)
        models = [Model(title, None, Request("module", "", module=module))]
    return [_changed(model, name, changes) for model in models]


def load_model(spec: object, **options: Any) -> Model:
    """A handle on one model; of a series, the last checkpoint. No weights are read yet.

    Args:
        spec: A name, a path, a `Model`, a `torch.nn.Module` or `Features`.
        **options: Any of these.
            - name: What results call it, as `name=MODEL` does.
            - image_size: Replaces the model's own.
            - preprocess: Replaces the model's own: a `Preprocessing`, or a function from a PIL image to a tensor.
            - weights: Picks a part of a checkpoint, as `FILE#student` does.
            - seed: Draws the weights of `random:` models, as `random:resnet18#1` does.
            - base: The folder that relative paths start from, if not the working one.

    Returns:
        The model, whose `card` describes it.

    Example:
        >>> load_model("resnet18.tv_in1k", image_size=128).card.width
        512
    """
    return load_models(spec, **options)[-1]


def _checked(image_size: object, preprocess: object, weights: str | None) -> Record:
    if image_size is not None:
        image_size = whole_number("The image size", image_size, 1, LARGEST_IMAGE)
    if isinstance(preprocess, dict):
        for key in preprocess.keys() - Preprocessing().record().keys():
            raise unknown_name("preprocessing setting", key, Preprocessing().record())
        preprocess = replace(Preprocessing.standard(preprocess.get("size", 224)), **preprocess)
    if not (preprocess is None or callable(preprocess) or isinstance(preprocess, Preprocessing)):
        raise InputError(f"preprocess is {preprocess!r}, but must be a Preprocessing or a function of a PIL image.")
    given = {"image_size": image_size, "preprocess": preprocess, "weights": weights}
    return {key: value for key, value in given.items() if value is not None}


def _changed(model: Model, name: str | None, changes: Record) -> Model:
    changes = {key: value for key, value in changes.items() if getattr(model.request, key) != value}
    if changes:
        source = None if changes.keys() - {"image_size"} else model.source
        model = replace(model, source=source, request=replace(model.request, **changes))
    request = model.request
    qualifier = request.weights or (request.architecture if request.scheme != "hf" else None)
    if qualifier and request.scheme not in ("checkpoint", "zoo"):
        raise InputError(f"{qualifier!r} applies only to a checkpoint, and {model.name} is not one. Leave it out.")
    return model if name in (None, model.name) else replace(model, name=str(name))


def _from_text(text: str, weights: str | None, seed: int, base: Path | None) -> list[Model]:
    name, rest = (None, text) if existing_path(_qualified(text, base)[0], base) else split_name(text, base)
    target, marks = _qualified(rest, base)
    if not target.strip():
        raise InputError(f"{text!r} names no model. Give a timm name such as resnet50.tv_in1k, or a checkpoint.")
    weights = weights or marks.get("#")
    request = Request("", target, architecture=marks.get("@"), weights=weights, seed=seed)
    part = f"#{weights}" if weights else ""
    suffix = (f"@{request.architecture}" if request.architecture else "") + part

    if path := existing_path(target, base):
        name = name or re.sub(rf"{CHECKPOINT_SUFFIX}|\.npz$", "", path.name) + part
        request = replace(request, scheme="checkpoint", target=str(path), seed=0)
        if path.is_dir():
            return expand(Model(name, f"{path}{suffix}", request))
        request = replace(request, scheme="features") if path.suffix == ".npz" else snapshot_request(request.at(path))
        return [Model(name, f"{path}{suffix}", request)]

    scheme, argument = _source(target, base)
    name = name or target + part
    if scheme == "random":
        if weights and not weights.isdecimal():
            raise InputError(f"{weights!r} is not a seed. Write a whole number, as in {target}#1.")
        seed = int(weights or seed)
        request, suffix = replace(request, weights=None, seed=seed), f"#{seed}" if seed or weights else ""
    elif scheme in ("timm", "zoo", "hf", "torchvision"):
        request = replace(request, seed=0)  # One remembered card then serves every seed.
    if scheme in ("hf", "checkpoint") and (path := existing_path(argument, base)):
        name = path.name + part if name == target + part else name
        argument, target = str(path), f"{scheme}:{path}"
    elif target.startswith("local-dir:"):
        raise InputError(f"There is no folder {argument!r}.")
    return [Model(name, target + suffix, replace(request, scheme=scheme, target=argument))]


def _source(target: str, base: Path | None) -> tuple[str, str]:
    """The source of a model that is no file or folder, and what that source is asked for."""
    scheme, colon, argument = target.partition(":")
    if target.startswith(_REPOSITORY_SCHEMES):
        return "hf", argument
    if colon and len(scheme) > 1 and os.sep not in scheme:
        if scheme not in registry.models:
            raise unknown_name("model source", scheme, registry.models.names())
        return scheme, argument
    if os.sep in target or "/" in target or re.search(rf"{CHECKPOINT_SUFFIX}|\.npz$", target):
        raise _missing(target, base)
    return "zoo" if target in zoo.entries() else "timm", target


def _qualified(text: str, base: Path | None) -> tuple[str, dict[str, str]]:
    """Split off `@architecture` and `#part`, unless they belong to a file's name or a hub revision."""
    marks: dict[str, str] = {}
    while not existing_path(text, base) and not text.startswith(_REPOSITORY_SCHEMES):
        match = _QUALIFIER.fullmatch(text)
        if not match:
            break
        text, marks[match[2]] = match[1], match[3]
    return text, marks


def _missing(text: str, base: Path | None) -> InputError:
    parent = existing_path(str(Path(text).parent), base)
    if parent and parent.is_dir():
        return unknown_name(f"file or folder in {parent}", Path(text).name, sorted(p.name for p in parent.iterdir()))
    return InputError(f"There is no file or folder {text!r}. For a Hugging Face model, write hf:{text}.")
