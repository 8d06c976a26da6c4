import errno
import io
import math
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import typer
from PIL import Image
from typer.testing import CliRunner

import replens
from replens.cli.pretrain import pretrain as command
from replens.core import registry
from replens.core.errors import InputError, ReplensError
from replens.core.runs import Run
from replens.measures.copies import signature
from replens.training import decoded, folder_for, is_finished, pretrain, seen_images
from replens.training.corpus import Corpus
from replens.training.objectives import Objective
from tests.training.tiny import OBJECTIVES, SMALL, assert_same_run, dataset, run, same, settings, stripes, weights


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def spy():
    @registry.objectives.register("spy")
    class Spy(Objective):
        seen = []  # noqa: RUF012

        def __init__(self, task, views=1, fail_at=None):
            super().__init__()
            self.views, self.fail_at = views, fail_at
            torch.rand(views)

        def forward(self, features, batch):
            self.seen.append(batch.rows.tolist())
            return features.square().mean() * (math.nan if len(self.seen) == self.fail_at else 1)

    yield Spy
    registry.objectives.unregister("spy")


def test_the_run_folder_holds_loadable_snapshots_and_a_log(tmp_path):
    stored = Run.read(run("supervised", tmp_path, epochs=12))
    record = stored.settings
    assert list(stored.snapshots) == [0, 1, 2, 3, 5, 7, 10, 12]
    assert (record["objective"], record["image_size"], record["seed"]) == ("supervised", 16, 0)
    assert [row["images"] for row in stored.log.values()] == [32 * epoch for epoch in range(13)]
    assert np.all(np.diff([row["seconds"] for row in stored.log.values()]) > 0)
    assert stored.log[12]["loss"] < stored.log[1]["loss"] / 2
    timm.create_model(record["arch"], num_classes=0, **record["arch_options"]).load_state_dict(weights(tmp_path))
    assert is_finished(tmp_path, 12)
    assert not is_finished(tmp_path, 13)
    assert not is_finished(tmp_path / "absent", 1)


def test_flops_are_three_forward_passes_of_each_view(tmp_path):
    pretrain("simclr", stripes(2), tmp_path, epochs=1, image_size=224)
    assert Run.read(tmp_path).log[1]["flops"] == pytest.approx(2 * 2 * 3 * 2 * 1.814e9, rel=0.01)


def test_a_transformer_is_built_for_the_image_size(tmp_path):
    options = {"depth": 1, "embed_dim": 12}
    record = Run.read(run("simclr", tmp_path, arch="vit_tiny_patch16_224", arch_options=options)).settings
    assert record["arch_options"] == options | {"img_size": 16}
    run("simclr", tmp_path, arch="vit_tiny_patch16_224", arch_options=options, epochs=3)
    timm.create_model(record["arch"], num_classes=0, **record["arch_options"]).load_state_dict(weights(tmp_path, 3))


def test_one_seed_gives_every_objective_the_same_start(tmp_path):
    starts = [weights(run(name, tmp_path / name, epochs=0)) for name in OBJECTIVES]
    assert all(same(starts[0], start) for start in starts)
    assert not same(starts[0], weights(run("simclr", tmp_path / "other", epochs=0, seed=1)))


def test_epoch_0_is_the_untrained_baseline(tmp_path):
    data = stripes(4)
    pretrain("simclr", data, tmp_path, arch="test_resnet", epochs=np.int64(0), seed=3)
    assert all(tensor.all() for name, tensor in weights(tmp_path).items() if name.endswith("bn2.weight"))
    ours, baseline = (replens.extract(model, data, image_size=16) for model in (tmp_path, "random:test_resnet#3"))
    np.testing.assert_allclose(ours, baseline, atol=1e-5)


