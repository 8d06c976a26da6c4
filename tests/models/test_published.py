"""Weights as timm, research code and training scripts leave them."""

import argparse
import json
import re

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import load_file, save_file
from timm.layers import QuickGELU
from timm.models._hub import save_for_hf
from torch import nn
from torchvision import transforms

from replens.core.errors import InputError
from replens.models import Preprocessing, load_model, load_models
from replens.models.backbone import Recipe, hash_weights
from replens.models.building import as_published
from tests.models.running import error, literally, lived_in, made, pictures, prefixed, run, standard, survives_saving

slow = pytest.mark.slow
MEAN, STD = (0.1, 0.2, 0.7), (0.5, 0.4, 0.1)


def saved(content, folder, name="weights.pth"):
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(content, folder / name)
    return folder / name


def renamed(state, *rules):
    for pattern, new in rules:
        state = {re.sub(pattern, new, key): value for key, value in state.items()}
    return state


def shaken(module):
    """No two tensors alike, so that a swap shows."""
    for tensor in module.parameters():
        tensor.data += 0.02 * torch.randn_like(tensor)
    return module


def hub_folder(folder, name, **options):
    save_for_hf(
        module := shaken(made(name, **{"num_classes": 3} | options)),
        folder,
        safe_serialization=True,
        model_args=options,
    )
    return module


def own_view(module, **changes):
    return timm.data.create_transform(**timm.data.resolve_model_data_config(module) | changes)


@pytest.mark.parametrize("form", ["{}", "local-dir:{}", "hf:{}", "{}/model.safetensors"])
def test_a_timm_folder(form, tmp_path):
    module = hub_folder(tmp_path / "timm", "test_resnet")
    module.reset_classifier(0)
    model = load_model(form.format(tmp_path / "timm"))
    assert error(run(model)[0], literally(module, own_view(module))) < 1e-5
    assert model.card.preprocessing_source == "recorded in config.json"


@pytest.mark.parametrize(
    ("name", "options", "lost"), [("test_resnet", {}, "running_"), ("test_vit", {"global_pool": "avg"}, "fc_norm")]
)
def test_a_timm_folder_that_lacks_tensors_is_refused(name, options, lost, tmp_path):
    hub_folder(tmp_path, name, **options)
    assert survives_saving(load_model(f"local-dir:{tmp_path}"), tmp_path)
    state = load_file(tmp_path / "model.safetensors")
    save_file({key: value.clone() for key, value in state.items() if lost not in key}, tmp_path / "less")
    (tmp_path / "less").replace(tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=f"lacks .*{lost}"):
        _ = load_model(f"local-dir:{tmp_path}").card


def test_the_image_size_of_a_hub_vit(tmp_path):
    hub_folder(tmp_path, "test_vit")
    file = {"file": str(tmp_path / "model.safetensors")}
    module = timm.create_model("test_vit", pretrained=True, pretrained_cfg_overlay=file, num_classes=0, img_size=64)
    model = load_model(f"local-dir:{tmp_path}", image_size=64)
    assert error(run(model)[0], literally(module, own_view(module, input_size=64))) < 1e-5


@pytest.mark.parametrize("name", ["hf-hub:timm/resnet18.a1_in1k", "hf:timm/resnet18.a1_in1k@main"])
def test_a_timm_repository_is_its_bare_name(name):
    card, bare = load_model(name).card, load_model("resnet18.a1_in1k").card
    assert (card.weights_hash, card.preprocessing, card.licence) == (
        bare.weights_hash,
        bare.preprocessing,
        "apache-2.0",
    )


RECORDS = {
    "args": lambda state: {"state_dict": state, "args": argparse.Namespace(mean=MEAN, std=list(STD))},
    "tensors": lambda state: (
        prefixed("net.", state)
        | {"normalize.mean": torch.tensor(MEAN).view(1, 3, 1, 1), "normalize.std": torch.tensor(STD).view(1, 3, 1, 1)}
    ),
    "arrays": lambda state: {"model": state, "mean": np.array(MEAN), "std": np.float32(STD), "order": np.arange(99)},
    "scalars": lambda state: {"model": state, "mean": list(np.array(MEAN)), "std": tuple(np.float32(STD))},
    "bytes": lambda state: state | {"pixel_mean": 255 * torch.tensor(MEAN), "pixel_std": 255 * torch.tensor(STD)},
    "lightning": lambda state: {
        "state_dict": state | {"target_mean": torch.ones(1), "target_std": torch.ones(1)},
        "hyper_parameters": {"data": {"image_mean": list(MEAN), "image_std": list(STD)}},
    },
}


