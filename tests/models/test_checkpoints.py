import argparse
import collections
import io
import os
import pickle
import struct
import tarfile

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional
from torchvision.models import get_model, get_model_weights

from replens.core.errors import InputError, ReplensError
from replens.models import Preprocessing, load_model, zoo
from replens.models.checkpoints.reading import read_checkpoint
from replens.models.request import Request
from replens.models.sources.checkpoint import from_file, from_zoo
from tests.models.running import error, literally, lived_in, made, prefixed, run, standard


@pytest.fixture(scope="module")
def net():
    return made("resnet18")


@pytest.fixture(scope="module")
def state(net):
    return net.state_dict()


@pytest.fixture(scope="module")
def other(state):
    return state | {"conv1.weight": -state["conv1.weight"]}


@pytest.fixture
def save(tmp_path):
    def write(content, name="weights.pth", **options):
        torch.save(content, tmp_path / name, **options)
        return tmp_path / name

    yield write
    for path in tmp_path.iterdir():
        path.unlink()


def loaded(path, **options):
    return from_file(Request("checkpoint", str(path), **options))


def holds(backbone, state):
    return all(torch.equal(value, state[key]) for key, value in backbone.module.state_dict().items())


def sequential(state):
    names = {"conv1": 0, "bn1": 1, "layer1": 4, "layer2": 5, "layer3": 6, "layer4": 7}
    return {f"{names[key.split('.')[0]]}.{key.partition('.')[2]}": value for key, value in state.items()}


