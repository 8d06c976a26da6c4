import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from replens.core.errors import InputError
from replens.models import Preprocessing, load_model
from replens.models.fast.resnet import FusedBlock, Piecewise
from replens.models.fast.vit import ClassTokenBlock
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
def test_a_tap_is_unchanged_by_rewrites_and_in_place_relus(layer, resnet):
    network = (model := handle(resnet)).open([f"{layer}:none", ""])
    tapped, final = network(np.stack([model.prepare(image) for image in pictures()]))
    expected = outputs(resnet, [layer, "avgpool"])
    assert uses(network, FusedBlock)
    assert uses(network, Winograd)
    assert error(tapped, expected[layer]) < 1e-5
    assert error(final, expected["avgpool"].flatten(1)) < 1e-5
    assert (tapped.min() < 0) == (layer not in ("maxpool", "layer1.0"))


@pytest.mark.parametrize(("tap", "shortened"), [("blocks.1:mean", True), ("stage5", True), ("stage5:mean", False)])
def test_vit_taps(tap, shortened, vit):
    model = handle(vit, 64)
    layer, _, how = model.resolve(tap).partition(":")
    tokens = outputs(vit, [layer], 64)[layer]
    tapped, grid, final = run(model, [tap, "blocks.0:none", ""])
    assert uses(model.open([tap, ""]), ClassTokenBlock) == shortened
    assert error(tapped, tokens[:, 0] if how == "cls" else tokens[:, 3:].mean(1)) < 1e-5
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


def test_early_layers_in_pieces(resnet, monkeypatch):
    monkeypatch.setattr("replens.models.fast.resnet._PIXELS_AT_ONCE", 2 * 32 * 32)
    assert uses(handle(resnet).open(["layer3"]), Piecewise)
    assert error(run(handle(resnet), ["layer3:none"])[0], outputs(resnet, ["layer3"])["layer3"]) < 1e-5
