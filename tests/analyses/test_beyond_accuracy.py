import numpy as np
import pytest
import torch
from PIL import ImageOps

import replens
from replens.stats import Design, accuracy
from tests import tiny

LABELS = np.arange(800) % 4
TEST = np.arange(800) >= 400


def right(results, **match):
    table = results.predictions
    for column, wanted in (
        {"probe": "linear", "repeat": 0, "view": "", "layer": "", "target": "label"} | match
    ).items():
        table = table[table[column] == wanted]
    return table.assign(right=table["label"] == table["prediction"]).pivot(index="id", columns="model", values="right")


def test_overlap_of_groups_equals_the_literal_counts():
    data = tiny.labelled(LABELS, test=TEST)
    models = {name: tiny.stored(data, tiny.clouds(LABELS, 1.5, seed)) for seed, name in enumerate("sabc")}
    groups = {"sup": ["s"], "unsup": ["a", "b"]}
    results = replens.compare(data, models, analyses={"agreement": {"groups": groups}})
    hit = right(results)
    unsup = hit["a"] | hit["b"]
    for metric, match, expected in [
        ("all_right", {"slice": "all"}, hit.all(axis=1)),
        ("none_right", {"slice": "unsup"}, ~unsup),
        ("only_right", {"slice": "all", "model": "c"}, hit["c"] & (hit.sum(axis=1) == 1)),
        ("only_right", {"slice": "unsup", "model": "a"}, hit["a"] & ~hit["b"]),
        ("both_groups_right", {}, hit["s"] & unsup),
        ("only_group_right", {"model": "sup"}, hit["s"] & ~unsup),
        ("only_group_right", {"model": "unsup"}, ~hit["s"] & unsup),
        ("neither_group_right", {}, ~hit["s"] & ~unsup),
    ]:
        assert tiny.value(results, metric, **match) == pytest.approx(expected.mean())
    pictures = tiny.section(results, "agreement").figures[-1].records
    assert {each["row"] for each in pictures} == set("sabc") and all(
        each["image"] in results.images for each in pictures
    )