def test_a_run_on_changed_data_is_not_finished_and_gets_another_folder(tmp_path):
    first, changed, relabelled = run("supervised", tmp_path / "run"), stripes(), stripes(labels=list("aabb") * 10)
    changed.images.arrays[3][0, 0] += 1
    assert [is_finished(first, 2, data) for data in (stripes(), changed, relabelled)] == [True, False, False]
    assert folder_for(first, stripes()) == first
    second = run("supervised", folder_for(first, changed), changed)
    assert folder_for(first, changed) == second
    assert len({first, second, folder_for(first, relabelled)}) == 3
    assert is_finished(run("simclr", tmp_path / "unlabelled"), 2, relabelled)


def test_a_supervised_run_knows_re_encoded_copies_of_its_labelled_images(tmp_path):
    colours = np.random.default_rng(0).integers(0, 256, (40, 6, 6, 3), np.uint8)
    images = [Image.fromarray(each).resize((48, 48)) for each in colours]
    data = dataset([np.array(image) for image in images[:30]], ["a", "b"] * 10 + [None] * 10)
    files = [io.BytesIO() for _ in images]
    for image, file in zip(images, files, strict=True):
        image.save(file, "JPEG")
    signatures = np.stack([signature(Image.open(file)) for file in files])
    for objective, expected in (("supervised", range(20)), ("simclr", [])):
        snapshot = Run.read(run(objective, tmp_path / objective, data, epochs=1)).snapshots[1]
        assert np.flatnonzero(seen_images(snapshot, np.arange(40), signatures)).tolist() == list(expected)