HEAD = {"fc.0.weight": torch.ones(4, 512), "fc.2.weight": torch.ones(2, 4)}
FORMATS = {
    "torchvision": lambda s, o: s | {"fc.weight": torch.ones(9, 512), "fc.bias": torch.ones(9)},
    "old": lambda s, o: {key: value for key, value in s.items() if "tracked" not in key},
    "ddp-compiled": lambda s, o: {"model": prefixed("module._orig_mod.", s), "epoch": 3},
    "unseen": lambda s, o: [{"a": {"b": prefixed("my.own.trunk.", s)}}],
    "vissl": lambda s, o: {
        "classy_state_dict": {"base_model": {"model": {"trunk": prefixed("_feature_blocks.", s), "heads": HEAD}}}
    },
    "moco": lambda s, o: {"state_dict": prefixed("module.encoder_k.", o) | prefixed("module.encoder_q.", s | HEAD)},
    "simsiam": lambda s, o: {"state_dict": prefixed("module.encoder.", s | HEAD) | prefixed("module.predictor.", HEAD)},
    "swav": lambda s, o: prefixed("module.", s | prefixed("projection_head.", HEAD)),
    "barlow-twins": lambda s, o: {"model": prefixed("module.backbone.", s) | prefixed("module.projector.", HEAD)},
    "dino": lambda s, o: {"student": prefixed("module.backbone.", o), "teacher": prefixed("backbone.", s)},
    "solo-learn": lambda s, o: {"state_dict": prefixed("momentum_backbone.", o) | prefixed("backbone.", s)},
    "lightly-dino": lambda s, o: {"state_dict": prefixed("student_backbone.", o) | prefixed("backbone.", s)},
    "lightly-sequential": lambda s, o: {"state_dict": prefixed("backbone.", sequential(s))},
    "mmselfsup": lambda s, o: {
        "state_dict": prefixed("target_net.module.0.", o) | prefixed("backbone.", s) | prefixed("online_net.0.", s)
    },
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_published_weights(name, state, other, save):
    assert holds(loaded(save(FORMATS[name](state, other))), state)


@pytest.fixture(scope="module")
def real():
    return timm.create_model("resnet50.tv_in1k", pretrained=True, num_classes=0).state_dict()


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_real_weights_download_in_every_format(name, real, save, served, tmp_path, monkeypatch):
    save(FORMATS[name](real, real | {"conv1.weight": -real["conv1.weight"]}))
    (tmp_path / "zoo.toml").write_text(f'[real]\nurl = "{served}/weights.pth"')
    monkeypatch.setenv("REPLENS_ZOO", str(tmp_path / "zoo.toml"))
    backbone = from_zoo(Request("zoo", "real"))
    zoo.entry("real").path.unlink()
    assert (backbone.architecture, backbone.preprocessing) == ("resnet50", Preprocessing())
    assert holds(backbone, real)


def test_wrapping_changes_neither_features_nor_fingerprint(net, state, other, save, tmp_path):
    save_file(state, tmp_path / "bare.safetensors")
    bare = load_model(tmp_path / "bare.safetensors", image_size=32)
    path = save(FORMATS["moco"](state, other), "moco.pth.tar", _use_new_zipfile_serialization=False)
    wrapped = load_model(f"{path}@resnet18", image_size=32)
    assert bare.card.fingerprint == wrapped.card.fingerprint
    assert "module.encoder_q." in wrapped.card.mapping
    assert "#encoder_k" in wrapped.card.mapping
    assert (wrapped.name, wrapped.standard_view) == ("moco", 32)
    assert error(run(wrapped)[0], literally(net, standard(32))) < 1e-5


def test_the_convention_can_be_overridden(state, other, save):
    path = save(FORMATS["dino"](state, other))
    assert holds(loaded(path, weights="student"), other)
    assert load_model(f"{path}#student").request == load_model(path, weights="student").request
    assert load_model(path, weights="student").source == f"{path}#student"
    with pytest.raises(InputError, match="Did you mean 'student'"):
        loaded(path, weights="studnet")


def test_two_backbones_without_a_convention_are_not_guessed_between(state, other, save):
    path = save({"model": state, "ema": other})
    with pytest.raises(InputError, match=r"#model.*#ema"):
        loaded(path)
    assert holds(loaded(path, weights="ema"), other)


@pytest.mark.parametrize("architecture", [None, "resnet18"])
def test_a_broken_teacher_is_not_replaced_by_its_student(architecture, state, save):
    broken = {key: value for key, value in state.items() if key != "layer1.0.conv1.weight"}
    with pytest.raises(InputError, match=r"lacks layer1\.0\.conv1\.weight"):
        loaded(save({"teacher": broken, "student": state}), architecture=architecture)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layer3.2.conv1.weight": torch.ones(1)}, r"no place for layer3\.2\.conv1"),
        ({"layer1.0.se.fc1.weight": torch.ones(1)}, r"no place for layer1\.0\.se"),
        ({"bn1.bias": torch.ones(3)}, r"shapes differ for bn1\.bias"),
        ({"bn1.bias": torch.full([64], torch.nan)}, r"NaN.*bn1\.bias"),
    ],
)
def test_weights_load_completely_or_not_at_all(change, message, state, save):
    with pytest.raises(InputError, match=message):
        loaded(save(state | change), architecture="resnet18")


def test_other_architectures_are_named(save):
    state = made("test_efficientnet").state_dict()
    path = save({"net": state})
    with pytest.raises(InputError, match="@ARCHITECTURE"):
        loaded(path)
    with pytest.raises(InputError, match="Did you mean 'test_efficientnet'"):
        loaded(path, architecture="test_eficientnet")
    assert holds(loaded(path, architecture="test_efficientnet"), state)


def test_a_torchvision_architecture_is_named(save):
    net = lived_in(get_model("shufflenet_v2_x0_5", num_classes=3))
    path = save({"state_dict": prefixed("model.", net.state_dict())})
    net.fc = nn.Identity()
    view = get_model_weights("shufflenet_v2_x0_5").DEFAULT.transforms()
    assert error(run(load_model(f"{path}@torchvision:shufflenet_v2_x0_5"))[0], literally(net, view)) < 1e-5


