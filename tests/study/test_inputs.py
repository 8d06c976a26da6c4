"""What users plausibly pass and change, where a careless reading would give a wrong result without a word."""

import tomllib
from dataclasses import replace

import numpy as np
import pytest
import torch

import replens
from replens.study.files import read_study
from replens.study.opening import open_study
from replens.study.run import prepare
from tests import tiny

LABELS = np.arange(40) % 2
DATA = tiny.labelled(LABELS)
LINEAR = {"transfer": {"probes": ["linear"]}}


def features(separation=3, seed=0):
    return tiny.stored(DATA, tiny.clouds(LABELS, separation, seed))


@pytest.fixture
def study(tmp_path):
    """A study of two models' stored features, whose paths are relative to a folder that is not the working one."""
    data = replens.load_dataset(tiny.photos(tmp_path / "project/photos", per_class=5))
    for seed, name in enumerate("ab"):
        tiny.stored(data, tiny.clouds(data.table["label"], 3, seed)).save(tmp_path / f"project/{name}.npz")
    (tmp_path / "project/study.toml").write_text('models = ["a.npz", "second=b.npz"]\ndatasets = ["photos"]\n')
    return tmp_path / "project/study.toml"


def test_setting_one_analysis_option_keeps_the_other_analyses(study):
    setting = ["analyses.similarity.k=3"]
    assert list(read_study(study, setting)[0].analyses) == ["default", "similarity"]
    study.write_text(study.read_text() + 'analyses = ["transfer"]')
    assert list(read_study(study, setting)[0].analyses) == ["transfer", "similarity"]


def test_a_saved_study_finds_a_skipped_model_and_takes_a_new_one(study, tmp_path):
    out = tmp_path / "out"
    assert replens.run(study, out=out, models=["a.npz"], settings=["analyses=geometry"]).models == ["a"]
    saved = out / "study.toml"
    saved.write_text(saved.read_text().replace("skip = true", ""))
    assert replens.run(saved, out=out).models == ["a", "second"]
    third = f"third={study.parent / 'b.npz'}"
    assert replens.run(out, models=["a", "second", third]).models == ["a", "second", "third"]


def test_an_option_that_calls_a_model_by_its_source_is_not_passed_over(study):
    with pytest.raises(replens.InputError, match="by its name, 'a'"):
        replens.run(study, settings=["analyses.agreement.groups={ mine = ['a.npz'] }"])


def test_a_name_means_the_model_that_bears_it():
    models = [{"name": "m", "source": features(seed=seed)} for seed in range(2)]
    results = replens.compare(DATA, models, analyses={"geometry": {"models": ["m"]}})
    assert tiny.rows(results, "uniformity")["model"].tolist() == ["m"]
    assert tomllib.loads(results.study)["analyses"]["geometry"]["models"] == ["m"]


def test_results_are_not_reused_once_a_loader_groups_differently(study):
    subjects = open_study(*read_study(study))
    spec, data = subjects.datasets[0]
    assert replace(subjects, datasets=[(spec, replace(data, group="id"))]).key() != subjects.key()


def test_a_dry_run_checks_the_results_folder(study):
    with pytest.raises(replens.InputError, match="did not write"):
        prepare(*read_study(study), study.parent)


def test_a_list_of_python_datasets_is_several_but_a_list_of_items_is_one():
    pixels = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), dtype=np.uint8)
    tensors = torch.utils.data.TensorDataset(torch.tensor(pixels).permute(0, 3, 1, 2), torch.tensor(LABELS[:8]))
    several = replens.compare([tensors, (pixels[:6], LABELS[:6])], tiny.model(), analyses="data")
    assert tiny.rows(several, "images")["value"].tolist() == [8, 6]
    items = replens.compare(list(zip(pixels, LABELS[:8].tolist(), strict=True)), tiny.model(), analyses="data")
    assert tiny.value(items, "images") == 8


def test_arrays_ranges_and_generators_are_saved_as_lists():
    probes = {"linear": {"C": np.array([0.5, 2])}}
    results = replens.compare(DATA, (features() for _ in "a"), analyses=LINEAR, seed=range(2), probes=probes)
    saved = tomllib.loads(results.study)
    assert (saved["seeds"], saved["probes"]["linear"]["C"]) == ([0, 1], [0.5, 2])


def test_a_mistyped_keyword_is_matched_with_the_keywords_too():
    with pytest.raises(replens.InputError, match="Did you mean 'slices'"):
        replens.compare(DATA, features(), slice="site")


def test_stored_features_with_nan_are_refused_by_id():
    values = tiny.clouds(LABELS, 3)
    values[7, 0] = np.nan
    with pytest.raises(replens.InputError, match=f"mine holds NaN or infinity for {DATA.ids[7]}"):
        replens.compare(DATA, {"mine": tiny.stored(DATA, values)})


def test_the_verdict_names_a_model_that_could_not_be_scored():
    results = replens.compare(DATA, {"a": features(), "flat": tiny.stored(DATA, np.ones((40, 3)))}, analyses=LINEAR)
    assert "leaves out flat" in results.verdict["data"]["sentence"]


def test_features_extracted_without_unreadable_images_can_be_compared(tmp_path):
    folder = tiny.photos(tmp_path / "photos", per_class=5)
    (folder / "a/broken.png").write_bytes(b"not an image")
    stored = replens.extract(tiny.model(), folder, skip_unreadable=True)
    results = replens.compare(folder, stored, analyses=LINEAR, skip_unreadable=True)
    assert tiny.rows(results, "linear_top1")["n"].item() == 15
    with pytest.raises(replens.InputError, match="does not match"):
        replens.compare(folder, stored.take(slice(1, None)), analyses=LINEAR, skip_unreadable=True)


def test_a_dataset_held_in_python_sees_a_file_that_changed(tmp_path):
    folder, model = tiny.photos(tmp_path / "photos", per_class=3), tiny.model()
    data = replens.load_dataset(folder)
    before = np.asarray(replens.extract(model, data))
    assert tiny.value(replens.compare(data, model, analyses="data"), "copies") == 0
    (folder / data.ids[0]).write_bytes((folder / data.ids[-1]).read_bytes())
    np.testing.assert_array_equal(replens.extract(model, data)[0], before[-1])
    assert tiny.value(replens.compare(data, model, analyses="data"), "copies") == 1


def test_a_pair_is_compared_with_single_models_under_the_same_probe():
    models = {"a": features(1), "b": features(1, seed=1)}
    plain, changed = (
        replens.compare(DATA, models, analyses="ensemble", probes=probes) for probes in ({}, {"linear": {"C": 1e-9}})
    )
    tiny.assert_same_numbers(plain.table, changed.table)


def test_each_prediction_is_recorded_once_when_analyses_share_a_view():
    analyses = {"invariance": {"views": ["blur"], "precision": 0.3}, "corruption": {"corruptions": ["contrast"]}}
    predictions = replens.compare(DATA, tiny.model(), analyses=analyses, image_size=32).predictions
    assert sorted(predictions.query("view == 'canvas'")["id"]) == sorted(DATA.ids)
