"""Choosing about five layers that sample a network from shallow to deep."""

from collections import Counter, defaultdict

from replens.models.card import STAGE_COUNT, spread

_RESNETS = (
    ("act1", "layer1", "layer2", "layer3", "layer4"),
    ("relu", "layer1", "layer2", "layer3", "layer4"),
    ("embedder.embedder", "encoder.stages.0", "encoder.stages.1", "encoder.stages.2", "encoder.stages.3"),
)


def resnet_stages(layers: list[str]) -> list[str]:
    """The stem after its ReLU and the four residual stages, as timm, torchvision or transformers name them."""
    for names in _RESNETS:
        for prefix in (layer.removesuffix(names[-1]) for layer in layers if layer.endswith(names[-1])):
            if set(stages := [prefix + name for name in names]) <= set(layers):
                return stages
    return []


def default_stages(positions: dict[str, int]) -> list[str]:
    """`positions` holds, in running order, how many places in the image each layer describes.

    A pyramid gives the end of each resolution. A stack of equal blocks gives evenly spaced ones.
    """
    spatial = [layer for layer, count in positions.items() if count > 1] or list(positions)
    if not spatial:
        return []
    siblings = defaultdict(list)
    for layer in spatial:
        siblings[_parent(layer)].append(layer)
    ends: dict[int, str] = {}
    for layer in spatial:
        if layer.count(".") <= ends.get(positions[layer], layer).count("."):
            ends[positions[layer]] = layer
    # The trunk is the family whose members hold the most layers, leaving out the largest, so that wrappers lose.
    sizes = _sizes(spatial)
    trunk = max(siblings.values(), key=lambda family: sum(sorted(sizes[member] for member in family)[:-1]))
    chosen = set(trunk)
    if len({positions[layer] for layer in trunk}) > 1:
        outer = [layer for layer in ends.values() if layer.count(".") <= trunk[0].count(".")]
        by_resolution = {positions[layer]: layer for layer in (*outer, *trunk)}
        chosen = set(by_resolution.values())
        spare = [layer for layer in (*outer, *trunk) if layer not in chosen and not trunk[-1].startswith(f"{layer}.")]
        chosen |= set(spare[: max(0, STAGE_COUNT - len(chosen))])
    ordered = [layer for layer in spatial if layer in chosen]
    return list(dict.fromkeys(ordered[i] for i in spread(len(ordered))))


def _parent(layer: str) -> str:
    return layer.rpartition(".")[0]


def _sizes(layers: list[str]) -> Counter[str]:
    """How many layers each one holds, itself included."""
    sizes: Counter[str] = Counter()
    for layer in layers:
        while layer:
            sizes[layer] += 1
            layer = _parent(layer)
    return sizes
