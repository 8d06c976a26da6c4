import shutil

import numpy as np
import pytest
import torch

import replens
from replens.analyses import Missing
from replens.analyses.mce import Errors, Mean, mean_ratio
from replens.stats import Design, spread
from replens.views import ALEXNET_CLEAN_ERROR, ALEXNET_ERROR, corruptions
from tests import tiny
from tests.datasets.layouts import save, write_benchmark, write_imagenet_c


def compare(data, models=None, settings=None, **options):
    models = models or [tiny.model("x"), tiny.model("y", 1)]
    return replens.compare(data, models, analyses={"corruption": options}, image_size=32, **settings or {})


def errors_by_view(results):
    table = results.predictions
    table = table.assign(wrong=table["label"] != table["prediction"], kind=table["view"].str.partition(":")[0])
    return table.groupby(["model", "kind"])["wrong"].mean().unstack("model")


def test_the_full_grid_equals_the_literal_formulas():
    names = ["gaussian_noise", "contrast", "fog"]
    results = compare(replens.load_dataset("digits", images=150), corruptions=names, full=True, reference="y")
    errors = errors_by_view(results)
    clean, errors = errors.loc["canvas"], errors.loc[names]
    assert tiny.value(results, "corruption_error", model="x", view="", slice="") == pytest.approx(errors["x"].mean())
    assert tiny.value(results, "corruption_error", model="x", slice="family=weather") == pytest.approx(
        errors["x"]["fog"]
    )
    assert tiny.value(results, "mce", model="x") == pytest.approx(100 * (errors["x"] / errors["y"]).mean())
    added = errors - clean
    assert tiny.value(results, "relative_mce", model="x") == pytest.approx(100 * (added["x"] / added["y"]).mean())
    assert tiny.value(results, "mce", model="y") == tiny.value(results, "relative_mce", model="y") == 100
    assert set(tiny.rows(results, "mce")["note"]) == {"partial"}
    assert "ImageNet-C" not in results.table.to_csv()


def test_the_default_is_balanced_shared_and_scored_by_fold(tmp_path):
    results = compare(tiny.photos(tmp_path))
    table = results.predictions[results.predictions["view"] != "canvas"]
    first, second = (set(each[["id", "view"]].itertuples(index=False)) for _, each in table.groupby("model"))
    assert first == second and len(first) == 30 * 5
    assert set(table["view"].value_counts()) == {4}
    assert (results.predictions.groupby("id")["fold"].nunique() == 1).all()
    assert tiny.rows(results, "mce", model="x")["note"].item() == ""
    withheld = tiny.rows(results, "relative_mce")
    assert withheld["value"].isna().all() and withheld["note"].str.contains("cannot be told from zero").all()