@pytest.mark.parametrize("where", RECORDS)
def test_a_recorded_mean_is_used(where, tmp_path):
    path = saved(RECORDS[where](made("test_resnet").state_dict()), tmp_path)
    card = load_model(f"{path}@test_resnet", image_size=32).card
    assert card.preprocessing["mean"] + card.preprocessing["std"] == pytest.approx(MEAN + STD)
    assert card.preprocessing_source.startswith("recorded in the checkpoint")


def test_a_config_beside_the_weights_is_used_and_a_guess_is_called_one(tmp_path):
    net = made("test_resnet")
    source = f"{saved(net.state_dict(), tmp_path, 'pytorch_model.bin')}@test_resnet"
    assert load_model(source).card.preprocessing_source.startswith("a guess")
    (tmp_path / "config.json").write_text(
        json.dumps({"mean": MEAN, "std": STD, "image_size": 96, "model_type": "mine"})
    )
    view = standard(96)
    view.transforms[-1] = transforms.Normalize(MEAN, STD)
    assert error(run(load_model(source))[0], literally(net, view)) < 1e-5


@pytest.mark.parametrize(
    "scores",
    [
        {"mean": 71.3, "std": 0.4},
        {"dice_mean": np.full(3, 0.7), "dice_std": [0.1] * 3},
        {"val": {"mean": 0.7, "std": 0.1}},
    ],
)
def test_the_mean_of_a_score_is_no_mean_of_pixels(scores, tmp_path):
    path = saved({"model": made("test_resnet").state_dict()} | scores, tmp_path)
    assert load_model(f"{path}@test_resnet", image_size=32).card.preprocessing_source.startswith("a guess")


def test_two_recorded_means_are_not_guessed_between(tmp_path):
    means = {"a": {"mean": MEAN, "std": STD}, "b": {"mean": STD, "std": STD}}
    source = f"{saved({'model': made('test_resnet').state_dict()} | means, tmp_path)}@test_resnet"
    with pytest.raises(InputError, match=r"different means.*preprocessor_config\.json"):
        _ = load_model(source).card
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"image_mean": MEAN, "image_std": STD}))
    assert load_model(source).card.preprocessing["mean"] == list(MEAN)


def test_a_timm_training_state_gives_its_architecture_and_view(tmp_path):
    module = made("test_vit", img_size=64, global_pool="avg")
    args = argparse.Namespace(model="test_vit", gp="avg", img_size=64, mean=None, std=None, crop_pct=0.8)
    model = load_model(saved({"state_dict": module.state_dict(), "args": args, "version": 2}, tmp_path))
    assert error(run(model)[0], literally(module, own_view(module, input_size=64, crop_pct=0.8))) < 1e-5


def original_clip(module):
    state = renamed(
        module.state_dict(),
        (r"^blocks\.(\d+)\.norm", r"transformer.resblocks.\1.ln_"),
        (r"^blocks", "transformer.resblocks"),
        (r"qkv\.", "in_proj_"),
        (r"attn\.proj", "attn.out_proj"),
        ("fc1", "c_fc"),
        ("fc2", "c_proj"),
        ("^norm_pre", "ln_pre"),
        ("^norm", "ln_post"),
        (r"patch_embed\.proj", "conv1"),
    )
    state["class_embedding"], state["positional_embedding"] = state.pop("cls_token")[0, 0], state.pop("pos_embed")[0]
    text = {"transformer.resblocks.0.attn.in_proj_weight": torch.ones(6, 2), "logit_scale": torch.ones(())}
    return prefixed("visual.", state | {"proj": torch.ones(module.num_features, 4)}) | text


def has_quick_gelu(model):
    return any(isinstance(part, QuickGELU) for part in model.backbone().module.modules())