def test_a_stray_world_size_is_a_single_run(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert is_finished(run("simclr", tmp_path, epochs=1), 1)


def test_a_users_objective_sees_the_same_order_whatever_it_draws(tmp_path, spy):
    run("spy", tmp_path / "a")
    run("spy", tmp_path / "b", objective_options={"views": 2})
    assert spy.seen[:4] == spy.seen[4:]
    assert spy.seen[:2] != spy.seen[2:4]
    assert len({*spy.seen[0], *spy.seen[1]}) == 32


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_an_extended_run_equals_an_unbroken_one(tmp_path, objective):
    options = {"arch_options": SMALL["arch_options"] | {"drop_rate": 0.2}}
    if objective == "instance-discrimination":
        options["objective_options"] = {"negatives": 8}
    run(objective, tmp_path / "whole", epochs=3, **options)
    for epochs in (0, 1, 3):
        run(objective, tmp_path / "parts", epochs=epochs, **options)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


def test_images_beyond_the_memory_budget_give_the_same_run(tmp_path, monkeypatch):
    run("supervised", tmp_path / "kept")
    monkeypatch.setattr(decoded, "free_bytes", lambda device: 20 * 16 * 16 * 3)
    assert_same_run(tmp_path / "kept", run("supervised", tmp_path / "decoded"))


def test_the_callers_generator_and_threads_are_left_alone(tmp_path):
    state, threads = torch.get_rng_state(), threading.active_count()
    with torch.no_grad():
        run("instance-discrimination", tmp_path)
    assert torch.equal(state, torch.get_rng_state())
    assert threading.active_count() == threads


@pytest.mark.parametrize(
    ("splits", "train_on", "expected"),
    [
        ([None], None, {None}),
        (["train", "val"], None, {"train"}),
        (["train", "val", "test"], None, {"train", "val"}),
        (["train", "val", "test"], ("train",), {"train"}),
    ],
)
def test_only_training_images_are_opened(tmp_path, splits, train_on, expected):
    split = splits * (24 // len(splits))
    data = stripes(24, split=split)
    data.train_on = train_on
    run("simclr", tmp_path, data, epochs=1)
    assert data.images.opened == {row for row, name in enumerate(split) if name in expected}


def test_labelled_test_images_beside_unlabelled_training_ones_stay_out():
    data = stripes(8, labels=[None] * 4 + list("abab"), split=["train"] * 4 + ["test"] * 4)
    assert Corpus.load(data).rows.tolist() == [0, 1, 2, 3]


def test_only_supervised_training_needs_labels(tmp_path):
    with pytest.raises(InputError, match="at least 2 classes"):
        run("supervised", tmp_path, stripes(labels=None))
    run("instance-discrimination", tmp_path, stripes(labels=None))
    assert is_finished(run("instance-discrimination", tmp_path, stripes(), epochs=3), 3)
    partly = run("supervised", tmp_path / "partly", stripes(labels=["a", "b", None, None] * 10))
    assert Run.read(partly).settings["images"] == 20


@pytest.mark.parametrize(
    ("shapes", "size"),
    [([(28, 28)] * 2, 28), ([(28, 28), (32, 32)], 224), ([(28, 30)] * 2, 224), ([(300, 300)] * 2, 224)],
)
def test_default_image_size(shapes, size):
    assert Corpus.load(dataset([np.zeros((*shape, 3), np.uint8) for shape in shapes])).natural_size() == size


def test_snapshot_schedules():
    assert sorted(settings().kept_epochs()) == [0, 1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 150, 200]
    assert settings(epochs=9, snapshots=[4]).kept_epochs() == {0, 4, 9}


def test_a_cosine_run_slows_down_and_cannot_be_extended(tmp_path):
    def last_move(out):
        return (weights(out, 6)["conv1.0.weight"] - weights(out, 5)["conv1.0.weight"]).norm()

    cosine, constant = (run("simclr", tmp_path / name, epochs=6, schedule=name) for name in ("cosine", "constant"))
    assert last_move(cosine) < last_move(constant) / 5
    with pytest.raises(InputError, match="epochs is 6 there and 7 here"):
        run("simclr", cosine, epochs=7, schedule="cosine")


def test_other_settings_and_data_never_touch_a_run(tmp_path):
    before = contents(run("supervised", tmp_path, epochs=3, snapshots=[1]))
    changed = stripes()
    changed.images.arrays[3][0, 0] += 1
    for options, message in [
        ({"lr": 0.1}, "lr is 0.03 there and 0.1 here"),
        ({"image_size": 32}, "image_size is 16 there and 32 here"),
        ({"data": changed}, "training images differ"),
        ({"data": stripes(labels=list("aabb") * 10)}, "labels differ"),
        ({"epochs": 2}, "no snapshot of epoch 2"),
        ({"snapshots": [2]}, "no snapshot of epoch 2"),
    ]:
        with pytest.raises(InputError, match=message):
            run("supervised", tmp_path, **{"epochs": 4} | options)
    with pytest.raises(InputError, match="objective is 'supervised' there"):
        run("simclr", tmp_path)
    data = stripes()
    run("supervised", tmp_path, data, epochs=1)
    assert not data.images.opened
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["run.json", "log.csv", "state.safetensors", "snapshots/epoch-0000.safetensors"])
def test_a_users_files_are_never_overwritten(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    for out in (tmp_path, tmp_path / name):
        with pytest.raises(InputError):
            run("simclr", out)
    assert contents(tmp_path) == {tmp_path / name: b"{}"}


def test_unrelated_files_stay(tmp_path):
    for name in ("notes.txt", ".mine.partial"):
        (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    assert before.items() <= contents(run("simclr", tmp_path)).items()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "simclear"}, "Did you mean 'simclr'"),
        ({"arch": "resnet81"}, "Did you mean"),
        ({"arch_options": {"colour": 1}}, "colour"),
        ({"arch_options": {"act_layer": torch.nn.GELU}}, "run.json"),
        ({"objective_options": {"temp": 1}}, "Its options are: dimensions, temperature"),
        ({"objective_options": {"temperature": 0}}, "temperature is 0: Input should be greater"),
        ({"epochs": -1}, "epochs: .* greater than or equal to 0, but it is -1"),
        ({"epochs": 1.5}, "valid integer"),
        ({"lr": math.nan}, "at lr"),
        ({"batch_size": 1}, "batch_size"),
        ({"snapshots": [3]}, "from 0 to 2; got 3"),
        ({"schedule": "cosin"}, "'cosine'"),
        ({"device": "abacus"}, "not available"),
        ({"data": stripes(split="test")}, "never trained on"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run(**{"objective": "simclr", "out": tmp_path / "run"} | options)
    assert not (tmp_path / "run").exists()


def test_training_without_momentum(tmp_path):
    run("simclr", tmp_path / "parts", momentum=0, epochs=1)
    assert_same_run(run("simclr", tmp_path / "parts", momentum=0), run("simclr", tmp_path / "whole", momentum=0))


def test_all_unreadable_images_are_named_at_once(tmp_path):
    data = stripes()
    data.images.arrays[0] = data.images.arrays[33] = np.zeros(0)
    with pytest.raises(InputError, match="image-0 is empty\nimage-33 is empty"):
        run("simclr", tmp_path, data)


def test_divergence_stops_the_run_and_keeps_its_snapshots(tmp_path, spy):
    with pytest.raises(ReplensError, match=r"diverged in epoch 3.*--lr 0.003"):
        run("spy", tmp_path / "nan", epochs=5, objective_options={"fail_at": 5})
    assert list(Run.read(tmp_path / "nan").snapshots) == [0, 1, 2]
    with pytest.raises(ReplensError, match="diverged"):
        run("supervised", tmp_path / "steep", epochs=5, lr=1e4)


@pytest.mark.parametrize("failing", range(6))
def test_a_full_disk_costs_only_the_unfinished_epoch(tmp_path, monkeypatch, failing):
    write, calls = Path.write_bytes, []

    def write_until_full(path, data):
        calls.append(path)
        if len(calls) > failing:
            write(path, data[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_until_full)
        with pytest.raises(ReplensError, match="No space left"):
            run("instance-discrimination", tmp_path / "full")
    assert not list(tmp_path.rglob("*.partial"))
    assert_same_run(*(run("instance-discrimination", tmp_path / name) for name in ("full", "whole")))


def test_a_log_that_lags_behind_the_state_is_rebuilt(tmp_path):
    log = run("simclr", tmp_path) / "log.csv"
    whole = log.read_bytes()
    log.write_bytes(b"".join(whole.splitlines(keepends=True)[:-1]))
    assert not is_finished(tmp_path, 2)
    run("simclr", tmp_path)
    assert log.read_bytes() == whole


def test_a_killed_run_can_be_ended_at_the_epoch_that_it_had_just_saved(tmp_path):
    log = run("simclr", tmp_path, epochs=4) / "log.csv"
    last = weights(tmp_path, 4)
    Run.read(tmp_path).snapshots[4].unlink()
    log.write_bytes(b"".join(log.read_bytes().splitlines(keepends=True)[:-1]))
    assert same(weights(run("simclr", tmp_path, epochs=4), 4), last)


def test_a_damaged_or_missing_state_is_reported(tmp_path):
    state = run("simclr", tmp_path) / "state.safetensors"
    state.write_bytes(state.read_bytes()[:5000])
    with pytest.raises(InputError, match="Cannot continue"):
        run("simclr", tmp_path, epochs=3)
    state.unlink()
    with pytest.raises(InputError, match="is gone"):
        run("simclr", tmp_path, epochs=3)
    assert is_finished(run("simclr", tmp_path), 2)


def test_the_command_trains_on_a_folder(tmp_path):
    data = stripes(6)
    for name, label, array in zip(data.ids, data.table["label"], data.images.arrays, strict=True):
        (tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(array).save(tmp_path / "data" / label / f"{name}.png")
    app = typer.Typer()
    app.command()(command)
    words = ["supervised", str(tmp_path / "data"), "--out", str(tmp_path / "run"), "--arch", "test_resnet"]
    result = CliRunner().invoke(app, [*words, "--epochs", "4", "--snapshots", "2"])
    assert result.exit_code == 0, result.exception
    assert list(Run.read(tmp_path / "run").snapshots) == [0, 2, 4]
    assert isinstance(CliRunner().invoke(app, [*words, "--snapshots", "two"]).exception, InputError)


def test_importing_training_does_not_import_torch():
    code = "import sys, replens.training, replens.cli.pretrain; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
