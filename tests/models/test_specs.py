import hashlib
import json
import re
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torchvision.models import DenseNet, VisionTransformer, get_model, get_model_weights

from replens.core import registry, runs
from replens.core.errors import InputError
from replens.core.features import Features
from replens.models import Preprocessing, list_models, load_model, load_models, zoo
from replens.models import model as handles
from replens.models.backbone import Backbone, hash_weights
from replens.models.building import without_classifier
from tests.models.running import error, literally, lived_in, made, pictures, prefixed, run, standard


def touch(folder, *names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).touch()
    return folder


def write_run(folder, seed=0, **changes):
    settings = {"objective": "simclr", "arch": "test_resnet", "arch_options": {"output_stride": 16}, "seed": seed}
    settings |= {"image_size": 32, "mean": [0.5] * 3, "std": [0.25] * 3, "schedule": "constant", "lr": 0.1} | changes
    touch(folder / "snapshots")
    (folder / runs.SETTINGS_FILE).write_text(json.dumps({"format": 1, "settings": settings}))
    (folder / runs.LOG_FILE).write_text("epoch,loss,images,flops,seconds\n0,,0,0,0\n1,1,9,5,1\n2,1,18,10,2\n")
    net = made("test_resnet", seed, output_stride=16)
    for epoch in (0, 2):
        save_file(net.state_dict(), runs.snapshot_path(folder, epoch))
    return net