def test_a_caffe_style_resnet_is_refused(state, save):
    def written_in(style):
        config = f"model = dict(backbone=dict(type='ResNet', depth=18, style='{style}'))"
        return save({"meta": {"cfg": config}, "state_dict": prefixed("backbone.", state)})

    assert holds(loaded(written_in("pytorch")), state)
    with pytest.raises(InputError, match="caffe-style"):
        loaded(written_in("caffe"))


def test_an_mmselfsup_vit(save):
    state = made("vit_tiny_patch16_224", img_size=32).state_dict()
    state = {key: torch.randn_like(value) for key, value in state.items()}  # so that no two norms are alike
    theirs = {"blocks.": "layers.", "patch_embed.proj.": "patch_embed.projection.", "norm.": "ln1."}
    theirs |= {"norm1.": "ln1.", "norm2.": "ln2.", "mlp.fc1.": "ffn.layers.0.0.", "mlp.fc2.": "ffn.layers.1."}
    renamed = state
    for ours, name in theirs.items():
        renamed = {key.replace(ours, name): value for key, value in renamed.items()}
    neck = {"neck.decoder_blocks.0.ffn.layers.0.0.weight": torch.ones(1)}
    assert holds(loaded(save({"state_dict": prefixed("backbone.", renamed) | neck})), state)


def test_a_small_stem_is_asked_about(save):
    net = made("resnet18")
    net.conv1, net.maxpool = nn.Conv2d(3, 64, 3, padding=2, bias=False), nn.Identity()
    path = save(net.state_dict())
    with pytest.raises(InputError, match="@resnet18-solo-cifar"):
        loaded(path)
    images = torch.randn(1, 3, 16, 16)
    assert error(loaded(path, architecture="resnet18-solo-cifar").module(images), net(images)) < 1e-6


def test_a_vit_is_recognised_and_resampled_but_registers_are_not_dropped(save):
    state = made("vit_tiny_patch16_224", img_size=64).state_dict()
    backbone = loaded(save(state))
    assert holds(backbone, state)
    assert (backbone.architecture, backbone.preprocessing) == ("vit_tiny_patch16_224", Preprocessing(64, 73, "bicubic"))
    assert loaded(save(state), image_size=32).module.pos_embed.shape == (1, 5, 192)
    with pytest.raises(InputError, match="no place for register_tokens"):
        loaded(save(state | {"register_tokens": torch.ones(1, 4, 192)}))


@pytest.mark.slow
def test_the_heads_of_a_vit_s_are_not_guessed(save):
    state = made("vit_small_patch16_224", img_size=32).state_dict()
    assert loaded(save(state)).module.blocks[0].attn.num_heads == 6
    state["pos_embed"][0, 0] = 0
    with pytest.raises(InputError, match="12 heads in MoCo v3"):
        loaded(save(state))
    assert loaded(save(prefixed("module.base_encoder.", state))).module.blocks[0].attn.num_heads == 12


@pytest.mark.slow
def test_dinov2_with_registers_and_chunked_blocks(save):
    net = made("vit_small_patch14_reg4_dinov2", img_size=28, init_values=0.5)
    state = {key.replace("blocks.", "blocks.0."): value for key, value in net.state_dict().items()}
    position = torch.randn(1, 1, 384)
    state["pos_embed"] = torch.cat([position, state["pos_embed"]], 1)
    state["cls_token"] = state["cls_token"] - position
    state["register_tokens"], state["mask_token"] = state.pop("reg_token"), torch.ones(1, 384)
    images = torch.randn(2, 3, 28, 28)
    assert error(loaded(save({"teacher": prefixed("backbone.", state)})).module(images), net(images)) < 1e-4


