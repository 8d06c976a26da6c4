"""A stand-in for a CUDA device, so that the code written for one runs where there is none.

Tensors stay on the CPU, and their memory is marked as the device's. Like a real device it refuses to mix the two kinds
or to hand NumPy its memory, and it rounds what it multiplies when TF32 is on. It shows nothing about speed, about
races between streams, or about CUDA's own kernels.
"""

import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from replens.extraction.forward import _driver

CUDA = torch.device("cuda:0")
_WAITING = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "unique", "bincount"}
_ANY_DEVICE = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "_parse_to"}
_PRODUCTS = {"linear", "matmul", "__matmul__", "mm", "bmm", "scaled_dot_product_attention"}


def on_device(value):
    return isinstance(value, Tensor) and getattr(_memory(value), "simulated", False)


def _memory(tensor):
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def _placed(values, device):
    for value in tree_leaves(values):
        if isinstance(value, Tensor):
            _memory(value).simulated = device
    return values


def as_tf32(values):
    """Float32 rounded to the nearest number with 10 bits after the point."""
    if not isinstance(values, Tensor) or values.dtype != torch.float32 or values.requires_grad:
        return values
    return ((values.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


class SimulatedGpu(TorchFunctionMode):
    """`waits` counts the calls at which a real device would make the host wait for it."""

    def __init__(self):
        super().__init__()
        self.waits = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name in _ANY_DEVICE:
            return function(*args, **kwargs)
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cuda", "is_cpu") and on_device(args[0]):
            return {"device": CUDA, "is_cuda": True, "is_cpu": False}[function.__self__.__name__]
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, *args, **kwargs)
        if name == "__deepcopy__":
            return _placed(function(*args), on_device(args[0]))
        if name == "pin_memory":
            return args[0].clone()
        tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor)]
        there = any(map(on_device, tensors))
        kwargs.pop("pin_memory", None)
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type != "meta":
            there = torch.device(kwargs["device"]).type == "cuda"
            made = function(*args, **kwargs | {"device": "cpu"})
            return _placed(made.clone() if name in ("as_tensor", "asarray") else made, there)
        if not there:
            return function(*args, **kwargs)
        self._check(name, args, tensors)
        if name in _WAITING:
            self.waits[name] += 1
        result = function(*self._rounded(name, args), **kwargs)
        return result if name == "__setitem__" else _placed(result, True)

    def _moved(self, name, tensor, *args, copy=False, **kwargs):
        if name != "to":
            args = (name,)
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        there = on_device(tensor) if device is None else device.type == "cuda"
        if args and isinstance(args[0], Tensor):
            there = on_device(args[0])
        if on_device(tensor) and not there and not non_blocking:
            self.waits["cpu"] += 1
        copy = copy or there != on_device(tensor)
        return _placed(tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout), there)

    def _check(self, name, args, tensors):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in ("__getitem__", "__setitem__"):  # positions, and a value for a slice, may come from the host
            plain_slice = not any(isinstance(part, Tensor) for part in tree_leaves(args[1]))
            if name == "__setitem__" and plain_slice:
                return
            if not on_device(args[0]):
                raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
            tensors = [value for value in args[2:] if isinstance(value, Tensor)]
        if any(tensor.ndim and not on_device(tensor) for tensor in tensors):
            raise RuntimeError(f"Expected all tensors to be on the same device, but found cuda:0 and cpu in {name}")

    def _rounded(self, name, args):
        backend = torch.backends.cudnn.conv if name == "conv2d" else torch.backends.cuda.matmul
        if (name == "conv2d" or name in _PRODUCTS) and backend.fp32_precision == "tf32":
            factors = 3 if name == "scaled_dot_product_attention" else 2
            return (*map(as_tf32, args[:factors]), *args[factors:])
        return args


class _Event:
    """Stands for a stream too. The work is over by the time that anything waits for it."""

    def __init__(self, *args, **kwargs):
        self.time = None

    def record(self, *args):
        self.time = time.perf_counter()

    def synchronize(self):
        pass

    def elapsed_time(self, later):
        return 1000 * (later.time - self.time)


@contextmanager
def simulated_gpu(free_bytes=8 << 30):
    """Within this, and in every thread started within it, `cuda` is the stand-in."""
    gpu, run, autocast, generator = SimulatedGpu(), threading.Thread.run, torch.autocast.__init__, torch.Generator

    def run_on_gpu(thread):
        with gpu:
            run(thread)

    class Generator(generator):
        def __new__(cls, device="cpu"):
            return generator()

    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": (9, 0),
        "get_device_name": "a simulated GPU",
        "mem_get_info": (free_bytes, free_bytes),
        "memory_reserved": 0,
        "memory_allocated": 0,
        "device": nullcontext(),
        "stream": nullcontext(),
        "get_rng_state": torch.get_rng_state(),
    }
    answers |= dict.fromkeys(
        ["_lazy_init", "set_device", "set_rng_state", "synchronize", "empty_cache", "default_stream"]
    )
    with ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(patch.object(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer))
        stack.enter_context(patch.multiple(torch.cuda, Event=_Event, Stream=_Event))
        stack.enter_context(patch.object(Tensor, "record_stream", lambda tensor, stream: None))
        stack.enter_context(patch.object(torch.accelerator, "is_available", lambda: False))
        stack.enter_context(patch.object(torch, "Generator", Generator))
        stack.enter_context(patch.object(threading.Thread, "run", run_on_gpu))
        stack.enter_context(
            patch.object(torch.autocast, "__init__", lambda self, _, *args, **kw: autocast(self, "cpu", *args, **kw))
        )
        _driver.cache_clear()  # its thread may have been started without this stand-in
        stack.callback(_driver.cache_clear)
        yield stack.enter_context(gpu)
