"""transformers' encoders and peft's adapters, with random weights, against their own libraries."""

import json
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from replens.core.errors import InputError
from replens.models import load_model, load_models
from tests.models.running import error, literally, made, pictures, run, standard, survives_saving
from tests.models.test_published import hub_folder, own_view, renamed, shaken

transformers = pytest.importorskip("transformers")
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
VIT = SIZES | {"image_size": 32, "patch_size": 8}
HIERA = {"embed_dim": 8, "image_size": [64, 64], "depths": [1, 1, 1, 1], "num_heads": [1, 1, 1, 1]}
TEXT = SIZES | {"vocab_size": 9, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}


def build(kind, config, settings, **options):
    if not hasattr(transformers, kind):
        pytest.skip(f"this transformers has no {kind}")
    torch.manual_seed(0)
    return shaken(getattr(transformers, kind)(getattr(transformers, config)(**settings), **options)).eval()


def save(module, folder, size=32):
    module.save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": size, "width": size}).save_pretrained(folder)
    return folder


def pixels(model):
    return (
        torch.stack([torch.tensor(model.prepare(image)) for image in pictures()]).permute(0, 3, 1, 2) / 255 - 0.5
    ) / 0.5


def pooled(output):
    return output.pooler_output


def given_to(head):
    """The function that gives what a model's classifier is given."""

    def features(model, images):
        seen = []
        with model.get_submodule(head).register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            model(images)
        return seen[0]

    return features


ENCODERS = {
    "poolformer": (
        "PoolFormerForImageClassification",
        "PoolFormerConfig",
        {"hidden_sizes": [8] * 4, "depths": [1] * 4},
        given_to("classifier"),
    ),
    "cvt": (
        "CvtForImageClassification",
        "CvtConfig",
        {"embed_dim": [8] * 3, "num_heads": [1] * 3, "depth": [1, 2, 3]},
        given_to("classifier"),
    ),
    "swiftformer": (
        "SwiftFormerForImageClassification",
        "SwiftFormerConfig",
        {"embed_dims": [8] * 4, "depths": [1] * 4},
        given_to("head"),
    ),
    "dinov3": ("DINOv3ViTModel", "DINOv3ViTConfig", VIT | {"num_register_tokens": 4}, lambda m, x: pooled(m(x))),
    "dinov3-convnext": (
        "DINOv3ConvNextModel",
        "DINOv3ConvNextConfig",
        {"hidden_sizes": [8] * 4, "depths": [1] * 4},
        lambda m, x: pooled(m(x)),
    ),
    "hiera": ("HieraForImageClassification", "HieraConfig", HIERA, lambda m, x: pooled(m.hiera(x))),
    "beit": ("BeitForImageClassification", "BeitConfig", VIT, lambda m, x: pooled(m.beit(x))),
    "data2vec": (
        "Data2VecVisionForImageClassification",
        "Data2VecVisionConfig",
        VIT,
        lambda m, x: pooled(m.data2vec_vision(x)),
    ),
    "beit-no-pooler": (
        "BeitForMaskedImageModeling",
        "BeitConfig",
        VIT | {"use_mask_token": True},
        lambda m, x: m.beit(x)[0][:, 1:].mean(1),
    ),
    "clip": (
        "CLIPModel",
        "CLIPConfig",
        {"vision_config": VIT, "text_config": TEXT},
        lambda m, x: pooled(m.vision_model(x)),
    ),
    "siglip": (
        "SiglipModel",
        "SiglipConfig",
        {"vision_config": VIT, "text_config": TEXT},
        lambda m, x: pooled(m.vision_model(x)),
    ),
}


@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoder_gives_its_authors_features(name, tmp_path):
    *recipe, features = ENCODERS[name]
    module = build(*recipe)
    model = load_model(f"hf:{save(module, tmp_path / name, 64 if name == 'hiera' else 32)}")
    with torch.no_grad():
        assert error(run(model)[0], features(module, pixels(model))) < 1e-5
    assert survives_saving(model, tmp_path)


def test_naflex_keeps_each_images_proportions(tmp_path):
    vision = SIZES | {"patch_size": 4, "num_patches": 16}
    module = build("Siglip2Model", "Siglip2Config", {"vision_config": vision, "text_config": TEXT})
    module.save_pretrained(tmp_path / "naflex")
    processor = transformers.Siglip2ImageProcessor(patch_size=4, max_num_patches=16)
    processor.save_pretrained(tmp_path / "naflex")

    def expected(images):
        with torch.no_grad():
            features = module.get_image_features(**processor(images, return_tensors="pt"))
        return getattr(features, "pooler_output", features)

    model = load_model(tmp_path / "naflex")
    assert error(run(model)[0], expected(pictures())) < 1e-5
    assert survives_saving(model, tmp_path)
    squares = [image.resize((16, 16)) for image in pictures()]
    assert error(run(load_model(model, image_size=16), images=squares)[0], expected(squares)) < 1e-5


@pytest.mark.parametrize(("channels", "mean", "std"), [(1, [0.4], [0.2]), (1, 0.4, 0.2), (3, 0.4, 0.2)])
def test_one_channel_and_one_mean(channels, mean, std, tmp_path):
    module = build("ViTModel", "ViTConfig", VIT | {"num_channels": channels})
    module.save_pretrained(tmp_path)
    processor = transformers.ViTImageProcessor(size={"height": 48, "width": 48}, image_mean=mean, image_std=std)
    processor.save_pretrained(tmp_path)
    model = load_model(tmp_path, image_size=32)
    images = [np.atleast_3d(image.convert("L" if channels == 1 else "RGB")) for image in pictures()]
    with torch.no_grad():
        expected = module(**processor(images, size={"height": 32, "width": 32}, return_tensors="pt"))[0][:, 0]
    assert error(run(model)[0], expected) < 5e-3  # Grey levels are rounded there, and not here.
    assert survives_saving(model, tmp_path)