def test_a_known_card_needs_no_torch():
    card = load_model("random:test_resnet", image_size=32).card
    script = """
import sys
from PIL import Image
from replens.models import list_models, load_model
model = load_model("random:test_resnet", image_size=32)
model.resolve("stage2"), model.input_key, model.prepare(Image.new("RGB", (9, 9))), list_models(), load_model("swav-800")
print(model.card.fingerprint, {"torch", "timm"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == f"{card.fingerprint} set()"


def test_random_is_seeded_and_leaves_the_generator_alone():
    before = torch.get_rng_state()
    first, again, second = (run(load_model("random:test_resnet", image_size=32, seed=seed))[0] for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, second)
    assert torch.equal(before, torch.get_rng_state())
    seeded = load_model("random:test_resnet", seed=1)
    assert load_model(seeded.source, seed=5).request == seeded.request


def test_a_card_and_an_open_share_one_load_within_a_budget(monkeypatch):
    loads = []

    @registry.models.register("mine")
    def mine(request):
        loads.append(request.target)
        return Backbone(made("test_resnet", int(request.target)), "mine", Preprocessing.standard(32))

    try:
        load_model("mine:0").open([""])
        assert loads == ["0"]
        monkeypatch.setattr(handles, "_HELD_BYTES", 3 << 20)
        assert len({load_model(f"mine:{seed}").card.fingerprint for seed in range(4)}) == 4
        assert sum(backbone.bytes for backbone in handles._held.values()) <= 3 << 20
    finally:
        registry.models.unregister("mine")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("resnet50.tv_in1", "'resnet50.tv_in1k'"),
        ("resnet50.TV_in1k_", "Did you mean"),
        ("moco-v2-80", "'moco-v2-800'"),
        ("random:resnt18", "'resnet18'"),
        ("torchvison:resnet50", "'torchvision'"),
        ("torchvision:resnet5", "'resnet50'"),
        ("torchvision:resnet50.V1", "IMAGENET1K_V1"),
        ("facebook/dinov2-small", "hf:facebook/dinov2-small"),
        ("wieghts.pth", "'weights.pth'"),
        ("resnet18.tv_in1k#student", "only to a checkpoint"),
        ("name=", "names no model"),
        (".", "name its file"),
        (3, "got int"),
    ],
)
def test_bad_specs(spec, message, tmp_path, monkeypatch):
    monkeypatch.chdir(touch(tmp_path, "weights.pth"))
    with pytest.raises(InputError, match=message):
        _ = load_model(spec).card


def test_names_and_sources(tmp_path, monkeypatch):
    monkeypatch.chdir(touch(tmp_path, "epoch=4-step=5.ckpt", "a@b#c.pth"))
    model = load_model("epoch=4-step=5.ckpt@resnet18")
    assert (model.name, model.source) == ("epoch=4-step=5", f"{tmp_path}/epoch=4-step=5.ckpt@resnet18")
    assert load_model(model.source).request == model.request
    named = load_model("my model=a@b#c.pth#teacher@resnet50")
    assert (named.name, named.request.weights, named.request.architecture) == ("my model", "teacher", "resnet50")
    assert load_model(model) is model
    assert load_model(model, name="x", image_size=64).request.image_size == 64
    assert model.request.image_size is None
    with pytest.raises(InputError, match="whole number"):
        load_model(model, image_size=0)


@pytest.mark.parametrize(
    ("names", "unit", "positions"),
    [
        (["epoch=10-step=900.ckpt", "epoch=9-step=800.ckpt", "last.ckpt"], "epoch", [9, 10]),
        (["checkpoint_0099.pth.tar", "checkpoint_0009.pth.tar", "._checkpoint_0001.pth.tar"], "epoch", [9, 99]),
        (["resnet50_100ep.pth", "resnet50_20ep.pth", "notes_5ep.txt"], "epoch", [20, 100]),
        (["swav_800ep_iter_50.pt", "swav_800ep_iter_100.pt"], "step", [50, 100]),
        (["model_phase5.torch", "model_final_checkpoint_phase99.torch"], "epoch", [5, 99]),
    ],
)
def test_a_folder_is_a_series(names, unit, positions, tmp_path):
    models = load_models(f"{touch(tmp_path / 'mine', *names)}@resnet50")
    assert [model.epoch for model in models] == positions
    assert {(m.name, m.unit, m.replicate, m.request.architecture) for m in models} == {("mine", unit, None, "resnet50")}
    assert load_model(models[0].source).request == models[-1].request


@pytest.mark.parametrize(
    ("names", "message"), [(["resnet18.pth", "resnet50.pth"], "no checkpoints"), (["a_ep1.pt", "b_ep1.pt"], "both")]
)
def test_a_folder_of_unrelated_files_is_no_series(names, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_models(touch(tmp_path, *names))


def test_runs_and_replicates(tmp_path):
    net, _ = write_run(tmp_path / "a", seed=7), write_run(tmp_path / "b", seed=3)
    models = load_models(tmp_path)
    assert [(m.replicate, m.epoch, m.flops) for m in models] == [(3, 0, 0), (3, 2, 10), (7, 0, 0), (7, 2, 10)]
    assert models[-1].card == load_model(runs.snapshot_path(tmp_path / "a", 2)).card
    view = standard(32)
    view.transforms[0].size, view.transforms[3].mean, view.transforms[3].std = 32, [0.5] * 3, [0.25] * 3
    assert error(run(models[-1])[0], literally(net, view)) < 1e-5


@pytest.mark.parametrize("change", [{"objective": "supervised"}, {"lr": 0.3}, {"images_key": "other"}])
def test_runs_of_two_recipes_are_not_averaged_as_seeds(change, tmp_path):
    write_run(tmp_path / "a", 0, epochs=2, data="photos")
    write_run(tmp_path / "b", 1, epochs=9, data="moved")
    assert len(load_models(tmp_path)) == 4
    write_run(tmp_path / "c", 2, **change)
    with pytest.raises(InputError, match=f"differ in {next(iter(change))},"):
        load_models(tmp_path)


@pytest.mark.parametrize("names", [("seed0", "seed1"), ("moco-Run_9", "moco-Run_10"), ("0", "1")])
def test_other_programs_folders_are_seeds_if_named_so(names, tmp_path):
    for name in names:
        touch(tmp_path / name, "epoch-1.pth")
    assert [model.replicate for model in load_models(tmp_path)] == [0, 1]


@pytest.mark.parametrize(
    "names",
    [("moco", "swav"), ("resnet18", "resnet50"), ("0.1", "0.3"), ("moco-seed0", "swav-seed1"), ("vit_s8", "vit_s16")],
)
def test_other_programs_folders_are_otherwise_not_averaged(names, tmp_path):
    for name in names:
        touch(tmp_path / name, "epoch-1.pth")
    with pytest.raises(InputError, match="model of its own"):
        load_models(tmp_path)


def test_stored_features(tmp_path):
    features = Features.from_array(np.eye(3, 5, dtype=np.float32), ["a", "b", "c"])
    features.save(tmp_path / "made.npz")
    model = load_model(tmp_path / "made.npz")
    assert (model.name, model.card.width, model.resolve(""), model.standard_view) == ("made", 5, "", None)
    assert model.card == load_model(features).card
    for attempt in (lambda: model.prepare(pictures(1)[0]), lambda: model.open([""]), lambda: model.resolve("stage1")):
        with pytest.raises(InputError, match="stored features"):
            attempt()


def test_the_zoo_is_complete():
    entries = zoo.entries().values()
    assert len({entry.url for entry in entries}) == len(list_models()) == 17
    assert all(entry.licence and entry.citation and entry.url.startswith("https://") for entry in entries)
    assert {"resnet50.tv_in1k", "dino-resnet50"} <= set(list_models("resnet50"))


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_zoo_model_downloads_once(real, served, tmp_path, monkeypatch):
    net = timm.create_model("resnet50.tv_in1k", pretrained=True, num_classes=0) if real else made("resnet18")
    torch.save({"state_dict": prefixed("module.encoder_q.", net.state_dict())}, tmp_path / "moco.pth.tar")
    (tmp_path / "zoo.toml").write_text(f'[moco-v2-800]\nurl = "{served}/moco.pth.tar"')
    monkeypatch.setenv("REPLENS_ZOO", str(tmp_path / "zoo.toml"))
    assert load_model("moco-v2-800", image_size=32).card.zoo == "moco-v2-800"
    (tmp_path / "moco.pth.tar").unlink()
    assert error(run(load_model("moco-v2-800", image_size=64))[0], literally(net, standard(64))) < 1e-5


def test_a_zoo_of_ones_own_may_hold_safetensors(served, tmp_path, monkeypatch):
    save_file(made("test_resnet").state_dict(), tmp_path / "ours.safetensors")
    entry = f'[ours]\nurl = "{served}/ours.safetensors?download=true"\narchitecture = "test_resnet"'
    (tmp_path / "zoo.toml").write_text(entry)
    monkeypatch.setenv("REPLENS_ZOO", str(tmp_path / "zoo.toml"))
    assert load_model("ours").card.weights_hash == hash_weights(made("test_resnet"))


def publish(state, weights, served, folder, monkeypatch):
    """Serve `state` in place of torchvision's file, named as its files are: some have a dot before the hash."""
    torch.save(state, path := folder / "net.pth")
    path = path.rename(folder / f"net_x0.5-{hashlib.sha256(path.read_bytes()).hexdigest()[:8]}.pth")
    monkeypatch.setattr(weights.value, "url", f"{served}/{path.name}")


