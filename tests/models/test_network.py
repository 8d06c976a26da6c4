import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from replens.compute.device import cuda_arithmetic
from replens.core.errors import InputError
from replens.models import Preprocessing, load_model
from replens.models.fast.onednn import Convolution, Product
from replens.models.fast.winograd import Winograd
from tests.models.running import error, literally, lived_in, made, pictures, run, standard

STAGES = [f"stage{number}" for number in range(1, 6)]


def handle(module, size=32):
    return load_model(module, preprocess=Preprocessing.standard(size))


def outputs(module, layers, size=32, images=None):
    """What each layer first gives in a plain forward pass."""
    module, found = copy.deepcopy(module), {}
    for layer in layers:

        def keep(_module, _inputs, output, layer=layer):
            found.setdefault(layer, output.clone())

        module.get_submodule(layer).register_forward_hook(keep)
    literally(module, standard(size), images)
    return found


def uses(network, kind):
    return any(isinstance(part, kind) for part in network._tapped.modules())


@pytest.fixture(scope="module")
def resnet():
    torch.manual_seed(0)
    return lived_in(torchvision.models.ResNet(torchvision.models.resnet.Bottleneck, [2, 1, 1, 1]))


@pytest.fixture(scope="module")
def vit():
    return made("test_vit", img_size=64, reg_tokens=2, init_values=0.5, qk_norm=True)


@given(count=st.integers(1, 9), height=st.integers(1, 30), width=st.integers(1, 30), channels=st.integers(1, 20))
def test_winograd_is_a_convolution(count, height, width, channels):
    torch.manual_seed(height)
    images, weight, bias = torch.randn(count, channels, height, width), torch.randn(7, channels, 3, 3), torch.randn(7)
    expected = functional.conv2d(images.double(), weight.double(), bias.double(), padding=1)
    assert error(Winograd(weight, bias)(images), expected) < 1e-5


def test_vissl_windows(resnet):
    windows = {
        "relu": (10, 10, 4),
        "layer1": (16, 8, 0),
        "layer2": (13, 5, 0),
        "layer3": (8, 3, 0),
        "layer4": (6, 1, 0),
    }
    model, images = handle(resnet, 224), pictures(1)
    ours = run(model, [f"{stage}:window" for stage in STAGES], images)
    assert [values.numel() for values in ours] == [9216, 9216, 8192, 9216, 8192]
    for values, (layer, whole) in zip(ours, outputs(resnet, windows, 224, images).items(), strict=True):
        assert error(values, functional.avg_pool2d(whole, *windows[layer])) < 1e-5
    smaller = run(handle(resnet, 96), [f"{stage}:window" for stage in STAGES], images)
    assert [values.shape for values in smaller] == [values.shape for values in ours]


@pytest.mark.parametrize("layer", ["conv1", "bn1", "maxpool", "layer1.0", "layer1.1.bn3", "layer2.0.downsample.0"])
def test_a_tap_is_unchanged_by_rewrites_and_in_place_relus(layer, resnet, monkeypatch):
    monkeypatch.setattr("replens.models.fast.onednn.has_avx512", lambda: False)
    network = (model := handle(resnet)).open([f"{layer}:none", ""])
    tapped, final = network(np.stack([model.prepare(image) for image in pictures()]))
    expected = outputs(resnet, [layer, "avgpool"])
    assert uses(network, Convolution)
    assert uses(network, Winograd)
    assert error(tapped, expected[layer]) < 1e-5
    assert error(final, expected["avgpool"].flatten(1)) < 1e-5
    assert (tapped.min() < 0) == (layer not in ("maxpool", "layer1.0"))


@pytest.mark.parametrize("tap", ["blocks.1:mean", "stage5", "stage5:mean", "norm:cls+mean", "blocks.2.mlp.fc1"])
def test_vit_taps(tap, vit):
    model = handle(vit, 64)
    layer, _, how = model.resolve(tap).partition(":")
    tokens = outputs(vit, [layer], 64)[layer]
    tapped, grid, final = run(model, [tap, "blocks.0:none", ""])
    assert uses(model.open([tap, ""]), Product)
    parts = {"cls": tokens[:, 0], "mean": tokens[:, 3:].mean(1)}
    assert error(tapped, torch.cat([parts[name] for name in how.split("+")], 1)) < 1e-5
    assert error(grid.flatten(2).transpose(1, 2), outputs(vit, ["blocks.0"], 64)["blocks.0"][:, 3:]) < 1e-5
    assert error(final, literally(vit, standard(64))) < 1e-5


