import gc
import shutil
import weakref
from itertools import product

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import replens
from replens.extraction import Stream, embed, extract_features, pending, pipeline, survey
from replens.extraction.cache import FeatureCache
from replens.extraction.inputs import Inputs, Need
from replens.measures.copies import signature
from replens.models import Model
from replens.views import get_view
from tests import tiny
from tests.datasets.layouts import save

CPU = FeatureCache(torch.device("cpu"))


def needs(data, models, layer="", views=()):
    return [Need(model, layer, Inputs(data, np.arange(len(data)), views)) for model in models]


@pytest.mark.parametrize("name", ["resnet18.tv_in1k", "vit_small_patch16_224.dino"])
def test_features_equal_timms_own(shared, tmp_path, name):
    for path in sorted((shared / "photos/roses").iterdir())[:3]:
        shutil.copy(path, tmp_path)
    features = replens.extract(name, tmp_path)
    network = timm.create_model(name, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    with torch.no_grad():
        expected = network(
            torch.stack([transform(Image.open(tmp_path / each).convert("RGB")) for each in features.ids])
        )
    assert np.abs(np.asarray(features) - expected.numpy()).max() < 1e-4 * expected.abs().max()


def test_models_share_each_decoded_image_and_layers_share_each_pass(folder, counts):
    data, models = replens.load_dataset(folder), [tiny.model(seed=seed) for seed in range(3)]
    wanted = needs(data, models) + needs(data, models, "0") + needs(data, models[:1])
    [model.card for model in models]
    counts()
    pipeline.fill(CPU, data, wanted, survey=np.arange(30))
    assert counts() == {"decoded": 30, "passes": 90, "opened": 3}
    pipeline.fill(CPU, data, wanted, survey=np.arange(30))
    assert counts() == {"decoded": 0, "passes": 0, "opened": 0}


def test_many_models_run_in_groups_that_fit_memory(folder, counts, monkeypatch):
    data, models = replens.load_dataset(folder), [tiny.model(seed=seed) for seed in range(5)]
    monkeypatch.setattr(pending, "_GROUP_BYTES", 2 * models[0].card.parameters * pending._BYTES_PER_PARAMETER)
    assert [len(group) for group in pending.pending(CPU, data, needs(data, models)).groups(CPU.device)] == [2, 2, 1]
    counts()
    pipeline.fill(CPU, data, needs(data, models))
    assert counts() == {"decoded": 90, "passes": 150, "opened": 5}


def test_only_new_content_costs_a_forward_pass(folder, counts):
    model = tiny.model()
    before = replens.extract(model, folder)
    counts()
    for number in range(9):
        save(folder / "a" / f"new{number}.png", 0)
    save(folder / "b/0.png", 4)
    shutil.copy(folder / "c/0.png", folder / "c/copy.png")
    (folder / "c/1.png").rename(folder / "c/renamed.png")
    after = replens.extract(model, folder)
    assert counts()["passes"] == 10
    assert np.array_equal(after.select(["c/copy.png", "c/renamed.png"]), before.select(["c/0.png", "c/1.png"]))
    assert not np.allclose(after.select(["b/0.png"]), before.select(["b/0.png"]))


@pytest.mark.parametrize("change", [{"layer": "stage2"}, {"image_size": 48}, {"precision": "bfloat16"}])
def test_another_setting_is_recomputed(folder, counts, change):
    replens.extract(tiny.SMALL, folder, image_size=32)
    counts()
    replens.extract(tiny.SMALL, folder, **{"image_size": 32} | change)
    assert counts()["passes"] >= 30


def test_a_checkpoint_overwritten_in_place_is_recomputed(folder, tmp_path):
    found = []
    for seed in (0, 1):
        torch.manual_seed(seed)
        torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "w.pth")
        found.append(np.asarray(replens.extract(f"{tmp_path}/w.pth@test_resnet", folder, image_size=32)))
    assert not np.allclose(*found)


def test_altered_features_ignore_order_and_worker_count(folder, monkeypatch, tmp_path):
    data, model, found = replens.load_dataset(folder), tiny.model(), []
    views = (get_view("gaussian_noise:3", 32), get_view("color_jitter", 32))
    everything = Inputs(data, np.arange(30), views, np.arange(30) % 2)
    for workers, parts in ((1, [slice(None)]), (3, [slice(29, 10, -1), slice(11)])):
        monkeypatch.setenv("REPLENS_CACHE", str(tmp_path / str(workers)))
        monkeypatch.setattr("replens.extraction.workers.worker_count", lambda device, workers=workers: workers)
        for part in parts:
            pipeline.fill(CPU, data, [Need(model, "", everything.take(part))])
        found.append(np.asarray(CPU.read(Need(model, "", everything))))
    np.testing.assert_allclose(*found, atol=1e-6)
    assert not np.allclose(found[0], replens.extract(model, data))


def test_unreadable_files_are_all_named_and_can_be_skipped(folder, counts):
    save(folder / "c/half.jpg")
    (folder / "c/half.jpg").write_bytes((folder / "c/half.jpg").read_bytes()[:700])
    (folder / "a/empty.png").touch()
    (folder / "b/empty too.png").touch()
    model = tiny.model()
    for _ in range(2):
        with pytest.raises(replens.InputError, match=r"(?s)3 of the images.*empty\.png.*empty too.*half\.jpg.*--skip"):
            replens.extract(model, folder)
    assert len(replens.extract(model, folder, skip_unreadable=True)) == 30
    counts()
    replens.extract(model, folder, skip_unreadable=True)
    assert counts()["opened"] == 0


