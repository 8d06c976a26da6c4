"""What a checkpoint, or a configuration beside it, says of its architecture and preprocessing."""

import math
import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import timm

from replens.core.errors import InputError, listing
from replens.core.section import Record
from replens.models import repository
from replens.models.backbone import Recipe
from replens.models.building import as_published
from replens.models.checkpoints.reading import Checkpoint, Values, flatten
from replens.models.preprocessing import Preprocessing

_MEAN = re.compile(r"(.*?)means?", re.IGNORECASE)
_PIXELS = r"norm|pixel|im(age|g)|input|data|rgb|channel"
_OTHER_MEANS = re.compile(r"running|moving|target|label|loss|metric|latent|feat|(^|[._])(y|bn\d*|acc\w*)[._]")
_THREE_MEANS = re.compile(rf"(^|\.)(_|train_)?$|{_PIXELS}")
_ONE_MEAN = re.compile(rf"^$|(args|config|cfg|parameters|hparams|model|module)\.$|{_PIXELS}")
"""What may come before `mean` in the name of a mean of pixels. Scores have means too, such as `dice_mean`."""
_QUICK_GELU_FILES = re.compile(r"openai|quick_?gelu|metaclip|dfn\d|^vit-[bl]-\d+(-336px)?\.", re.IGNORECASE)
_GELU_FILES = re.compile(r"laion|datacomp|commonpool|_ft_in\d|metaclip2", re.IGNORECASE)