@pytest.mark.parametrize(
    ("name", "options", "stages"),
    [
        ("test_efficientnet", {}, ["blocks.0", "blocks.1", "blocks.2", "blocks.3", "blocks.4"]),
        ("test_convnext", {}, ["stem", "stages.0", "stages.1", "stages.2", "stages.3"]),
        ("test_resnet", {}, ["act1", "layer1", "layer2", "layer3", "layer4"]),
        ("resnetv2_18", {"layers": [1, 1, 1, 1]}, None),
        ("swin_tiny_patch4_window7_224", {"img_size": 64, "embed_dim": 24, "depths": (1, 1, 1, 1)}, None),
    ],
)
def test_other_families(name, options, stages):
    module = made(name, **options)
    model = handle(module, 64)
    assert len(model.card.stages) == 5
    assert model.card.stages == (stages or model.card.stages)
    final, *ours = run(model, ["", *STAGES])
    assert error(final, literally(module, standard(64))) < 1e-5
    for values, whole in zip(ours, outputs(module, model.card.stages, 64).values(), strict=True):
        assert error(values, whole.mean((1, 2) if "swin" in name else (2, 3))) < 1e-5


def test_tap_names(resnet):
    model = handle(resnet)
    assert model.resolve("res5") == model.resolve("stage5") == model.resolve("layer4") == "layer4:mean"
    assert (model.resolve("conv1"), model.resolve("stage1:window")) == ("conv1:mean", "relu:window")
    refused = {"layr4": "'layer4'", "layer4:windo": "'window'", "layer4:cls": "no class token", "clusters": "SwAV"}
    for tap, message in refused.items():
        with pytest.raises(InputError, match=message):
            model.resolve(tap)


class Small(nn.Module):
    """Reads its convolution's output twice for bright images only, and keeps state between its layers."""

    def __init__(self, finish=None):
        super().__init__()
        self.conv, self.norm, self.drop = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.Dropout()
        self.finish = finish or nn.Identity()
        lived_in(self).train()

    def forward(self, images):
        self.early = self.conv(images)
        bright = images.mean((1, 2, 3), keepdim=True) > 2
        return self.finish(self.drop(self.norm(self.early)) + bright * self.early).mean((2, 3))


def test_a_users_module_is_left_alone_and_never_rewritten():
    module, images = Small(), [*pictures(6), pictures(1)[0].point(lambda _: 255)]
    before = copy.deepcopy(module.state_dict())
    model = load_model(module, preprocess=standard(32))
    together, alone = run(model, images=images)[0], run(model, images=images[-1:])[0]
    assert module.training
    assert module.conv.weight.requires_grad
    assert not module.conv._forward_hooks
    assert all(torch.equal(value, before[key]) for key, value in module.state_dict().items())
    assert error(together[-1:], alone) < 1e-6
    assert error(together, literally(module, standard(32), images)) < 1e-6


def test_a_module_is_known_by_what_it_computes():
    def key(finish):
        torch.manual_seed(0)
        return handle(Small(finish)).card.fingerprint

    assert key(torch.relu) == key(torch.relu) != key(torch.tanh)


@pytest.mark.parametrize(
    "finish", [functional.dropout, lambda maps: maps - maps.mean(0), lambda maps: maps + torch.rand(1) / 10]
)
def test_features_that_are_random_or_depend_on_the_batch_are_refused(finish):
    with pytest.raises(InputError, match="different features"):
        _ = handle(Small(finish)).card


def test_a_module_needs_its_preprocessing():
    with pytest.raises(InputError, match="preprocess="):
        _ = load_model(Small()).card
    with pytest.raises(InputError, match="function of Small gives 32"):
        _ = load_model(Small(), preprocess=standard(32), image_size=48).card
    assert load_model(nn.DataParallel(made("test_resnet", num_classes=7))).card.width == 96