def test_intervals_of_the_ratios_cover_the_truth():
    rng, images, covered = np.random.default_rng(0), 1500, []
    harm = np.linspace(0.15, 0.4, 75), np.linspace(0.4, 0.2, 75)
    means = [each.reshape(15, 5).mean(1) for each in harm]
    truth = {False: np.mean((0.2 + means[0]) / (0.2 + means[1])), True: np.mean(means[0] / means[1])}
    for seed in range(200):
        assigned, hardness = spread(images, 75, 5, seed), rng.random((images, 1))
        draws = [np.where(rng.random((images, 1)) < 0.7, hardness, rng.random((images, 1))) for _ in harm]
        own, base = (
            Errors((draw < 0.2 + each[assigned]) * 1.0, (draw[:, 0] < 0.2) * 1.0, Design())
            for draw, each in zip(draws, harm, strict=True)
        )
        for relative in truth:
            mine, theirs = ([each.mean(assigned // 5 == c, relative) for c in range(15)] for each in (own, base))
            found = mean_ratio(mine, dict(enumerate(theirs)), Design(), relative)
            covered.append(found.low <= 100 * truth[relative] <= found.high)
    assert np.reshape(covered, (-1, 2)).mean(0).min() >= 0.92


def test_a_reference_that_never_errs_gives_no_mce():
    assert isinstance(mean_ratio([Mean(0.1, np.zeros(9))], {"fog": Mean(0, np.zeros(9))}, Design(), False), Missing)


class Part(torch.nn.Module):
    """Fine detail tells the test pictures apart best, and noise ruins it; their brightness is rough but sturdy."""

    def __init__(self, fine):
        super().__init__()
        self.fine = fine

    def forward(self, x):
        return (x.diff(dim=3).abs() if self.fine else x).mean((2, 3))


def test_the_verdict_says_when_the_most_accurate_is_not_the_most_robust():
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    level = 110 + 30 * labels + rng.normal(0, 15, 200)
    pixels = level[:, None, None, None] + rng.normal(size=(200, 37, 37, 3)) * (2 + 6 * labels[:, None, None, None])
    data = replens.load_dataset((pixels.clip(0, 255).astype(np.uint8), labels), name="data")
    models = [tiny.model("sharp", module=Part(True)), tiny.model("sturdy", module=Part(False))]
    analyses = {"transfer": {}, "corruption": {"corruptions": ["gaussian_noise", "defocus_blur"]}}
    verdict = replens.compare(data, models, analyses=analyses, image_size=32).verdict["data"]
    assert verdict["winner"] == "sharp"
    assert verdict["sentence"].endswith("The top scorer is not the most robust to corruptions: sturdy is.")


def test_released_folders_are_read_as_they_are(tmp_path):
    clean = write_benchmark("imagenet", tmp_path)
    released = write_imagenet_c(tmp_path, clean, ["fog", "snow", "speckle_noise"], [1, 2])
    for path in (released / "snow").rglob("*.JPEG"):
        save(path, 0)
    results = compare(clean, [tiny.model()], {"imagenet_c": released}, full=True)
    assert set(results.predictions["view"]) == {"canvas", "fog:1", "fog:2", "snow:1", "snow:2"}
    assert tiny.value(results, "corruption_error", view="snow") == pytest.approx(2 / 3)
    assert tiny.section(results, "corruption").title == "ImageNet-C"
    assert "partial" in tiny.rows(results, "mce")["note"].item()
    assert tiny.rows(results, "mce")["other"].item() == "tiny"
    next((released / "fog/2").rglob("*.JPEG")).unlink()
    with pytest.raises(replens.InputError, match="fog/2 is incomplete"):
        compare(shutil.copytree(clean, tmp_path / "again"), None, {"imagenet_c": released})


def test_only_whole_imagenet_on_released_files_is_relative_to_alexnet(tmp_path):
    clean = write_benchmark("imagenet", tmp_path, classes=1000, per_class=1)
    released = write_imagenet_c(tmp_path, clean, ["fog"], [3])
    options = {"probe": "knn", "corruptions": ["fog"], "severities": [3]}
    results = compare(clean, [tiny.model()], {"imagenet_c": released}, **options)
    error, base = (errors_by_view(results)["tiny"][view] for view in ("fog", "canvas"))
    assert tiny.value(results, "mce", other="AlexNet") == pytest.approx(100 * error / 0.84378)
    assert tiny.value(results, "relative_mce") == pytest.approx(100 * (error - base) / (0.84378 - ALEXNET_CLEAN_ERROR))
    assert tiny.rows(compare(clean, [tiny.model()], **options), "mce")["other"].item() == "tiny"
    assert list(ALEXNET_ERROR) == list(corruptions())


@pytest.mark.slow
def test_on_real_photos_the_default_covers_the_full_grid(shared):
    """The default design drawn 400 times from one full grid, which holds every cell that it could ask for."""
    models = ["resnet18.tv_in1k", "mobilenetv3_small_100.lamb_in1k"]
    options = {"image_size": 64, "analyses": {"corruption": {"full": True, "images": 200}}}
    table = replens.compare(shared / "photos", models, **options).predictions
    table = table[table["view"] != "canvas"].assign(wrong=lambda each: each["label"] != each["prediction"])
    grids = [each["wrong"].to_numpy(float).reshape(-1, 75) for _, each in table.groupby("model", sort=False)]
    images = table[: grids[0].size : 75]
    design, covered = Design(folds=images["fold"].to_numpy()), []
    for seed in range(400):
        assigned = spread(len(images), 75, 5, seed, images["label"].to_numpy())
        drawn = [np.take_along_axis(grid, assigned, 1) for grid in grids]
        found = [Errors(each, each[:, 0], design).rate(assigned >= 0) for each in drawn]
        found.append(replens.stats.difference(drawn[0].mean(1), drawn[1].mean(1), design))
        truths = [grids[0].mean(), grids[1].mean(), grids[0].mean() - grids[1].mean()]
        covered.append([each.low <= truth <= each.high for each, truth in zip(found, truths, strict=True)])
    print("coverage of the full grid's two errors and their difference:", np.mean(covered, axis=0))
    assert np.mean(covered, axis=0).min() >= 0.95
    assert (assigned.size + len(images)) / (grids[0].size + len(images)) <= 0.1