class Metadata:
    def __init__(self, checkpoint: Checkpoint, path: Path) -> None:
        self.path = path
        self._folder = repository.Repository(str(path.parent))
        self._names = checkpoint.tensors.keys()
        small = {key: tensor.flatten().tolist() for key, tensor in checkpoint.tensors.items() if tensor.numel() <= 3}
        self._values: dict[str, Values] = {"the checkpoint": checkpoint.values | small}
        for name in (repository.CONFIG, repository.PROCESSOR_CONFIG, repository.OPEN_CLIP_CONFIG):
            self._values[name] = flatten(self._folder.settings(name)).values
        own = self._values["the checkpoint"]
        stem = next((tensor for tensor in checkpoint.tensors.values() if tensor.ndim == 4), None)
        if isinstance(own.get("mean"), float) and stem is not None and stem.shape[1] != 1:
            del own["mean"]  # Beside a network of colour images, a lone number of that name is a score.
        self._timm_state = "args.gp" in own or ("version" in own and "args.model" in own)

    @property
    def caffe_style(self) -> bool:
        """mmselfsup's caffe style moves a stride and changes no tensor; only the stored configuration shows it."""
        texts = [value for value in self._values["the checkpoint"].values() if isinstance(value, str)]
        return any(re.search(r"style\s*=\s*['\"]caffe", text) for text in texts)

    @property
    def names_shortcuts(self) -> bool:
        return any(".shortcut." in name for name in self._names)

    @property
    def licence(self) -> str:
        return str(self._values[repository.CONFIG].get("pretrained_cfg.license", ""))

    @property
    def by_openai(self) -> bool:
        """Only OpenAI's CLIP files hold their resolution as a tensor."""
        return any(name.endswith("input_resolution") for name in self._names)

    @property
    def quick_gelu(self) -> bool | None:
        """Whether CLIP weights were trained with QuickGELU; None if nothing tells."""
        if config := self._values[repository.OPEN_CLIP_CONFIG]:
            return bool(config.get("model_cfg.quick_gelu"))
        if self.by_openai:
            return True
        if _GELU_FILES.search(self.path.name):
            return False
        return True if _QUICK_GELU_FILES.search(self.path.name) else None

    @property
    def image_size(self) -> int | None:
        for name in ("img_size", "input_size", "image_size"):
            size = self._setting(name)
            sides = size[-2:] if isinstance(size, list) else [size]
            if len(set(sides)) == 1 and isinstance(sides[0], int):
                return sides[0]
        return None

    def recipe(self, size: int | None, recognised: bool) -> Recipe | None:
        """The architecture that timm recorded. A folder's configuration need not describe a stray file in it."""
        config = self._folder.settings(repository.CONFIG)
        named = timm.is_model(str(config.get("architecture")))
        if named and (self._folder.weights() == self.path or not recognised):
            options = {"global_pool": config.get("global_pool")} | (config.get("model_args") or {})
            if not config.get("num_classes") and "dinov3" in config["architecture"]:
                del options["global_pool"]  # No head was trained on timm's choice.
            return _recipe(config["architecture"], config.get("pretrained_cfg", {}).get("tag"), size, options)
        own = self._values["the checkpoint"]
        name, _, tag = str(own.get("args.model")).partition(".")
        if not timm.is_model(name) or (recognised and not self._timm_state):
            return None
        keywords = {key: value for key, value in own.items() if key.startswith("args.model_kwargs.")}
        options = {key.rpartition(".")[2]: value for key, value in keywords.items()}
        options["global_pool"] = own.get("args.gp") or options.get("global_pool", "avg" if "dinov3" in name else None)
        return _recipe(name, tag or getattr(timm.get_pretrained_cfg(name), "tag", None), size, options)

    def preprocessing(self, view: Preprocessing, source: str) -> tuple[Preprocessing, str]:
        """`view` with what is recorded in place of what was assumed, and where it comes from."""
        crop = self._setting("crop_pct")
        if isinstance(crop, int | float) and crop > 0:
            view = replace(view, resize=math.floor(view.size / crop))
        elif self.image_size and source.startswith("a guess"):
            view = replace(view, resize=Preprocessing.trained_at(view.size).resize)
        interpolation, mode = self._setting("interpolation"), self._setting("crop_mode")
        if interpolation in ("nearest", "bilinear", "bicubic", "lanczos"):
            view = replace(view, interpolation=str(interpolation))
        if mode in ("center", "squash", "border"):
            view = replace(view, mode=str(mode))
        if self._normalisation is None:
            return view, source
        where, _, mean, std = self._normalisation
        rest = "" if crop else "; its resizing is a guess"
        return replace(view, mean=mean, std=std), f"recorded in {where}{rest}"

    def _setting(self, name: str) -> object:
        """A setting that lies beside the mean, or among the arguments of timm's training script."""
        if self._normalisation:
            where, holder, _, _ = self._normalisation
            return self._values[where].get(holder + name)
        return self._values["the checkpoint"].get(f"args.{name}") if self._timm_state else None

    @cached_property
    def _normalisation(self) -> tuple[str, str, tuple[float, ...], tuple[float, ...]] | None:
        """The file and the table that hold a mean and a deviation of pixels, and those two."""
        disputed: list[str] = []
        for where, values in self._values.items():
            pairs = {key: pair for key in values if (pair := _mean_and_std(key, values))}
            if len({tuple(round(number, 5) for number in mean + std) for mean, std in pairs.values()}) > 1:
                disputed += pairs
            elif pairs:
                key = next(iter(pairs))
                return where, key[: key.rfind(".") + 1], *pairs[key]
        if disputed:
            raise InputError(
                f"{self.path} records different means for its images, in {listing(disputed)}. Put the right pair "
                f'in a {repository.PROCESSOR_CONFIG} beside it, as {{"image_mean": [...], "image_std": [...]}}.'
            )
        return None


def _recipe(architecture: str, tag: str | None, size: int | None, options: Record) -> Recipe:
    name = f"{architecture}.{tag}"
    options = {key: value for key, value in options.items() if value is not None}
    options = {key: value for key, value in options.items() if key not in ("num_classes", "in_chans")}
    return as_published(Recipe(name if name in timm.list_models(include_tags=True) else architecture, size, options))


def _mean_and_std(key: str, values: Values) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
    """Three means and three deviations on the scale from 0 to 1, if `key` names a mean of pixels."""
    match = _MEAN.fullmatch(key)
    if not match or _OTHER_MEANS.search(match[1].lower()):
        return None
    names = [match[1] + word for word in ("std", "stds", "STD", "Std", "stddev", "stdev")]
    mean, std = _numbers(values[key]), _numbers(next((values[name] for name in names if name in values), None))
    if len(mean) not in (1, 3) or len(std) not in (1, 3) or min(std) <= 0:
        return None
    if not (_ONE_MEAN if len(mean) == 1 else _THREE_MEANS).search(match[1].lower()):
        return None
    scale = 255 if max(mean + std) > 2 else 1
    return tuple(value / scale for value in (mean * 3)[:3]), tuple(value / scale for value in (std * 3)[:3])


def _numbers(value: object) -> list[float]:
    items = value if isinstance(value, list) else [value]
    return [float(item) for item in items if isinstance(item, int | float)]