def test_clip_gets_the_activation_that_it_was_trained_with(tmp_path):
    name = "vit_xsmall_patch16_clip_224"
    module = shaken(made(name, img_size=32))
    model = load_model(f"{saved(original_clip(module), tmp_path)}@{name}", image_size=32)
    assert (model.card.weights_hash, has_quick_gelu(model)) == (hash_weights(module), False)
    assert model.card.preprocessing["resize"] == 32
    assert model.card.preprocessing["mean"] == list(timm.data.OPENAI_CLIP_MEAN)
    openai = saved(original_clip(module) | {"input_resolution": torch.tensor(224)}, tmp_path, "other.pt")
    assert has_quick_gelu(load_model(f"{openai}@{name}", image_size=32))
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": {"quick_gelu": True}}))
    assert has_quick_gelu(load_model(model.source, image_size=32))


@pytest.mark.parametrize("layout", [original_clip, nn.Module.state_dict])
def test_clip_weights_that_could_be_openais_never_get_plain_gelu_unasked(layout, tmp_path):
    name = "vit_xsmall_patch16_clip_224"
    state = layout(made(name, img_size=32).half().float())
    with pytest.raises(InputError, match="activation"):
        _ = load_model(f"{saved(state, tmp_path)}@{name}", image_size=32).card
    for file, quick in (("openai_b16.pt", True), ("laion.pt", False), ("openai_ft_in1k.pt", False)):
        assert has_quick_gelu(load_model(f"{saved(state, tmp_path, file)}@{name}", image_size=32)) == quick
    tagged = f"{tmp_path / 'weights.pth'}@{name}.tinyclip_yfcc15m"
    assert not has_quick_gelu(load_model(tagged, image_size=32))


@slow
def test_an_open_clip_folder(tmp_path):
    module = made("vit_base_patch32_clip_quickgelu_224", img_size=64)
    saved(original_clip(module), tmp_path, "open_clip_pytorch_model.bin")
    view = {"mean": MEAN, "std": STD, "interpolation": "bicubic"}
    (tmp_path / "open_clip_config.json").write_text(
        json.dumps({"model_cfg": {"quick_gelu": 1}, "preprocess_cfg": view})
    )
    expected = literally(module, own_view(module, input_size=64, crop_pct=1.0, **view))
    assert error(run(load_model(tmp_path), count=3)[0], expected) < 1e-5


@slow
def test_clips_resnet_is_recognised(tmp_path):
    module = made("resnet50_clip", num_classes=1024)
    rules = [(r"stem\.conv(\d)\.(conv|bn)", r"\2\1"), (r"stages\.(\d)", lambda match: f"layer{int(match[1]) + 1}")]
    rules += [(r"conv(\d)b?_\w+\.(conv|bn)", r"\2\1"), (r"shortcut\.conv\.conv", "downsample.0")]
    rules += [(r"shortcut\.conv\.bn", "downsample.1"), (r"head\.proj", "attnpool.c_proj"), ("^head", "attnpool")]
    state = renamed(module.state_dict(), *rules, ("pos_embed", "positional_embedding"))
    model = load_model(saved(prefixed("visual.", state), tmp_path))
    module.reset_classifier(0)
    assert error(run(model, count=3)[0], literally(module, own_view(module))) < 1e-5


def test_every_name_that_timm_notes_as_quick_gelu_gets_it():
    noted = [name for name in timm.list_pretrained("*clip*") if "QuickGELU" in str(timm.get_pretrained_cfg(name).notes)]
    assert "vit_base_patch32_clip_224.openai" in noted
    assert all("quickgelu" in as_published(Recipe(name)).name for name in noted)
    assert as_published(Recipe("vit_base_patch32_clip_224.laion2b")).architecture == "vit_base_patch32_clip_224"


@slow
def test_an_unnamed_clip_is_recognised_but_its_activation_is_not_guessed(tmp_path):
    module = made("vit_base_patch32_clip_224", img_size=64)
    path = saved(original_clip(module), tmp_path)
    with pytest.raises(InputError, match="@vit_base_patch32_clip_quickgelu_224"):
        _ = load_model(path).card
    with pytest.raises(InputError, match="holds no vit_base_patch16_clip_224"):
        _ = load_model(f"{path}@vit_base_patch16_clip_224").card
    card = load_model(path.rename(tmp_path / "ViT-B-32.pt")).card
    assert (card.architecture, card.weights_hash) == ("vit_base_patch32_clip_quickgelu_224", hash_weights(module))


