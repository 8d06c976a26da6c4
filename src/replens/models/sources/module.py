"""A module passed in from Python."""

import copy
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from replens.core import registry
from replens.core.errors import InputError
from replens.models.backbone import Backbone, call, computed_tensors, moved, shallow_copy
from replens.models.preprocessing import Preprocessing
from replens.models.request import Request


def snapshot(module: object) -> nn.Module:
    """A private copy as the module is now, so that neither its owner nor replens disturbs the other."""
    if not isinstance(module, nn.Module):
        raise InputError(f"A model is a name, a path, a torch.nn.Module or Features; got {type(module).__name__}.")
    if hasattr(module, "_orig_mod"):  # torch.compile's wrapper
        return snapshot(module._orig_mod)
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return snapshot(module.module)
    if any(nn.parameter.is_lazy(tensor) or tensor.is_meta for tensor in module.parameters()):
        raise InputError(f"This {type(module).__name__} has parameters with no values yet. Load its weights first.")
    try:
        private = copy.deepcopy(module, computed_tensors(module))
    except (TypeError, RuntimeError) as error:
        raise InputError(f"This {type(module).__name__} must survive copy.deepcopy, but: {error}") from error
    for tensor in private.parameters():
        tensor.detach_().grad = None
    return moved(private, "cpu").float()


@registry.models.register("module")
def own_module(request: Request) -> Backbone:
    """Any torch.nn.Module, passed from Python."""
    if not isinstance(request.module, nn.Module):
        raise InputError("A module cannot be named in text. Pass it from Python: load_model(module, preprocess=...).")
    module = shallow_copy(request.module)
    name, library = type(module).__name__, type(module).__module__.partition(".")[0]
    run: Callable[[nn.Module, Tensor], object] = call
    if library == "timm" and hasattr(module, "forward_head"):
        run = _before_classifier
    elif library == "torchvision":
        from replens.models.building import without_classifier

        module = without_classifier(module)
    elif library == "transformers":
        from replens.models.sources.transformers import encoder, features

        module, run = encoder(module), features
    note = "The features are taken before any classifier." if library in ("timm", "torchvision", "transformers") else ""

    view = Preprocessing.standard(request.image_size or 224)
    if request.preprocess is None and hasattr(module, "pretrained_cfg"):
        from replens.models.building import timm_preprocessing

        view = timm_preprocessing(module, request.image_size)
    elif request.preprocess is None:
        raise InputError(
            f"A {name} does not say how its images are prepared. Call load_model(module, preprocess=...) with a "
            "function from a PIL image to a tensor, or with replens.models.Preprocessing() for ImageNet's usual view."
        )
    return Backbone(module, name, view, note, run, opaque=True, preprocessing_source="timm's for this module")


def _before_classifier(module: Any, images: Tensor) -> Tensor:
    return module.forward_head(module.forward_features(images), pre_logits=True)
