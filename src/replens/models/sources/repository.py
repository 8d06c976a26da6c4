"""A folder or hub repository that timm, transformers, open_clip or peft wrote."""

from dataclasses import replace
from pathlib import Path

from replens.core import registry
from replens.core.errors import InputError
from replens.models.backbone import Backbone
from replens.models.repository import ADAPTER_CONFIG, CONFIG, PROCESSOR_CONFIG, Repository
from replens.models.request import Request
from replens.models.sources import checkpoint, lora, transformers
from replens.models.spec import load_model


@registry.models.register("hf")
def from_repository(request: Request) -> Backbone:
    """A transformers or timm model or a LoRA adapter, from the hub or a folder: hf:facebook/dinov2-small."""
    repository = Repository(request.target)
    if repository.local and not Path(request.target).is_dir():
        raise InputError(f"There is no folder {request.target}.")
    library = repository.library()
    if library is None:
        raise InputError(
            f"{request.target} has no {CONFIG} of timm or transformers. To use a checkpoint, name its file."
        )
    if library == "peft":
        return lora.merged(_base(repository, request), repository)
    if request.architecture:
        raise InputError(f"{request.target} records its architecture. Leave out @{request.architecture}.")
    backbone = _whole(repository, request)
    return replace(backbone, licence=backbone.licence or repository.licence())


def _whole(repository: Repository, request: Request) -> Backbone:
    path = repository.weights()  # First, so that the configuration is of the same revision.
    if repository.base_library() == "transformers":
        return transformers.pretrained(repository, request)
    if path is None:
        raise InputError(f"{repository.location} holds no model.safetensors. Name the file of weights itself.")
    return checkpoint.from_file(replace(request, target=str(path)))


def _base(adapter: Repository, request: Request) -> Backbone:
    """The model that an adapter was trained on: beside it, named after `@`, or named in its settings."""
    if adapter.local and adapter.weights():
        return _whole(adapter, request)
    name = request.architecture or adapter.settings(ADAPTER_CONFIG).get("base_model_name_or_path")
    if not name:
        raise InputError(
            f"The LoRA adapter {adapter.location} does not name its base model. For a timm model, write "
            f"{adapter.location}@NAME. Otherwise set base_model_name_or_path in its {ADAPTER_CONFIG}."
        )
    base = Path(adapter.location) if adapter.local else None
    try:
        found = load_model(name, base=base).request
    except InputError:  # It is no name of ours and no path from the adapter.
        found = load_model(f"hf:{name}").request
    found = replace(found, image_size=request.image_size, preprocess=request.preprocess)
    if found.scheme == "hf" and Repository(found.target).library() == "peft":
        raise InputError(
            f"The base of the LoRA adapter {adapter.location}, {name}, is itself an adapter. Merge it first."
        )
    if found.scheme == "hf" and adapter.file(PROCESSOR_CONFIG) and Repository(found.target).library() == "transformers":
        return transformers.pretrained(Repository(found.target), found, processor=adapter)
    return registry.models[found.scheme](found)
