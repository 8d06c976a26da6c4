"""All that is known about a model without loading it, and the names of its taps."""

from dataclasses import dataclass, field

from replens.core.errors import InputError, unknown_name
from replens.core.section import Record

CLUSTERS = "clusters"
POOLINGS = ("mean", "cls", "cls+mean", "window", "none")
PRECISIONS = ("float32", "tf32", "bfloat16", "float16")
STAGE_COUNT = 5
_VISSL_STAGES = ("conv1", "res2", "res3", "res4", "res5")


@dataclass(frozen=True)
class Card:
    fingerprint: str
    """Of the architecture, the weights and the preprocessing: equal fingerprints give equal features."""
    weights_hash: str
    architecture: str
    width: int
    """Of the default features."""
    parameters: int = 0
    image_size: int = 0
    preprocessing: Record = field(default_factory=dict)
    mapping: str = ""
    """Where the weights were found and what was assumed, in words."""
    layers: list[str] = field(default_factory=list)
    stages: list[str] = field(default_factory=list)
    cluster_heads: list[int] = field(default_factory=list)
    zoo: str = ""
    layouts: dict[str, str] = field(default_factory=dict)
    """Each layer's output: `vector`, `map`, `map-last` (channels last), `patches`, or patches that follow other
    tokens: `class+patches` or `registers+patches`."""
    prefix_tokens: int = 0
    resnet: bool = False
    operations: int = 0
    """Floating-point operations for one image, two for each multiply-add; 0 if unknown."""
    layer: str = ""
    """Where the default features are read, in words."""
    pooling: str = ""
    """How they become one vector, in words."""
    preprocessing_source: str = ""
    """Where the preprocessing comes from, in words. It starts with "a guess" where it is one."""
    licence: str = ""
    """Of the weights, where their publisher states one."""

    def stage_taps(self) -> list[str]:
        """A tap on each stage, from shallow to deep. Without stages, the default features alone."""
        numbers = {layer: alias for alias, layer in self._stage_aliases().items()}
        return [numbers[layer] for layer in self.stages] or [""]

    def resolve(self, tap: str) -> str:
        """The one spelling of a tap: ``, `clusters` or `LAYER:POOL`."""
        if tap == "":
            return tap
        if tap == CLUSTERS and (self.cluster_heads or tap not in self.layouts):
            if not self.cluster_heads:
                raise InputError(
                    f"This {self.architecture} has no clustering head. Only SwAV and DeepCluster-v2 checkpoints "
                    "that include their projection head and prototypes have one."
                )
            return tap
        if not self.layers:
            raise InputError(f"The layer {tap!r} was asked for, but this model ({self.architecture}) has none to tap.")
        layer, pool = tap.rsplit(":", 1) if ":" in tap else (tap, "")
        names = self._aliases() | {name: name for name in self.layers}
        if layer not in names:
            raise unknown_name(f"layer of {self.architecture}", layer, names)
        layer = names[layer]
        has_class_token = self.layouts[layer] == "class+patches"
        pool = pool or ("cls" if has_class_token else "mean")
        if pool not in POOLINGS:
            raise unknown_name("pooling", pool, POOLINGS)
        if pool.startswith("cls") and not has_class_token:
            raise InputError(f"The layer {layer!r} of {self.architecture} has no class token. Use '{layer}:mean'.")
        return f"{layer}:{pool}"

    def _aliases(self) -> dict[str, str]:
        aliases = self._stage_aliases()
        if "layernorm" in self.layers:  # transformers' name for the last norm.
            aliases["norm"] = "layernorm"
        return aliases | dict(zip(_VISSL_STAGES, self.stages, strict=True)) if self.resnet else aliases

    def _stage_aliases(self) -> dict[str, str]:
        """`stage5` is always the last stage, so in a short network several numbers share one."""
        if not self.stages:
            return {}
        return {f"stage{number}": self.stages[i] for number, i in enumerate(spread(len(self.stages)), 1)}


def spread(count: int) -> list[int]:
    """Five evenly spaced positions among `count`, ending on the last. They repeat when there are too few."""
    return [-(-count * stage // STAGE_COUNT) - 1 for stage in range(1, STAGE_COUNT + 1)]
