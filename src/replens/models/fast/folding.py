"""Folding each batch norm into the convolution before it."""

from collections import Counter, OrderedDict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from timm.layers import BatchNormAct2d, Conv2dSame
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights


def fold_batch_norms(module: nn.Module, run: Callable[[], object], tapped: set[str]) -> None:
    """`run` calls the module once. The layers in `tapped` still give what they gave."""
    for source, name in _pairs(module, run):
        conv, norm = module.get_submodule(source), module.get_submodule(name)
        assert isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
        # A tap on the convolution, or on a module that ends with it, wants the values from before the norm.
        exposed = any(_within(source, tap) and not _within(name, tap) for tap in tapped)
        if exposed or norm.running_mean is None or norm.running_var is None:
            continue
        conv.weight, conv.bias = fuse_conv_bn_weights(
            conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        # timm's norm carries its dropout and activation.
        module.set_submodule(name, nn.Sequential(OrderedDict(norm.named_children())))


def _pairs(module: nn.Module, run: Callable[[], object]) -> list[tuple[str, str]]:
    """Each convolution whose output one norm takes untouched, with that norm. Both run only once."""
    calls: Counter[str] = Counter()
    latest: tuple[str, Tensor | None, int] = "", None, 0
    pairs = []

    def convolved(name: str, _part: nn.Module, _inputs: object, output: Tensor) -> None:
        nonlocal latest
        calls[name] += 1
        latest = name, output, output._version

    def normalising(name: str, _part: nn.Module, inputs: tuple[Tensor]) -> None:
        calls[name] += 1
        source, output, version = latest
        if inputs[0] is output and output._version == version:
            pairs.append((source, name))

    with ExitStack() as hooks:
        for name, part in module.named_modules():
            if type(part) in (nn.Conv2d, Conv2dSame):
                hooks.enter_context(part.register_forward_hook(partial(convolved, name)))
            elif type(part) in (nn.BatchNorm2d, BatchNormAct2d):
                hooks.enter_context(part.register_forward_pre_hook(partial(normalising, name)))
        if any(isinstance(part, nn.BatchNorm2d) for part in module.modules()):
            run()
    readers = Counter(source for source, _ in pairs)
    return [(source, name) for source, name in pairs if calls[source] == calls[name] == readers[source] == 1]


def _within(layer: str, outer: str) -> bool:
    return layer == outer or layer.startswith(f"{outer}.")