def test_a_rewrite_that_disagrees_is_dropped(resnet, monkeypatch):
    monkeypatch.setattr("replens.models.fast.onednn.has_avx512", lambda: False)
    monkeypatch.setattr(Winograd, "forward", lambda self, images: images.clone())
    assert error(run(handle(resnet), ["layer4:none"])[0], outputs(resnet, ["layer4"])["layer4"]) < 1e-5


def test_the_pass_stops_after_the_last_tap():
    calls = []
    model = handle(Small(lambda maps: calls.append(1) or maps))
    network = model.open(["norm"])
    calls.clear()
    assert network(np.zeros((1, 32, 32, 3), np.uint8))[0].shape == (1, 16)
    assert not calls


def test_threads_chunks_and_autograd(resnet):
    network = handle(resnet).open(["stage2:window", "", ""])
    batch = np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)
    expected = network(batch)
    network.batch_size = 2
    with ThreadPoolExecutor(2) as pool:
        parts = list(pool.map(network, np.split(batch, 4)))
    for ours, reference in zip(zip(*parts, strict=True), expected, strict=True):
        assert error(torch.cat(ours), reference) < 1e-5
    assert network(batch[:0])[1].shape == (0, 2048)
    head = nn.Linear(2048, 2)
    head(expected[1]).sum().backward()
    assert head.weight.grad.any()


def test_reduced_precision():
    model = handle(made("test_resnet"))
    half = run(model, precision="bfloat16")[0]
    assert half.dtype == torch.float32
    assert 1e-5 < error(half, run(model)[0]) < 5e-2
    with pytest.raises(InputError, match="'bfloat16'"):
        model.open([""], precision="bfloat")


def test_a_nan_in_one_input_reaches_its_features(resnet):
    batch = np.ones((3, 3, 32, 32), np.float32)
    batch[1, 0, 5, 5] = np.nan
    features = load_model(resnet, preprocess=standard(32)).open([""])(batch)[0]
    assert features.isnan().any(1).tolist() == [False, True, False]


@pytest.mark.filterwarnings("ignore")
def test_scripted_and_weight_normed_modules():
    for module in (torch.jit.script(nn.Sequential(nn.Conv2d(3, 4, 3))), nn.utils.weight_norm(nn.Conv2d(3, 4, 3))):
        assert error(run(handle(module))[0], literally(module, standard(32)).mean((2, 3))) < 1e-5


@pytest.mark.parametrize(
    ("build", "layers", "axes"),
    [
        (lambda: made("test_convnext", dims=(8, 16, 8, 8)), ["stem", "stages.1", "stages.1.blocks.0"], (2, 3)),
        (
            lambda: made("test_convnext", dims=(8, 16, 8, 8)),
            ["stages.1.blocks.0.norm", "stages.1.blocks.0.mlp"],
            (1, 2),
        ),
        (
            lambda: made("swin_tiny_patch4_window7_224", img_size=128, embed_dim=8, depths=(1, 2), num_heads=(1, 1)),
            ["layers.1", "layers.1.downsample", "layers.1.blocks.0.drop_path1", "layers.1.blocks.1", "norm"],
            (1, 2),
        ),
        (
            lambda: torchvision.models.SwinTransformer([4, 4], 8, [1, 1], [1, 1], [4, 4]),
            ["features.2", "features.3", "norm"],
            (1, 2),
        ),
        (lambda: torchvision.models.SwinTransformer([4, 4], 8, [1, 1], [1, 1], [4, 4]), ["permute"], (2, 3)),
    ],
)
def test_a_cube_is_pooled_over_its_positions(build, layers, axes):
    module = build()
    expected = outputs(module, layers, 128)
    assert expected[layers[-1]].shape[1:] == (16, 16, 16)
    for values, layer in zip(run(handle(module, 128), layers), layers, strict=True):
        assert error(values, expected[layer].mean(axes)) < 1e-4


@pytest.mark.parametrize("count", [2, 3, 4])
def test_the_stages_of_a_short_network_include_the_last(count):
    stages = [nn.Sequential(nn.Conv2d(3, 3, 3, 2, 1), nn.ReLU()) for _ in range(count)]
    card = handle(nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten())).card
    assert [card.resolve(tap).split(":")[0][0] for tap in card.stage_taps()] == [str(i) for i in range(count)]