def test_the_last_norm_has_timms_name_too(tmp_path):
    module = build("Dinov2Model", "Dinov2Config", VIT)
    model = load_model(save(module, tmp_path))
    with torch.no_grad():
        tokens = module(pixels(model))[0]
    assert error(run(model, ["norm:cls+mean"])[0], torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)) < 1e-5


def test_the_trainers_checkpoints_are_a_series(tmp_path):
    module = build("ViTForImageClassification", "ViTConfig", VIT)
    for step in (1000, 500):
        module.save_pretrained(tmp_path / f"checkpoint-{step}")
    assert load_model(tmp_path).card.preprocessing_source.startswith("a guess")
    save(module, tmp_path)
    models = load_models(tmp_path)
    assert [model.epoch for model in models] == [500, 1000]
    assert models[0].card.fingerprint == load_model(f"hf:{tmp_path}").card.fingerprint


def test_blocks_that_the_configuration_lacks_are_not_dropped(tmp_path):
    module = build("ViTModel", "ViTConfig", VIT)
    module.config.num_hidden_layers = 1
    with pytest.raises(InputError, match="no place for"):
        _ = load_model(save(module, tmp_path)).card


def test_a_pinned_revision_reaches_the_hub():
    assert load_model("mine=hf:facebook/dinov2-small@ed25f3a").request.target == "facebook/dinov2-small@ed25f3a"


def adapted(module, folder, **settings):
    peft = pytest.importorskip("peft")
    model = peft.get_peft_model(module, peft.LoraConfig(r=2, lora_alpha=6, init_lora_weights=False, **settings)).eval()
    model.save_pretrained(folder)
    return model


ATTENTION = r".*\.(query|value|q_proj|v_proj)"


@pytest.mark.parametrize("beside", [True, False])
@pytest.mark.parametrize("extra", [{"bias": "all"}, {"use_dora": True, "modules_to_save": ["classifier", "layernorm"]}])
def test_a_lora_adapter_is_applied(beside, extra, tmp_path):
    module = build("ViTForImageClassification", "ViTConfig", VIT)
    module.name_or_path = str(save(module, tmp_path / "base"))
    plain = run(load_model(tmp_path / "base"))[0]
    folder = tmp_path / ("base" if beside else "adapter")
    shaken_parts = adapted(module, folder, target_modules=ATTENTION, **extra)
    for tensor in shaken_parts.parameters():
        tensor.data += 0.1 * torch.randn_like(tensor) * tensor.requires_grad
    shaken_parts.save_pretrained(folder)
    model = load_model(f"hf:{folder}")
    with torch.no_grad():
        assert error(run(model)[0], module.vit(pixels(model))[0][:, 0]) < 1e-5
    assert error(run(model)[0], plain) > 1e-2
    assert "LoRA" in model.card.mapping
    assert survives_saving(model, tmp_path)


def rewrite_adapter(folder, change):
    state = {key: value.clone() for key, value in load_file(folder / "adapter_model.safetensors").items()}
    save_file(change(state), folder / "adapter_model.safetensors")


def test_an_adapter_from_before_transformers_renamed_its_layers(tmp_path):
    module = build("ViTForImageClassification", "ViTConfig", VIT)
    adapted(module, save(module, tmp_path), target_modules=ATTENTION)
    expected = run(load_model(tmp_path))[0]
    rules = [(r"vit\.layers", "vit.encoder.layer"), ("q_proj", "attention.query"), ("v_proj", "attention.value")]
    rewrite_adapter(tmp_path, lambda state: renamed(state, *rules))
    settings = json.loads((tmp_path / "adapter_config.json").read_text()) | {"target_modules": ["query", "value"]}
    (tmp_path / "adapter_config.json").write_text(json.dumps(settings))
    assert torch.equal(run(load_model(tmp_path))[0], expected)


@pytest.mark.parametrize(
    "change", [lambda state: dict(list(state.items())[1:]), lambda state: renamed(state, (r"\.1\.", ".7."))]
)
def test_an_adapter_applies_whole_or_not_at_all(change, tmp_path):
    module = build("ViTModel", "ViTConfig", VIT)
    adapted(module, save(module, tmp_path), target_modules=ATTENTION)
    rewrite_adapter(tmp_path, change)
    with pytest.raises(InputError, match="LoRA adapter"):
        _ = load_model(tmp_path).card


def test_an_adapter_on_a_timm_model_and_without_peft(tmp_path, monkeypatch):
    module = hub_folder(tmp_path, "test_vit")
    adapted(
        module,
        tmp_path,
        target_modules=["qkv", "fc1"],
        modules_to_save=["head"],
        alpha_pattern={"blocks.1.attn.qkv": 1},
    )
    module.head = torch.nn.Identity()
    for source in (tmp_path, tmp_path / "model.safetensors"):
        assert error(run(load_model(source))[0], literally(module, own_view(module))) < 1e-5
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(InputError, match=r"needs peft.*pip install"):
        _ = load_model(tmp_path).card


def test_an_adapter_alone_is_told_its_base(tmp_path):
    base = load_model("random:test_resnet", image_size=96)
    module = made("test_resnet")
    module.load_state_dict(base.backbone().module.state_dict())
    adapted(module, tmp_path, target_modules=["conv2"])
    with pytest.raises(InputError, match="@NAME"):
        _ = load_model(tmp_path).card
    model = load_model(f"{tmp_path}@random:test_resnet", image_size=96)
    assert error(run(model)[0], literally(module, standard(96))) < 1e-5