def original_convnext(state):
    rules = [(r"^stem\.", "downsample_layers.0."), (r"stages\.(\d)\.downsample", r"downsample_layers.\1")]
    rules += [(r"\.blocks", ""), ("conv_dw", "dwconv"), (r"mlp\.fc", "pwconv"), (r"head\.norm", "norm")]
    return renamed(state, *rules) | {"head.weight": torch.ones(3, 8), "head.bias": torch.ones(3)}


def original_swin(state):
    state = renamed(state, (r"layers\.(\d)\.downsample", lambda match: f"layers.{int(match[1]) - 1}.downsample"))
    return state | {"layers.0.blocks.1.attn_mask": torch.ones(1), "head.weight": torch.ones(3, 8)}


def original_dinov3(state):
    state = renamed(
        state, ("reg_token", "storage_tokens"), (r"gamma_(\d)", r"ls\1.gamma"), ("fc1_g", "w1"), ("fc1_x", "w2")
    )
    for block in range(12):
        query, value = (state.pop(f"blocks.{block}.attn.{part}_bias", torch.zeros(384)) for part in "qv")
        state[f"blocks.{block}.attn.qkv.bias"] = torch.cat([query, torch.ones(384), value])
        state[f"blocks.{block}.attn.qkv.bias_mask"] = torch.ones(3 * 384)
    if "blocks.0.mlp.w1.weight" in state:
        state = renamed(state, ("fc2", "w3"))
    return state | {"mask_token": torch.ones(1, 384), "rope_embed.periods": torch.ones(16)}


@pytest.mark.parametrize(
    ("name", "original", "qualifier"),
    [
        ("test_convnext", original_convnext, "@test_convnext"),
        pytest.param("convnext_tiny", original_convnext, "", marks=slow),
        pytest.param("swin_tiny_patch4_window7_224", original_swin, "", marks=slow),
        pytest.param("vit_small_patch16_dinov3", original_dinov3, "", marks=slow),
        pytest.param("vit_small_plus_patch16_dinov3_qkvb", original_dinov3, "", marks=slow),
    ],
)
def test_original_files_load_whole_or_not_at_all(name, original, qualifier, tmp_path, capsys):
    module = shaken(made(name, **{"global_pool": "token"} if "dinov3" in name else {}))
    state = original(module.state_dict())
    model = load_model(f"{saved({'model': state}, tmp_path)}{qualifier}")
    assert (model.card.architecture.partition(",")[0], model.card.weights_hash) == (name, hash_weights(module))
    image = pictures(1)
    view = transforms.Compose([lambda image: model.prepare(image).copy(), *standard(1).transforms[2:]])
    view.transforms[-1] = transforms.Normalize(model.card.preprocessing["mean"], model.card.preprocessing["std"])
    assert error(run(model, images=image, count=1)[0], literally(module, view, image)) < 1e-5
    assert model.card.pooling == "the class token" or "dinov3" not in name
    assert not capsys.readouterr().out
    if name.endswith("qkvb"):
        with pytest.raises(InputError, match="Add _qkvb"):
            _ = load_model(f"{model.source}@{name.removesuffix('_qkvb')}").card
    del state[[key for key in state if "norm" in key][5]]
    with pytest.raises(InputError, match=r"lacks \S*norm"):
        _ = load_model(f"{saved({'model': state}, tmp_path, 'less.pth')}@{name}").card


def test_a_cifar_resnet_with_shortcuts(tmp_path):
    net = made("resnet18", num_classes=10)
    net.conv1, net.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    state = renamed(net.state_dict(), ("downsample", "shortcut"), ("^fc", "linear"))
    net.fc = nn.Identity()
    model = load_model(saved({"net": prefixed("module.", state), "acc": 95.0}, tmp_path))
    view = standard(32)
    view.transforms[0].size = 32
    assert error(run(model)[0], literally(net, view)) < 1e-5
    assert survives_saving(model, tmp_path)


def test_a_one_channel_stem_sees_grey(tmp_path):
    net = made("resnet18", in_chans=1)
    model = load_model(saved({"model": net.state_dict(), "mean": [0.3], "std": [0.2]}, tmp_path), image_size=32)
    view = standard(32)
    view.transforms[-1] = transforms.Compose([transforms.Grayscale(), transforms.Normalize(0.3, 0.2)])
    assert error(run(model)[0], literally(net, view)) < 1e-3
    assert "grey" in model.card.mapping


