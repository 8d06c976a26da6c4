"""Checkpoint files, local or from the zoo."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean

from replens import store
from replens.core import registry
from replens.core.downloads import download
from replens.core.errors import InputError, listing
from replens.models import zoo
from replens.models.backbone import Backbone, Recipe
from replens.models.building import as_published, awaiting_weights, with_quick_gelu
from replens.models.checkpoints import dialects, matching, recognition
from replens.models.checkpoints.clusters import find_cluster_heads
from replens.models.checkpoints.metadata import Metadata
from replens.models.checkpoints.reading import State, read_checkpoint
from replens.models.preprocessing import Preprocessing
from replens.models.repository import ADAPTER_CONFIG, RANK_SHARD, SHARD_ADVICE
from replens.models.request import Request


@registry.models.register("checkpoint")
def from_file(request: Request) -> Backbone:
    """A checkpoint, by its bare path: FILE, FILE@resnet50 or FILE#student."""
    path = Path(request.target)
    checkpoint = read_checkpoint(path)
    metadata = Metadata(checkpoint, path)
    if metadata.caffe_style:
        raise InputError(f"{path} is a caffe-style ResNet. Build it in its own library and pass the module.")
    tensors = dialects.translate(checkpoint.tensors)
    try:
        backbone, prefix, reason = _locate(tensors, request, metadata)
        state = dialects.adapt(matching.subtree(tensors, prefix), backbone.module)
        state, grey = dialects.widen_stem(state, backbone.module)
        unused = matching.load_completely(backbone.module, state, f"{path} as {backbone.architecture}")
    except InputError as error:
        if any("lora_" in key for key in tensors):
            raise InputError(
                f"{path} holds a LoRA adapter without its {ADAPTER_CONFIG}. Save it with peft's save_pretrained, or "
                "merge it first."
            ) from error
        if RANK_SHARD.search(path.name):
            raise InputError(f"{error} {SHARD_ADVICE}") from error
        raise

    view, source = backbone.preprocessing, backbone.preprocessing_source
    assert isinstance(view, Preprocessing)
    if "class_embedding" in matching.subtree(tensors, prefix) and source.startswith("a guess"):
        view = replace(view, resize=view.size)  # CLIP leaves no margin around its crop.
    if request.run:
        view = replace(Preprocessing.trained_at(view.size), mean=request.run["mean"], std=request.run["std"])
        source = "that of its pretraining run"
    elif request.preprocess is None:
        view, source = metadata.preprocessing(view, source)
    if grey:  # One channel has one mean, and timm averages three to get it.
        view = replace(view, mean=(fmean(view.mean),) * 3, std=(fmean(view.std),) * 3)
    where = f"under {prefix!r}" if prefix else "at the top level"
    notes = [f"{backbone.architecture} was read from the tensors {where}{reason}.", unused, backbone.mapping]
    notes += ["It takes one channel, so images are turned grey."] if grey else []
    return replace(
        backbone,
        preprocessing=view,
        preprocessing_source=source,
        mapping=" ".join(filter(None, notes)),
        clusters=find_cluster_heads(tensors, getattr(backbone.module, "num_features", 0)),
        licence=metadata.licence,
    )


@registry.models.register("zoo")
def from_zoo(request: Request) -> Backbone:
    """A published checkpoint, by its bare name: moco-v2-800."""
    entry = zoo.entry(request.target)
    path = store.downloaded("checkpoints", entry.file_name, lambda place: download(entry.url, place, entry.checksum))
    backbone = from_file(replace(request, target=str(path), architecture=request.architecture or entry.architecture))
    assert isinstance(backbone.preprocessing, Preprocessing)
    view = replace(backbone.preprocessing, **entry.preprocessing)
    source = "its publisher's" if entry.citation or entry.preprocessing else backbone.preprocessing_source
    return replace(backbone, preprocessing=view, preprocessing_source=source, zoo=entry.name, licence=entry.licence)


def _locate(tensors: State, request: Request, metadata: Metadata) -> tuple[Backbone, str, str]:
    """The architecture, the prefix of its tensors, and why that prefix was chosen."""
    path, size = metadata.path, request.size or metadata.image_size
    prefixes = recognition.recognised_prefixes(tensors)
    contents = f"Its tensors are named {listing(tensors, 4)}."
    recipe: Recipe | None
    if request.architecture:
        recipe = as_published(Recipe(request.architecture, size))
    elif request.run:
        size = request.size or request.run["image_size"]
        recipe = Recipe(request.run["arch"], size, request.run["arch_options"] or {})
    else:
        recipe = metadata.recipe(size, recognised=bool(prefixes))
    if recipe is None:
        if not prefixes:
            raise InputError(
                f"The architecture in {path} is not one that its tensors give away. Name it as timm does: "
                f"{path}@ARCHITECTURE. {contents}"
            )
        trees = {prefix: matching.subtree(tensors, prefix) for prefix in prefixes}
        prefix, reason = matching.choose(trees, request.weights, path)
        return recognition.recognise(trees[prefix], prefix, size, metadata), prefix, reason

    backbone = awaiting_weights(recipe)
    trees = matching.covering(tensors, backbone.module)
    if not trees:
        raise InputError(f"{path} holds no {backbone.architecture}. {contents}")
    prefix, reason = matching.choose(trees, request.weights, path, backbone.module)
    if recipe.name.startswith("torchvision:") and matching.classifier_replaced(trees[prefix], backbone.module):
        backbone = awaiting_weights(replace(recipe, options={"headless": True}))
        backbone = replace(backbone, mapping="Its classifier is not torchvision's, so features are read before it.")
    if recognition.needs_quick_gelu(trees[prefix], recipe, metadata):
        backbone = awaiting_weights(with_quick_gelu(recipe))
        backbone = replace(backbone, mapping="It is given QuickGELU, with which these weights were trained.")
    return backbone, prefix, reason