def test_torchvision_files_with_old_tensor_names(served, tmp_path, monkeypatch):
    """The published DenseNet and ViT files are older than the classes that read them."""
    small = {
        "densenet121": lambda **_: DenseNet(4, (1, 1), 8),
        "vit_b_16": lambda **_: VisionTransformer(224, 112, 1, 1, 8, 16),
    }
    monkeypatch.setattr("torchvision.models.get_model", lambda name, **_: small[name]())
    old = {r"(denselayer1\.(?:norm|conv))(\d)": r"\1.\2", r"mlp\.0": "mlp.linear_1", r"mlp\.3": "mlp.linear_2"}
    for name, build in small.items():
        net = build()
        state = net.state_dict()
        for pattern, new in old.items():
            state = {re.sub(pattern, new, key): value for key, value in state.items()}
        assert state.keys() != net.state_dict().keys()
        publish(state, get_model_weights(name).DEFAULT, served, tmp_path, monkeypatch)
        assert load_model(f"torchvision:{name}").card.weights_hash == hash_weights(without_classifier(net))


@pytest.mark.parametrize("name", ["shufflenet_v2_x0_5", "squeezenet1_1", "mobilenet_v3_small"])
def test_torchvision_weights(name, served, tmp_path, monkeypatch):
    net, weights = lived_in(get_model(name)), get_model_weights(name).DEFAULT
    publish(net.state_dict(), weights, served, tmp_path, monkeypatch)
    seen = []
    last = net.fc if hasattr(net, "fc") else net.classifier[1 if "squeeze" in name else -1]
    last.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    literally(net, weights.transforms())
    expected = seen[0].mean((2, 3)) if seen[0].ndim == 4 else seen[0]
    assert error(run(load_model(f"torchvision:{name}"))[0], expected) < 1e-5
