"""A backbone on a device, giving the features of several taps from one forward pass."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress

import numpy as np
import torch
from torch import Tensor, nn

from replens.compute.device import cuda_arithmetic, free_bytes
from replens.core.errors import InputError, unknown_name
from replens.models.backbone import Backbone, Normalise, moved, shallow_copy
from replens.models.card import PRECISIONS, Card
from replens.models.fast import accelerate
from replens.models.survey import agree, fixed_batch, fixed_pixels
from replens.models.taps import Tapped

_HALF_TYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16}
_CPU_PIXELS = 6 * 224 * 224
"""In one chunk. With more, a ConvNeXt's maps pass 32 MiB, and glibc maps fresh memory for each."""
_DEVICE_PIXELS = 256 * 224 * 224
"""In one chunk at most. Larger ones are no faster."""
_BYTES_PER_PIXEL = 1024
"""Of activations: about three times what a ResNet-50 or a ViT-L holds at once."""
_REWRITE_CPU_PIXELS = 24 * 224 * 224
_REWRITE_DEVICE_PIXELS = 20_000 * 224 * 224
"""Rewriting a network and checking it, both on the host, take about as long as they save on this many."""
_REWRITE_TOLERANCE = 3e-5
_FLOAT16_TOLERANCE = 0.1


class Network:
    """Maps stacked `Model.prepare` arrays to one float32 tensor for each tap. Threads may share it.

    A batch is an array or a tensor on any device. The features stay on the network's device, which is not waited for.
    """

    def __init__(
        self,
        backbone: Backbone,
        card: Card,
        taps: Sequence[str],
        device: torch.device | str,
        precision: str,
        compile: bool = False,
        images: int | None = None,
    ) -> None:
        if precision not in PRECISIONS:
            raise unknown_name("precision", precision, PRECISIONS)
        self.device, self.precision = torch.device(device), precision
        on_cpu, trusted = self.device.type == "cpu", backbone.library_code
        # Unknown code may keep state between its layers, so it runs one call at a time and is never rewritten.
        self._lock: AbstractContextManager[object] = nullcontext() if trusted else threading.Lock()
        self._normalise = Normalise(backbone.preprocessing).to(self.device)
        self._tapped = Tapped(shallow_copy(backbone.module), backbone, card, taps)
        self.accelerated = False
        self._channels_last = trusted
        enough = _REWRITE_CPU_PIXELS if on_cpu else _REWRITE_DEVICE_PIXELS
        if trusted and (images is None or images * card.image_size**2 >= enough):
            self._rewrite(backbone, card, taps, cpu_kernels=on_cpu and precision not in _HALF_TYPES and not compile)
        moved(self._tapped, self.device)
        pixels = _CPU_PIXELS if on_cpu else min(_DEVICE_PIXELS, free_bytes(self.device) // 2 // _BYTES_PER_PIXEL)
        self.batch_size = min(max(1, pixels // card.image_size**2), 128 if on_cpu else 1024)
        self.compiled: list[nn.Module] = []
        if precision == "float16":
            self._refuse_overflow(backbone)
        if compile and trusted:
            self.compiled = _compile(self._tapped.module, "", [tap.rpartition(":")[0] for tap in taps])

    def __call__(self, batch: np.ndarray | Tensor) -> list[Tensor]:
        if isinstance(batch, np.ndarray):
            batch = torch.from_numpy(np.require(batch, requirements=["C", "W"]))
        if not len(batch):
            return [values[:0] for values in self(batch.new_zeros(1, *batch.shape[1:]))]
        with self._lock:
            return self._chunked(batch.to(self.device, non_blocking=self.device.type == "cuda"), self.precision)

    def _chunked(self, batch: Tensor, precision: str) -> list[Tensor]:
        """Backs off to smaller chunks when memory runs out, and to plain torch if compiling or the layout fails."""
        while True:
            chunks = batch.tensor_split(-(-len(batch) // self.batch_size))
            compiled, unchecked_layout = self.compiled, self._channels_last and not self.accelerated
            try:
                results = [self._forward(self._normalise(chunk), precision) for chunk in chunks]
                return [torch.cat(parts) if len(parts) > 1 else parts[0] for parts in zip(*results, strict=True)]
            except Exception as error:
                out_of_memory = isinstance(error, torch.OutOfMemoryError) or "MPS backend out of memory" in str(error)
                if out_of_memory and len(chunks[0]) > 1:
                    self.batch_size = len(chunks[0]) // 2
                elif out_of_memory or not (compiled or unchecked_layout):
                    raise
                else:
                    self._channels_last, self.compiled = self.accelerated, []
                    for part in compiled:
                        vars(part).pop("forward", None)

    def _forward(self, images: Tensor, precision: str) -> list[Tensor]:
        layout = torch.channels_last if self._channels_last else torch.contiguous_format
        half = _HALF_TYPES.get(precision)
        autocast = torch.autocast(self.device.type, half) if half else nullcontext()
        flags = cuda_arithmetic(precision) if self.device.type == "cuda" else nullcontext()
        with torch.no_grad(), autocast, flags:
            return self._tapped(images.contiguous(memory_format=layout))

    @torch.no_grad()
    def _rewrite(self, backbone: Backbone, card: Card, taps: Sequence[str], cpu_kernels: bool) -> None:
        """Take the fastest rewrite that gives what the plain network gives on fixed pictures."""
        batch = fixed_batch(backbone)
        expected = self._tapped(batch.clone())
        for kernels in (True, False) if cpu_kernels else (False,):
            # The kernels are private to torch and some library code rejects channels-last: a failure means "not here".
            with suppress(Exception):
                fast = Tapped(accelerate(backbone, batch, taps, kernels), backbone, card, taps)
                found = fast(batch.clone(memory_format=torch.channels_last))
                if all(agree(*pair, _REWRITE_TOLERANCE) for pair in zip(found, expected, strict=True)):
                    self._tapped, self.accelerated = fast, True
                    return

    def _refuse_overflow(self, backbone: Backbone) -> None:
        batch = fixed_pixels(backbone).to(self.device)
        exact, half = self._chunked(batch, "float32"), self._chunked(batch, "float16")
        if not all(agree(*pair, _FLOAT16_TOLERANCE) for pair in zip(half, exact, strict=True)):
            raise InputError(f"{backbone.architecture} overflows in float16. Use the precision bfloat16 or float32.")


def has_fast_bfloat16(device: torch.device | str) -> bool:
    """Whether the device has bfloat16 instructions. Without them that precision is slower than float32."""
    kind = torch.device(device).type
    if kind == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities() if kind == "cpu" and hasattr(torch.cpu, "get_capabilities") else {}
    return any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))


def _compile(module: nn.Module, prefix: str, tapped: list[str]) -> list[nn.Module]:
    """Compile the largest parts that have no tap inside them, since a tap's hook must run as written."""
    if next(module.parameters(), None) is None:
        return []
    has_tap = any(layer and layer.startswith(prefix) for layer in tapped)
    if not has_tap and not isinstance(module, nn.ModuleList | nn.ModuleDict):
        module.forward = torch.compile(module.forward)
        return [module]
    parts = []
    for name, child in module.named_children():
        parts += _compile(child, f"{prefix}{name}.", tapped)
    return parts
