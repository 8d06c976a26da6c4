"""Merging a LoRA adapter into its base, by peft."""

import re
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from replens.core.errors import InputError, listing
from replens.core.hashing import digest
from replens.core.section import Record
from replens.models.backbone import Backbone
from replens.models.checkpoints.reading import State, read_checkpoint
from replens.models.repository import ADAPTER_CONFIG, ADAPTER_WEIGHTS, Repository

_PEFT_PREFIX = "base_model.model."
_HEADS = re.compile(r"(\w*classifier|heads?|fc|score|pooler|decoder|lm_head|text_\w+|\w+_projection)\.")


def merged(base: Backbone, adapter: Repository) -> Backbone:
    """`base` with the adapter's changes in its weights: all of them that touch the backbone, or an error."""
    try:
        import peft
    except ImportError as error:
        raise InputError(
            f'{adapter.location} holds a LoRA adapter, which needs peft. In a clone of replens: pip install ".[hf]"'
        ) from error
    path, settings = adapter.file(*ADAPTER_WEIGHTS), adapter.file(ADAPTER_CONFIG)
    if path is None or settings is None:
        raise InputError(f"The LoRA adapter {adapter.location} lacks its {ADAPTER_WEIGHTS[0]}.")
    tensors = {key.removeprefix(_PEFT_PREFIX): tensor for key, tensor in read_checkpoint(path).tensors.items()}
    names = _backbone_names(list(tensors), base.module)
    state = {new: tensors[old] for old, new in names.items() if ".lora_" in new}
    # Biases, and layers that were trained whole, simply replace the base's.
    whole = {new.replace(".base_layer.", "."): tensors[old] for old, new in names.items() if new not in state}
    try:
        with warnings.catch_warnings(action="ignore"):  # They tell of tensors that did not load, checked below.
            base.module.load_state_dict(whole, strict=False)
            config = peft.PeftConfig.from_pretrained(str(settings.parent))
            _retarget(vars(config), names)
            model = peft.get_peft_model(base.module, config)
            peft.set_peft_model_state_dict(model, {_PEFT_PREFIX + key: tensor for key, tensor in state.items()})
            faults = _faults(state | whole, model.get_base_model().state_dict())
            module = model.merge_and_unload()
    except Exception as error:
        raise InputError(f"Cannot apply the LoRA adapter {adapter.location} to {base.architecture}: {error}") from error
    if faults:
        raise InputError(f"The LoRA adapter {adapter.location} does not fit {base.architecture}: {faults}.")
    return replace(base, module=module, mapping=f"{base.mapping} A LoRA adapter is merged into its weights.".strip())


def _backbone_names(keys: list[str], module: nn.Module) -> dict[str, str]:
    """The name in the backbone of each tensor but the heads'. The adapter may name a model that wrapped it."""
    layers = {name for name, part in module.named_modules() if next(part.parameters(), None) is not None}
    names = {key: key for key in keys}
    while True:
        names = {old: new for old, new in names.items() if not _HEADS.match(new) or _layer(new) in layers}
        tops = {new.split(".")[0] for new in names.values()}
        if len(tops) != 1 or tops <= layers | {"encoder", ""}:
            break
        names = {old: new.partition(".")[2] for old, new in names.items()}
    if type(module).__module__.startswith("transformers."):
        return {old: new if _layer(new) in layers else _modernised(new, module) for old, new in names.items()}
    return names


def _modernised(key: str, module: Any) -> str:
    """transformers 5 renamed the layers that most published adapters name."""
    with suppress(ImportError):
        from transformers.conversion_mapping import get_model_conversion_mapping

        for conversion in get_model_conversion_mapping(module):
            key = conversion.rename_source_key(key)[0]
    return key


def _layer(key: str) -> str:
    return re.split(r"\.lora_|\.base_layer\.|\.\w+$", key)[0]


def _retarget(settings: Record, names: dict[str, str]) -> None:
    """Aim the adapter's settings at the bare backbone, and at just the layers for which it has tensors."""
    layers = {_layer(old): _layer(new) for old, new in names.items() if ".lora_" in old}
    settings.update(task_type=None, layers_to_transform=None, layers_pattern=None, exclude_modules=None)
    settings["target_modules"] = set(layers.values()) or settings["target_modules"]
    settings.update(modules_to_save=None, bias="none")
    for name in ("rank_pattern", "alpha_pattern"):
        exact: dict[str, object] = {}
        for pattern, value in (settings.get(name) or {}).items():
            exact = {new: value for old, new in layers.items() if re.fullmatch(rf"(.*\.)?({pattern})", old)} | exact
        settings[name] = exact


def _faults(given: State, held: State) -> str:
    """peft loads leniently and may rename, so tensors are recognised by their values."""

    def mark(tensor: Tensor) -> int:
        return digest(tensor.float().contiguous().numpy().data)

    given_marks, held_marks = ({mark(tensor) for tensor in state.values()} for state in (given, held))
    if unplaced := [key for key, tensor in given.items() if mark(tensor) not in held_marks]:
        return f"there is no place for {listing(unplaced)}"
    if unfilled := [key for key, tensor in held.items() if ".lora_" in key and mark(tensor) not in given_marks]:
        return f"it lacks {listing(unfilled)}"
    return ""
