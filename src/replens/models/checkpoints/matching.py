"""Which tensors of a file are the backbone, and loading all of them or none."""

import re
from collections import Counter
from pathlib import Path

import torch
from torch import nn

from replens.core.errors import InputError, listing, unknown_name
from replens.models.building import CLASSIFIERS
from replens.models.checkpoints import dialects
from replens.models.checkpoints.reading import State

_CONVENTIONS = (
    ("teacher", "student", "DINO evaluates the teacher"),
    (r"(^|\.)backbone\.", "student_backbone", "lightly's DINO keeps the teacher there"),
    ("encoder_q|backbone", "encoder_k", "MoCo evaluates the query encoder"),
    ("online|backbone", "target_(net|backbone)", "BYOL evaluates the online network"),
    ("online_encoder", "target_encoder", "BYOL evaluates the online network"),
    ("encoder|backbone", "momentum", "the momentum copy is only a training target"),
)
"""The part that is used, the part that it is preferred to, and why."""
_BACKBONE_TENSOR = re.compile(r"(?!mask_token|decoder)[^.]*(token|pos_embed|register)[^.]*")


def subtree(tensors: State, prefix: str) -> State:
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}


def covering(tensors: State, module: nn.Module) -> dict[str, State]:
    """By prefix, each part of the file that has a good share of the module's tensor names, or has once converted."""
    needed = _needed(module)
    sizes: Counter[str] = Counter()
    known: Counter[str] = Counter()
    for key in tensors:
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", key))):
            sizes[key[:start]] += 1
            known[key[:start]] += key[start:] in needed
    trees = {prefix: subtree(tensors, prefix) for prefix in sizes if 3 * sizes[prefix] > len(needed)}
    found = {prefix: tree for prefix, tree in trees.items() if 3 * known[prefix] > len(needed)}
    if found:
        return found
    for prefix, tree in trees.items():
        if 3 * len(needed.keys() & dialects.adapt(tree, module).keys()) > len(needed):
            found = {outer: other for outer, other in found.items() if not prefix.startswith(outer)} | {prefix: tree}
    return found


def classifier_replaced(state: State, module: nn.Module) -> bool:
    """Whether the file lacks the hidden layers of the module's classifier."""
    hidden = {key: shape for key, shape in _needed(module).items() if key.startswith("classifier.")}
    return any(key not in state or state[key].shape != shape for key, shape in hidden.items())


def choose(trees: dict[str, State], wanted: str | None, path: Path, module: nn.Module | None = None) -> tuple[str, str]:
    """The prefix to use, and the reason as a clause. Nothing but the user or a published convention breaks a tie."""
    options = _asked_for(list(trees), wanted, path) if wanted else list(trees)
    if len(options) == 1:
        return options[0], ", as asked" if wanted else ""
    for prefix in options:
        others = [other for other in options if other != prefix]
        reasons = [_convention(prefix, other) for other in others]
        if any(reasons) and all(
            reason or _same(trees[prefix], trees[other]) for reason, other in zip(reasons, others, strict=True)
        ):
            reason, other = next(pair for pair in zip(reasons, others, strict=True) if pair[0])
            return prefix, f", since {reason} (add #{_short(other, options)} for the other)"
    if module is not None:
        shapes = _needed(module).items()
        options = [p for p in options if all(k in trees[p] and trees[p][k].shape == s for k, s in shapes)] or options
    if all(_same(trees[options[0]], trees[other]) for other in options[1:]):
        return options[0], ""
    choices = listing((f"{path}#{_short(prefix, list(trees))}" for prefix in options), 8)
    raise InputError(
        f"{path} holds {len(options)} different backbones, and no convention picks one. Use one of: {choices}."
    )


def load_completely(module: nn.Module, state: State, what: str) -> str:
    """Fill every tensor of `module`, leaving only heads over, or raise. Returns a sentence on what was left over."""
    needed = _needed(module)
    rebuilt = {name for name, _ in module.named_buffers()}
    extra = [key for key in state if key not in needed and key not in rebuilt]
    parts = {name.rstrip("0123456789") for name in (*vars(module), *module._modules, *module._parameters)}
    heads = _heads(module, needed)
    problems = {
        "the file lacks": [key for key in needed if key not in state],
        "the shapes differ for": [
            f"{key} ({list(state[key].shape)} in the file, {list(shape)} needed)"
            for key, shape in needed.items()
            if key in state and state[key].shape != shape
        ],
        "the architecture has no place for": [
            key
            for key in extra
            if not key.startswith(heads)
            and not key.endswith("num_batches_tracked")
            and (_BACKBONE_TENSOR.fullmatch(key) or ("." in key and key.split(".")[0].rstrip("0123456789") in parts))
        ],
        "there are NaN or infinite values in": [
            key for key in needed if key in state and not state[key].float().sum().isfinite()
        ],
    }
    if found := [f"{problem} {listing(keys)}" for problem, keys in problems.items() if keys]:
        advice = "If it is another architecture, use FILE@ARCHITECTURE."
        raise InputError(f"Cannot load {what}: {'; '.join(found)}. {advice}")
    own = module.state_dict()
    for key in needed:
        own[key].copy_(state[key])
    unused = list(dict.fromkeys(key.split(".")[0] for key in extra))
    return f"Left out: {listing(unused)}." if unused else ""


def _heads(module: nn.Module, needed: dict[str, torch.Size]) -> tuple[str, ...]:
    """The prefixes of the tensors that only a classifier uses."""
    declared = getattr(module, "pretrained_cfg", {}).get("classifier") or (*CLASSIFIERS, "aux1", "aux2", "AuxLogits")
    names = [declared] if isinstance(declared, str) else list(declared)
    used = {key.split(".")[0] for key in needed}
    names += [name for name in CLASSIFIERS if name not in used]
    return tuple(f"{name}." for name in names)


def _needed(module: nn.Module) -> dict[str, torch.Size]:
    return {key: value.shape for key, value in module.state_dict().items() if not key.endswith("num_batches_tracked")}


def _asked_for(prefixes: list[str], wanted: str, path: Path) -> list[str]:
    part = f"{wanted.strip('.')}.".lstrip(".")
    found = (
        [prefix for prefix in prefixes if prefix == part]
        or [prefix for prefix in prefixes if f".{part}" in f".{prefix}"]
        or [prefix for prefix in prefixes if wanted in prefix]
    )
    if not found:
        raise unknown_name(f"part of {path.name}", wanted, [_short(prefix, prefixes) for prefix in prefixes])
    return found


def _short(prefix: str, prefixes: list[str]) -> str:
    """The shortest text that picks this prefix."""
    others = {part for other in prefixes if other != prefix for part in other.split(".")}
    own = [part for part in prefix.split(".") if part and part not in others]
    return own[0] if own and len(prefixes) > 1 else prefix.rstrip(".") or "."


def _convention(prefix: str, other: str) -> str:
    for used, passed_over, reason in _CONVENTIONS:
        if re.search(used, prefix) and not re.search(passed_over, prefix) and re.search(passed_over, other):
            return reason
    return ""


def _same(one: State, other: State) -> bool:
    """Whether these are copies of one backbone: the names of one lie within the other's, with equal values."""
    small, large = sorted((one, other), key=len)
    return all(key in large and torch.equal(tensor, large[key]) for key, tensor in small.items())
