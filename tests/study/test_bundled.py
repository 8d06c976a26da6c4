"""Both papers' studies, whole, on tiny imitations of their datasets."""

import pandas as pd
import pytest
import timm
import torch

import replens
from replens.models import zoo
from replens.study.files import read_study
from replens.study.spec import BUNDLED
from tests import tiny
from tests.datasets.layouts import write_benchmark, write_imagenet_c

FIRST, SECOND = "representative-benchmarking", "contrastive-vs-supervised"


def stand_in(name, seed):
    """A small network's weights where the zoo keeps this model's, with a clustering head if the real one has one."""
    torch.manual_seed(seed)
    network = timm.create_model("test_resnet", num_classes=0, zero_init_last=False)
    state = network.state_dict()
    if name.startswith(("swav", "deepcluster")):
        nn = torch.nn
        head = nn.Sequential(nn.Linear(network.num_features, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 16))
        state |= {f"projection_head.{key}": value for key, value in head.state_dict().items()}
        state["prototypes.weight"] = torch.randn(9, 16)
    zoo.entry(name).path.parent.mkdir(exist_ok=True)
    torch.save({f"module.{key}": value for key, value in state.items()}, zoo.entry(name).path)


def data_root(folder, study):
    for dataset in read_study(study)[0].datasets:
        write_benchmark(dataset.source, folder, per_class=10 if dataset.source == "imagenet" else 4)
    return folder


def matched(results, study):
    """The paper's values, and how many of them the report put beside ours."""
    return len(pd.read_csv(BUNDLED / f"{study}.csv")), (results.table["analysis"] == "published").sum()


def test_representative_benchmarking_gives_every_table_and_figure(tmp_path, monkeypatch):
    names = [model.source for model in read_study(FIRST)[0].models]
    (tmp_path / "zoo.toml").write_text("".join(f'[{name}]\narchitecture = "test_resnet"\n' for name in names))
    monkeypatch.setenv("REPLENS_ZOO", str(tmp_path / "zoo.toml"))
    for seed, name in enumerate(names):
        stand_in(name, seed)
    settings = ["image_size=32", "probes.linear.epochs=1"]
    results = replens.run(FIRST, data_root=data_root(tmp_path / "data", FIRST), settings=settings, out=tmp_path / "out")
    assert not results.failures
    for place, analysis, metric, count in [
        ("table 1", "data", "train_images", 7),
        ("figures 1 and 3, table 6", "transfer", "linear_top1", 7 * 7),
        ("tables 2 and 7, figure 8", "transfer", "knn_top1", 7 * 7),
        ("tables 3 and 8, figure 9", "transfer", "kmeans_accuracy", 7 * 7),
        ("table 4", "clustering", "overclustering_accuracy", 7),
        ("table 4", "clustering", "cluster_head_accuracy", 2),
        ("figure 4", "geometry", "uniformity", 7 * 7),
        ("figure 4", "geometry", "tolerance", 7 * 7),
        ("figure 2", "similarity", "cka", 7 * 21),
        ("figure 2", "similarity", "neighbor_overlap", 7 * 21),
        ("figure 2", "agreement", "prediction_overlap", 7 * 21),
        ("table 5", "agreement", "only_group_right", 7 * 2),
        ("table 5", "agreement", "only_right", 7 * (7 + 5)),
        ("figure 5", "layers", "cka", 5 * 21),
        ("five heads", "layers", "linear_top1", 5 * 7),
        ("figure 6, top", "simclr-epochs", "cka", 15),
        ("figure 6, bottom", "ablations", "cka", 15),
        ("figure 7", "invariance", "cka", 6 * 7),
        ("table 9", "simclr-linear", "linear_top1", 7 * 5),
    ]:
        assert tiny.rows(results, metric, analysis=analysis)["value"].count() == count, place
    assert matched(results, FIRST) == (363, 363)
    published = tiny.rows(results, "knn_top1", analysis="published", dataset="imagenet", model="simclr-800").iloc[0]
    assert published["value"] == 0.5457 and "suspect" in published["note"]
    assert "tuned on the test labels" in (tmp_path / "out/report.html").read_text()


def test_a_bundled_study_runs_on_a_users_models_and_data(tmp_path):
    folder, models = tiny.photos(tmp_path / "photos"), [f"supervised={tiny.SMALL}", tiny.OTHER]
    settings = ["image_size=32", "probes.linear.epochs=1"]
    results = replens.run(FIRST, models=models, datasets=[str(folder)], settings=settings, out=tmp_path / "out")
    analyses = {"transfer", "clustering", "geometry", "similarity", "agreement", "layers", "invariance", "data"}
    assert set(results.table["analysis"]) == analyses and not results.failures
    assert results.models == ["supervised", tiny.OTHER]
    tiny.assert_same_numbers(replens.run(tmp_path / "out/study.toml").table, results.table)


def test_contrastive_vs_supervised_gives_every_table_and_figure(tmp_path):
    root = data_root(tmp_path / "data", SECOND)
    imagenet = replens.datasets.find_benchmark("imagenet", root).removeprefix("imagenet:")
    write_imagenet_c(root / "ImageNet-C", type(root)(imagenet), ["fog", "snow"], [1, 5])
    settings = ["pretraining.arch=test_resnet", "pretraining.epochs=2", "pretraining.batch_size=8"]
    settings += ["pretraining.image_size=32", "probes.linear.epochs=1", "image_size=32"]
    results = replens.run(SECOND, data_root=root, settings=settings, out=tmp_path / "out")
    assert not results.failures
    for place, analysis, metric, count in [
        ("table 1", "data", "train_images", 10),
        ("table 2, figure 4a", "transfer", "linear_top1", 10 * 2),
        ("figure 1", "budget", "linear_top1", 8 * 2 * 3),
        ("figure 1's bands", "budget", "linear_top1_sd", 7 * 2 * 3),
        ("figure 4b", "budget", "linear_gap", 8 * 3),
        ("figure 2a", "factors", "linear_top1", 4 * 2),
        ("figure 2b", "groups", "slice_top1", (4 + 2) * 2),
        ("ImageNet-C", "corruption", "clean_error", 2),
    ]:
        assert tiny.rows(results, metric, analysis=analysis)["value"].count() == count, place
    assert tiny.rows(results, "relative_mce")["protocol"].tolist() == ["ImageNet-C"] * 2
    assert matched(results, SECOND) == (40, 38)  # relative mCE is against AlexNet only on all 1,000 classes
    assert tiny.rows(results, "linear_gap", analysis="budget", epoch=0)["value"].eq(0).all()
    assert any("Seeds repeat only the probe" in note for note in tiny.section(results, "budget").notes)
    assert (tmp_path / "out/runs/supervised/seed-0/run.json").exists()


@pytest.mark.parametrize("study", [FIRST, SECOND])
def test_a_manual_dataset_that_is_not_found_says_where_to_get_it(study, tmp_path):
    with pytest.raises(replens.InputError, match=r"image-net\.org"):
        replens.run(study, data_root=tmp_path, datasets=["imagenet"], out=tmp_path / "out")
