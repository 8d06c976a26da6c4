"""Reading the features of several layers from one forward pass."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor, nn

from replens.core.errors import InputError
from replens.models.backbone import Backbone, main_tensor, shallow_copy
from replens.models.card import CLUSTERS, Card
from replens.models.pooling import default_features, pool


class _Finished(BaseException):
    """Ends a forward pass after its last tap. No `except Exception` in a module can swallow it."""


class Tapped(nn.Module):
    """Takes over `module`, pooling each tapped layer as it finishes, before anything can change it in place.

    With `stop`, the pass ends after the last tap.
    """

    def __init__(
        self, module: nn.Module, backbone: Backbone, card: Card, taps: Sequence[str], stop: bool = True
    ) -> None:
        super().__init__()
        self.module = module
        self.clusters = backbone.clusters and shallow_copy(backbone.clusters)
        self._run, self._card, self._taps = backbone.run, card, list(taps)
        self._local = threading.local()
        for tap in set(taps) - {"", CLUSTERS}:
            layer = tap.rpartition(":")[0]
            last = len(set(taps)) if stop else 0
            module.get_submodule(layer).register_forward_hook(partial(_keep, self._local, card, tap, last))

    def forward(self, images: Tensor) -> list[Tensor]:
        found: dict[str, Tensor] = {}
        self._local.found = found
        with suppress(_Finished):
            output = main_tensor(self._run(self.module, images))
            assert output is not None
            output = output[None] if output.ndim == 1 else output
            found[""] = default_features(output, self._card.layouts[""], self._card.prefix_tokens)
            if self.clusters and CLUSTERS in self._taps:
                with torch.autocast(images.device.type, enabled=False):
                    found[CLUSTERS] = self.clusters(found[""])
        del self._local.found
        for tap in self._taps:
            if tap not in found or found[tap].shape[0] != images.shape[0]:
                raise InputError(f"The layer {tap!r} does not run for every image, so it cannot be tapped.")
        return [found[tap] for tap in self._taps]


def _keep(local: threading.local, card: Card, tap: str, wanted: int, *call: object) -> None:
    """A forward hook. It is no method, so that a network is freed as soon as it is dropped."""
    output = main_tensor(call[-1])
    if tap in local.found or output is None:
        return
    layer, _, how = tap.rpartition(":")
    local.found[tap] = pool(output, card.layouts[layer], how, card.prefix_tokens, card.image_size)
    if len(local.found) == wanted:
        raise _Finished