@pytest.mark.parametrize("test", [TEST, None])
def test_the_complementary_pair_is_found_and_beats_the_best_single(test):
    data = tiny.labelled(LABELS, test=test)
    features = {"odd": (LABELS % 2, 6), "odd too": (LABELS % 2, 7), "high": (LABELS // 2, 5), "noise": (LABELS, 0)}
    models = {name: tiny.stored(data, tiny.clouds(*each, seed)) for seed, (name, each) in enumerate(features.items())}
    results = replens.compare(data, models, analyses={"ensemble": {"candidates": 3}})
    gain = tiny.rows(results, "pair_gain").iloc[0]
    assert "high" in gain["model"] and "odd" in gain["model"] and gain["low"] > 0.3


def test_more_shots_help_and_the_spread_is_given():
    data = tiny.labelled(LABELS, test=TEST)
    results = replens.compare(data, {"m": tiny.stored(data, tiny.clouds(LABELS, 3))}, analyses=["few_shot", "transfer"])
    scores = [tiny.value(results, "few_shot_top1", protocol=f"{shots}-shot") for shots in (1, 5, 10)]
    assert 0.3 < scores[0] < scores[1] < scores[2] < tiny.value(results, "linear_top1")
    assert tiny.value(results, "few_shot_sd", protocol="1-shot") > tiny.value(
        results, "few_shot_sd", protocol="10-shot"
    )


def test_overclustering_recovers_classes_that_fall_into_parts():
    data = tiny.labelled(LABELS % 2, test=TEST)
    parts = np.array([[9, 0, 0], [8, 4, 0], [-9, 0, 0], [-8, 0, 4]])[LABELS] + tiny.clouds(LABELS, 0, columns=3) / 4
    results = replens.compare(data, {"m": tiny.stored(data, parts)}, analyses=["clustering"])
    assert tiny.value(results, "kmeans_accuracy") == pytest.approx(0.5, abs=0.02)
    assert tiny.value(results, "overclustering_accuracy") > 0.99


def test_four_unequal_groups():
    train, test = [300, 20, 10, 100], [90, 90, 30, 30]
    group = np.r_[np.repeat(np.arange(4), train), np.repeat(np.arange(4), test)]
    data = tiny.labelled(group // 2, test=np.arange(len(group)) >= sum(train), place=group % 2)
    x = np.hstack([tiny.clouds(group // 2, 0.7), tiny.clouds(group % 2, 5, 1)])
    results = replens.compare(data, {"m": tiny.stored(data, x)}, slices="place")
    hit = right(results)["m"][data.ids[sum(train) :]].to_numpy()
    scores = [hit[group[sum(train) :] == each].mean() for each in range(4)]
    for each in range(4):
        row = tiny.rows(results, "slice_top1", slice=f"label={each // 2}, place={each % 2}").iloc[0]
        expected = accuracy(hit[group[sum(train) :] == each], Design())
        assert (row["value"], row["n"], row["low"]) == pytest.approx((scores[each], test[each], expected.low))
    assert tiny.value(results, "plain_top1") == pytest.approx(hit.mean())
    assert tiny.value(results, "train_weighted_top1") == pytest.approx(np.average(scores, weights=train))
    assert tiny.value(results, "worst_slice_top1") == pytest.approx(min(scores))


def test_a_group_without_test_images_and_a_missing_column_are_named():
    data = tiny.labelled(LABELS, test=TEST, place=np.where(np.arange(800) < 8, "moon", "land"))
    models = {"m": tiny.stored(data, tiny.clouds(LABELS, 3))}
    results = replens.compare(data, models, slices="place")
    assert "No test image is in label=0, place=moon" in tiny.section(results, "groups").notes[0]
    assert tiny.rows(results, "train_weighted_top1")["note"].item() == "partial"
    with pytest.raises(replens.InputError, match="Did you mean 'place'"):
        replens.compare(data, models, slices="plase")
    with pytest.raises(replens.InputError, match="--slice COLUMN"):
        replens.compare(data, models, analyses=["groups"])


def test_the_worst_group_exposes_a_spurious_background():
    data = replens.load_dataset("shapes-spurious", images=400)
    results = replens.compare(data, ["resnet18.tv_in1k"], image_size=64, analyses=["groups"])
    assert tiny.value(results, "train_weighted_top1") > 0.9
    assert tiny.rows(results, "worst_slice_top1")["high"].item() < 0.65


def test_factor_probes_show_what_a_model_discards():
    light = np.random.default_rng(0).integers(0, 3, 800)
    data = tiny.labelled(LABELS, test=TEST, light=light)
    blind = tiny.clouds(LABELS, 5)
    models = {
        "blind": tiny.stored(data, blind),
        "sees": tiny.stored(data, np.hstack([blind, tiny.clouds(light, 6, 1)])),
    }
    results = replens.compare(data, models, factors=["light"], analyses=["factors"])
    chance = tiny.value(results, "chance", target="light")
    assert chance == np.bincount(light[TEST]).max() / 400
    assert tiny.value(results, "linear_top1", target="light", model="blind") < chance + 0.06
    assert tiny.rows(results, "linear_gap", target="light", model="sees")["low"].item() > 0.5


class MeanColour(torch.nn.Module):
    def forward(self, x):
        return x.mean((2, 3))


def test_cosine_and_accuracy_see_what_cka_misses(tmp_path):
    def invert(image):
        return ImageOps.invert(image)

    analyses = {"invariance": {"views": ["horizontal_flip", invert]}}
    model = replens.load_model(MeanColour(), preprocess={"size": 32, "mean": [0.5] * 3, "std": [0.5] * 3})
    results = replens.compare(tiny.photos(tmp_path), [model], analyses=analyses, image_size=32)
    found = {
        view: [tiny.value(results, m, view=view) for m in ("cka", "cosine", "accuracy_loss")]
        for view in ("horizontal_flip", "invert")
    }
    assert found["horizontal_flip"] == pytest.approx([1, 1, 0], abs=1e-4)
    assert found["invert"][:2] == pytest.approx([1, -1], abs=1e-4)
    assert found["invert"][2] > 0.6


def test_the_sample_follows_the_stated_precision():
    data = replens.load_dataset("digits", images=300)
    analyses = {"invariance": {"views": ["blur"], "precision": 0.1}}
    row = tiny.rows(replens.compare(data, [tiny.model()], analyses=analyses, image_size=32), "cka").iloc[0]
    assert row["n"] == 97 and row["low"] <= row["value"] <= row["high"]


def test_layers_equal_probes_and_cka_on_extracted_layers(tmp_path):
    folder, models = tiny.photos(tmp_path), {"cnn": tiny.SMALL, "vit": tiny.OTHER}
    results = replens.compare(folder, models, analyses=["layers"], image_size=32)

    def features(name, layer):
        return replens.extract(models[name], folder, layer=layer, image_size=32)

    assert len(tiny.rows(results, "linear_top1", model="cnn")) == 5
    for other, first, second in (("vit", "stage2", "stage2"), ("vit", "stage1", "stage3"), ("cnn", "stage1", "stage4")):
        layer = first if first == second else f"{first} | {second}"
        expected = replens.cka(features("cnn", first), features(other, second))
        assert tiny.value(results, "cka", model="cnn", other=other, layer=layer) == pytest.approx(expected, abs=1e-4)
    with pytest.raises(replens.InputError, match="Did you mean 'layer4'"):
        replens.compare(folder, [tiny.SMALL], analyses={"layers": {"layers": ["layr4"]}}, image_size=32)