@pytest.mark.parametrize(
    ("name", "part", "head"),
    [
        ("mobilenet_v3_small", "classifier", lambda: nn.Linear(576, 3)),
        ("mobilenet_v3_small", "classifier", lambda: nn.Sequential(nn.Linear(576, 9), nn.ReLU(), nn.Linear(9, 3))),
        ("shufflenet_v2_x0_5", "fc", lambda: nn.Sequential(nn.Dropout(), nn.Linear(1024, 9), nn.Linear(9, 3))),
    ],
)
def test_a_replaced_classifier(name, part, head, tmp_path):
    net = lived_in(torchvision.models.get_model(name))
    setattr(net, part, head())
    model = load_model(f"{saved(net.state_dict(), tmp_path)}@torchvision:{name}", preprocess=Preprocessing.standard(32))
    setattr(net, part, nn.Identity())
    assert error(run(model)[0], literally(net, standard(32))) < 1e-5
    assert survives_saving(model, tmp_path)


@pytest.mark.parametrize(
    ("folder", "files", "chosen", "unit"),
    [
        ("checkpoint-{}", ["model.safetensors", "optimizer.pt", "rng_state_0.pth", "training_args.bin"], 0, "step"),
        ("iter_{}", ["student.pth", "teacher.pth"], 1, "step"),
        ("training_{}", ["teacher_checkpoint.pth"], 0, "step"),
        ("epoch={}", ["weights.ckpt"], 0, "epoch"),
    ],
)
def test_a_folder_for_each_step_is_a_series(folder, files, chosen, unit, tmp_path):
    for step in (1000, 500):
        for name in files:
            saved({}, tmp_path / folder.format(step), name)
    models = load_models(tmp_path)
    assert [(model.epoch, model.unit, model.replicate) for model in models] == [(500, unit, None), (1000, unit, None)]
    assert models[0].request.target == str(tmp_path / folder.format(500) / files[chosen])


@pytest.mark.parametrize("names", [("swav_800ep", "simclr_100ep"), ("0", "1")])
def test_folders_of_different_models_are_no_series(names, tmp_path):
    for name in names:
        saved({}, tmp_path / name)
    with pytest.raises(InputError, match="no checkpoints"):
        load_models(tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"), (b"<!doctype html>", "web page")],
)
def test_what_stands_in_for_weights_is_named(content, message, tmp_path):
    hub_folder(tmp_path, "test_resnet")
    for name in ("model.safetensors", "weights.pth"):
        (tmp_path / name).write_bytes(content)
    for source in (tmp_path, tmp_path / "weights.pth"):
        with pytest.raises(InputError, match=message):
            _ = load_model(source).card


@pytest.mark.parametrize("qualifier", ["", "@test_vit"])
def test_an_adapter_without_its_settings_is_named(qualifier, tmp_path):
    state = made("test_vit").state_dict() | {"blocks.0.attn.qkv.lora_A.weight": torch.ones(2, 64)}
    with pytest.raises(InputError, match="LoRA adapter without"):
        _ = load_model(f"{saved(state, tmp_path)}{qualifier}").card


def test_per_rank_shards_are_named(tmp_path):
    state = made("test_resnet").state_dict()
    halves = {key: value.flatten()[: value.numel() // 2] for key, value in state.items()}
    for rank in (0, 1):
        path = saved(halves, tmp_path / "run", f"model_0000500.rank_{rank}.pth")
        other = saved({}, tmp_path / "dcp" / "iter_5", f"__{rank}_0.distcp")
    flat = saved({"_fsdp_wrapped_module._flat_param": torch.ones(9)}, tmp_path)
    for source in (path, f"{path}@test_resnet", path.parent, other, other.parent, tmp_path / "dcp", flat):
        with pytest.raises(InputError, match="per-rank shard"):
            _ = load_model(source).card


def test_numbered_files_load_together(tmp_path):
    module = made("test_resnet")
    items = list(module.state_dict().items())
    for number in (1, 2):
        save_file(dict(items[number - 1 :: 2]), tmp_path / f"model-0000{number}-of-00002.safetensors")
    model = load_model(f"{tmp_path}/model-00001-of-00002.safetensors@test_resnet")
    assert model.card.weights_hash == hash_weights(module)