@pytest.mark.parametrize(
    ("trunk", "head", "names"),
    [
        ("module.", "module.", ["prototypes"]),
        ("module.", "module.", [f"prototypes.prototypes{i}" for i in range(3)]),
        ("model.trunk._feature_blocks.", "model.heads.0.", ["prototypes0"]),
    ],
)
def test_clustering_heads(trunk, head, names, net, state, save):
    projection = nn.Sequential(nn.Linear(512, 64), nn.BatchNorm1d(64, momentum=1), nn.ReLU(), nn.Linear(64, 16))
    features = literally(net, standard(32))
    projection(features)
    embedded = functional.normalize(projection.eval()(features))
    prototypes = {f"{name}.weight": torch.randn(30, 16) for name in names}
    heads = prefixed("projection_head.", projection.state_dict()) | prototypes
    model = load_model(save(prefixed(trunk, state) | prefixed(head, heads)), image_size=32)
    assert model.card.cluster_heads == [30] * len(names)
    expected = torch.stack([(embedded @ weight.T).argmax(1) for weight in prototypes.values()], 1)
    assert torch.equal(run(model, ["stage1", "clusters"])[1], expected.float())


def test_a_file_overwritten_in_place_is_another_model(state, other, save):
    path = save(state)
    first, stale = load_model(path, image_size=32), load_model(path, image_size=32)
    assert first.card == stale.card
    first.open([""])
    save(other)
    assert load_model(path, image_size=32).card.fingerprint != first.card.fingerprint
    with pytest.raises(ReplensError, match="have changed"):
        stale.open([""])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


class Settings(dict):
    pass


class History(list):
    pass


@pytest.mark.parametrize("zipped", [True, False])
def test_no_code_from_a_file_runs(zipped, save, tmp_path):
    weight = torch.arange(6.0).view(2, 3).T
    loop = []
    loop.append(loop)
    content = {
        "args": argparse.Namespace(lr=np.float64(0.1), sizes=np.arange(3), device=torch.device("cpu")),
        "trap": Trap(tmp_path / "ran"),
        "rest": [
            History([1, 2]),
            {1, 2},
            collections.deque([1]),
            collections.defaultdict(list),
            loop,
            b"\xff",
            range(3),
        ],
        "nested": Settings(weight=nn.Parameter(weight), half=weight.bfloat16()),
        "whole": nn.Sequential(nn.Linear(1, 1)),
    }
    tensors = read_checkpoint(save(content, _use_new_zipfile_serialization=zipped)).tensors
    assert not (tmp_path / "ran").exists()
    assert set(tensors) == {"nested.weight", "nested.half", "whole.0.weight", "whole.0.bias"}
    assert torch.equal(tensors["nested.weight"], weight)


def test_the_old_tar_format(tmp_path):
    weight = torch.arange(6.0).view(2, 3)

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return "2" if value is weight else None

    def pickled(*values):
        return b"".join(pickle.dumps(value, 2) for value in values)

    Pickler(main := io.BytesIO(), 2).dump({"weight": weight, "trap": Trap(tmp_path / "ran")})
    members = {
        "storages": pickled(1, (1, "cpu", torch.FloatStorage)) + struct.pack("<q6f", 6, *range(6)) + pickled([]),
        "tensors": pickled(1, (2, 1, torch.FloatTensor)) + struct.pack("<2i5q", 2, 0, 2, 3, 3, 1, 0),
        "pickle": main.getvalue(),
    }
    with tarfile.open(tmp_path / "old.pth", "w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    assert torch.equal(read_checkpoint(tmp_path / "old.pth").tensors["weight"], weight)
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore")
def test_files_that_are_no_checkpoints(save, tmp_path):
    torch.jit.script(nn.Linear(1, 1)).save(tmp_path / "program.pt")
    with pytest.raises(InputError, match="TorchScript"):
        read_checkpoint(tmp_path / "program.pt")
    with pytest.raises(InputError, match="no tensors"):
        read_checkpoint(save({"epoch": 1}))
    path = save({"weight": torch.ones(999)})
    for content in (path.read_bytes()[:2000], b"", b"Not found"):
        path.write_bytes(content)
        with pytest.raises(InputError, match="arrived whole"):
            read_checkpoint(path)