@pytest.mark.parametrize(
    ("name", "layer", "pooling"),
    [("test_resnet", "layer4", "the mean over positions"), ("test_vit", "norm", "the class token")],
)
def test_the_card_counts_operations_and_says_what_the_features_are(name, layer, pooling):
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        made(name)(torch.zeros(1, 3, 160, 160))
    card = load_model(f"random:{name}").card
    assert (card.operations, card.layer, card.pooling) == (counter.get_total_flops(), layer, pooling)


def test_a_small_job_skips_the_rewrites_and_takes_tensors(resnet):
    model = handle(resnet)
    batch = np.stack([model.prepare(image) for image in pictures()])
    few, many = model.open([""], images=3), model.open([""], images=10_000)
    assert (few.accelerated, many.accelerated) == (False, True)
    assert error(few(torch.from_numpy(batch))[0], many(batch)[0]) < 1e-5


@pytest.mark.parametrize("failure", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory (MPS alloc")])
def test_chunks_shrink_when_memory_runs_out(failure):
    def finish(maps):
        if len(maps) > 2:
            raise failure
        return maps

    network = handle(Small(finish)).open([""])
    assert network(np.zeros((9, 32, 32, 3), np.uint8))[0].shape == (9, 16)
    assert network.batch_size <= 2


@pytest.mark.parametrize("works", [True, False])
def test_compiling_keeps_taps_and_falls_back(works, vit, monkeypatch):
    def backend(graph, _inputs):
        assert works
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    model, taps = handle(vit, 64), ["blocks.1:mean", ""]
    network = model.open(taps, compile=True)
    found = network(np.stack([model.prepare(image) for image in pictures()]))
    assert bool(network.compiled) == works
    assert all(error(*pair) < 1e-5 for pair in zip(found, run(model, taps), strict=True))


def test_float16_is_refused_where_it_overflows():
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.GroupNorm(1, 4))
    assert run(handle(module), precision="float16")[0].isfinite().all()
    module[0].weight.data *= 1e6
    with pytest.raises(InputError, match=r"overflows in float16.*bfloat16"):
        handle(module).open([""], precision="float16")


@pytest.mark.parametrize(("precision", "flag"), [("float32", "ieee"), ("tf32", "tf32")])
def test_cuda_flags_are_set_and_put_back(precision, flag):
    backends = (torch.backends.cuda.matmul, torch.backends.cudnn.conv)
    before = [backend.fp32_precision for backend in backends], torch.backends.cudnn.allow_tf32
    with cuda_arithmetic(precision):
        assert {backend.fp32_precision for backend in backends} == {flag}
    assert ([backend.fp32_precision for backend in backends], torch.backends.cudnn.allow_tf32) == before


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("tf32", 1e-2), ("float16", 3e-2)])
def test_a_device_agrees_with_the_cpu(accelerator, precision, tolerance, resnet, vit):
    device, taps = torch.device(accelerator).type, ["stage3", "stage2:window", ""]
    for model in (handle(resnet, 64), handle(vit, 64)):
        batch = torch.from_numpy(np.stack([model.prepare(image) for image in pictures()])).to(device)
        found = model.open(taps, device, precision)(batch)
        assert {values.device.type for values in found} == {device}
        for values, expected in zip(found, run(model, taps), strict=True):
            assert error(values.cpu(), expected) < tolerance


class Scaled(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.factors = torch.tensor([1.0, 2.0, 3.0], device=device)  # no buffer, so `to` leaves it behind

    def forward(self, images):
        return images.mean((2, 3)) * self.factors


def test_a_tensor_kept_as_a_plain_attribute_follows_its_module(cuda):
    expected = literally(Scaled("cpu"), standard(32))
    for model in (handle(Scaled("cpu")), handle(Scaled(cuda))):
        batch = np.stack([model.prepare(image) for image in pictures()])
        for device in ("cpu", cuda):
            assert error(model.open([""], device)(batch)[0].cpu(), expected) < 1e-5


def test_a_handle_that_is_kept_open_loads_once_and_still_pickles():
    model = load_model("random:test_resnet", image_size=32)
    kept = model.kept_open()
    assert kept.open([""], images=1) is kept.open([""], images=500) is not kept.open(["stage3"])
    assert model.open([""]) is not model.open([""])
    assert torch.equal(run(pickle.loads(pickle.dumps(kept)))[0], run(kept)[0])