class NaNOnWhite(torch.nn.Module):
    def forward(self, x):
        means = x.mean((2, 3))
        return torch.where(means.min(1, keepdim=True).values > 2.2, torch.nan, means)


def test_nan_names_the_model_and_the_image_and_is_not_cached(folder):
    save(folder / "b/white.png", image=Image.new("RGB", (32, 32), "white"))
    data, model = replens.load_dataset(folder), tiny.model("fragile", module=NaNOnWhite())
    with pytest.raises(replens.InputError, match=r"fragile gives NaN or infinity for b/white\.png"):
        replens.extract(model, data)
    assert "b/white.png" in data.ids[CPU.missing(needs(data, [model])[0])]


def test_the_cache_is_little_more_than_the_features(cache):
    model = replens.load_model("random:resnet18", image_size=32)
    features = extract_features(model, replens.load_dataset("digits", images=300), "", CPU)
    assert sum(path.stat().st_size for path in cache.rglob("*") if path.is_file()) < 1.2 * np.asarray(features).nbytes


def test_an_image_that_changes_after_hashing_is_not_stored_under_its_old_key(folder):
    data, model = replens.load_dataset(folder), tiny.model()
    original = (folder / "b/0.png").read_bytes()
    wanted = needs(data, [model])
    assert len(CPU.missing(wanted[0])) == 30
    save(folder / "b/0.png", 4)
    with pytest.raises(replens.ReplensError, match="changed"):
        pipeline.fill(CPU, data, wanted)
    (folder / "b/0.png").write_bytes(original)
    expected = np.concatenate([each.features for each in embed(model, data, "", CPU.device)])
    np.testing.assert_allclose(replens.extract(model, folder), expected, atol=1e-6)


def test_each_arithmetic_has_its_own_key(folder):
    need = needs(replens.load_dataset(folder), [tiny.model()])[0]
    settings = product(["cpu", "cuda", "mps"], ["float32", "tf32", "bfloat16"])
    assert len({FeatureCache(torch.device(name), precision).key(need) for name, precision in settings}) == 9
    assert FeatureCache(torch.device("cuda:0")).key(need) == FeatureCache(torch.device("cuda:1")).key(need)


def test_the_survey_comes_from_the_same_decoding(folder, counts):
    Image.open(folder / "a/0.png").save(folder / "b/twin.bmp")
    (folder / "c/empty.png").touch()
    data, model = replens.load_dataset(folder), tiny.model()
    assert not survey(data).pixels.any()
    counts()
    pipeline.fill(CPU, data, needs(data, [model]), survey=np.arange(32), skip_unreadable=True)
    assert counts()["decoded"] == 32
    found, row = survey(data), list(data.ids).index
    assert found.pixels[row("a/0.png")] == found.pixels[row("b/twin.bmp")]
    assert np.flatnonzero(found.pixels == 0).tolist() == [row("c/empty.png")]
    assert len(set(found.pixels)) == 31
    assert np.array_equal(found.signatures[:][3], signature(data.images.open(3)))
    assert not found.signatures[[row("c/empty.png")]].any()


def test_a_model_that_memory_crowds_out_of_a_group_runs_alone(folder, monkeypatch):
    data, models = replens.load_dataset(folder), [tiny.model(seed=seed) for seed in range(3)]
    held, original = weakref.WeakSet(), Model.open

    def room_for_one(*arguments, **options):
        gc.collect()
        if held:
            raise torch.OutOfMemoryError
        held.add(network := original(*arguments, **options))
        return network

    monkeypatch.setattr(Model, "open", room_for_one)
    assert pipeline.fill(CPU, data, needs(data, models)).failed == {}
    assert not any(len(CPU.missing(need)) for need in needs(data, models))


def test_embed_streams_the_cached_values_and_stores_none(folder, cache):
    (folder / "b/empty.png").touch()
    data, model = replens.load_dataset(folder), tiny.model()
    chunks = list(embed(model, data, "0", CPU.device))
    assert not (cache / "features").exists()
    expected = replens.extract(model, data, layer="0", skip_unreadable=True)
    assert data.ids[np.concatenate([each.rows for each in chunks])].tolist() == expected.ids.tolist()
    np.testing.assert_allclose(np.concatenate([each.features for each in chunks]), expected, atol=1e-6)
    assert [data.ids[row] for each in chunks for row in each.unreadable] == ["b/empty.png"]


def test_a_stream_gives_batches_in_the_order_asked(folder):
    data, model = replens.load_dataset(folder), tiny.model()
    rows = np.random.default_rng(0).integers(30, size=300)
    inputs = Inputs(data, rows, (get_view("crop_flip", 32), get_view("blur", 32)), np.arange(300) % 2)
    pipeline.fill(CPU, data, [Need(model, "", inputs)])
    expected = CPU.read(Need(model, "", inputs))
    batches = list(Stream(CPU, model, [""]).batches(inputs, 140))
    assert [span for span, _ in batches] == [slice(0, 140), slice(140, 280), slice(280, 300)]
    for span, (features,) in batches:
        np.testing.assert_allclose(features, expected[span], atol=1e-6)
