"""The lazy handle on a model."""

import copy
import json
import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from PIL import Image

from replens import store
from replens.core import registry
from replens.core.errors import InputError, ReplensError
from replens.core.features import Features
from replens.core.hashing import fingerprint
from replens.models import zoo
from replens.models.card import Card
from replens.models.preprocessing import Preprocessing
from replens.models.request import Request, content_key

if TYPE_CHECKING:
    import torch

    from replens.models.backbone import Backbone
    from replens.models.network import Network
    from replens.models.transform import Transform

_HELD_BYTES = 300 << 20
_held: dict[str, "Backbone"] = {}
"""By fingerprint, the last few backbones that were loaded for their cards and not yet opened."""
_loading = threading.RLock()


@dataclass(eq=False, repr=False)
class Model:
    """A backbone that is loaded only while it is needed. Make one with `load_model`."""

    name: str
    source: str | None
    """The text that loads it again, or None if Python objects went into it."""
    request: Request
    epoch: int | None = None
    unit: str = "epoch"
    replicate: int | None = None
    flops: float | None = None
    _kept: "dict[object, Network] | None" = field(default=None, init=False)

    @cached_property
    def stored(self) -> Features | None:
        """The features of a model that is nothing but features made elsewhere."""
        if self.request.scheme != "features":
            return None
        return self.request.module if isinstance(self.request.module, Features) else Features.load(self.request.target)

    @cached_property
    def card(self) -> Card:
        """Validates the weights the first time, and is then remembered on disk."""
        if self.stored is not None:
            content = fingerprint(np.asarray(self.stored), self.stored.ids)
            return Card(content, content, "stored features", self.stored.shape[1])
        key = self._card_key()
        if key and (known := store.recall("models", key)):
            return Card(**json.loads(known["card"].tobytes()))
        from replens.models.survey import describe

        with _loading:
            backbone = self._load()
            card = describe(backbone, self.name)
            _held[card.fingerprint] = backbone
            while len(_held) > 1 and sum(held.bytes for held in _held.values()) > _HELD_BYTES:
                del _held[next(iter(_held))]
        key_now = self._card_key()
        if key_now and key in (None, key_now):  # Otherwise the file changed while it was read.
            store.keep("models", key_now, {"card": np.frombuffer(json.dumps(asdict(card)).encode(), np.uint8)})
        return card

    def resolve(self, tap: str) -> str:
        """The one spelling of a tap, for cache keys."""
        return self.card.resolve(tap)

    def prepare(self, image: Image.Image, *, crop: bool = True) -> np.ndarray:
        """The model's own resize and crop of an RGB image. Without `crop`, the whole image is resized."""
        return self._preprocessing.prepare(image, crop)

    @property
    def input_key(self) -> str:
        """Equal for models whose `prepare` gives equal arrays."""
        if self.stored is not None:
            return self.card.fingerprint
        return self.card.preprocessing.get("input_key") or self._preprocessing.input_key

    @property
    def standard_view(self) -> int | None:
        """The crop's size, if `prepare` is ImageNet's evaluation view scaled to it."""
        size = self.card.image_size
        return size if size and self.input_key == Preprocessing.standard(size).input_key else None

    def open(
        self,
        taps: Sequence[str],
        device: "torch.device | str" = "cpu",
        precision: str = "float32",
        *,
        compile: bool = False,
        images: int | None = None,
    ) -> "Network":
        """Load the weights.

        Args:
            taps: The layers to read, such as `stage4` or `norm:cls+mean`; `""` is the default features.
            device: Where to run.
            precision: `float32`, `tf32` (float32 but on CUDA), `bfloat16` or `float16`.
            compile: Try `torch.compile`, and run without it if it fails.
            images: How many images will be run, if known. A few do not repay the rewrites that speed a network up.

        Returns:
            The function from a stack of prepared images to one tensor of features for each tap.

        Example:
            >>> (features,) = model.open([""])(np.stack([model.prepare(image)]))
        """
        from replens.models.network import Network

        self._require_network()
        resolved = [self.resolve(tap) for tap in taps]
        with _loading:
            if self._kept is None:
                return Network(self.backbone(), self.card, resolved, device, precision, compile, images)
            key = (*resolved, str(device), precision, compile)
            if key not in self._kept:
                self._kept[key] = Network(self.backbone(), self.card, resolved, device, precision, compile)
            return self._kept[key]

    def kept_open(self) -> Self:
        """A handle that keeps each network that it opens, for a program that runs it again and again."""
        model = copy.copy(self)
        model._kept = {}
        return model

    def backbone(self) -> "Backbone":
        """The loaded network that the card describes, so that features are never filed under other weights."""
        self._require_network()
        with _loading:
            if backbone := _held.pop(self.card.fingerprint, None):
                return backbone
            backbone = self._load()
        if backbone.weights_hash != self.card.weights_hash:
            if key := self._card_key():
                store.path("models", key, ".npz").unlink(missing_ok=True)
            raise ReplensError(f"The weights of {self.name} have changed since they were checked. Run this again.")
        return backbone

    @cached_property
    def _preprocessing(self) -> "Preprocessing | Transform":
        self._require_network()
        if "function" not in self.card.preprocessing:
            return Preprocessing(**self.card.preprocessing)
        with _loading:
            return (_held.get(self.card.fingerprint) or self._load()).preprocessing

    def _require_network(self) -> None:
        if self.stored is not None:
            raise InputError(f"{self.name} is stored features, so it cannot run on new or altered images.")

    def _load(self) -> "Backbone":
        import torch

        from replens.models.transform import Transform

        with torch.random.fork_rng([]), torch.inference_mode(False):
            backbone = registry.models[self.request.scheme](self.request)
        own = self.request.preprocess
        if own is None:
            return backbone
        backbone = replace(backbone, preprocessing_source="given by the user")
        if isinstance(own, Preprocessing):
            return replace(backbone, preprocessing=own.at(self.request.image_size))
        transform = Transform(own)
        if self.request.image_size not in (None, transform.size):
            raise InputError(
                f"The image size is {self.request.image_size}, but the preprocess function of {self.name} gives "
                f"{transform.size}. Change the function, or leave the image size out."
            )
        return replace(backbone, preprocessing=transform)

    def _card_key(self) -> str | None:
        """What the card is remembered by; None if only loading the model can tell what it is."""
        request = self.request
        added = [entry.name for entry in registry.models.added()]
        python_objects = request.module is not None or callable(request.preprocess)
        if python_objects or request.scheme == "saved" or request.scheme in added:
            return None
        settings: dict[str, object] = asdict(request)
        path = Path(request.target)
        if request.scheme == "zoo":
            entry = zoo.entry(request.target)
            path, settings["zoo"] = entry.path, asdict(entry)
        if path.is_absolute() or request.scheme == "zoo":
            if (content := content_key(path)) is None:
                return None
            settings["target"] = content
        return fingerprint(settings)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_kept": None if self._kept is None else {}}

    def __repr__(self) -> str:
        return f"Model({self.name!r})" if self.epoch is None else f"Model({self.name!r}, {self.unit} {self.epoch})"
