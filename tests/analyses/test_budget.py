from dataclasses import replace

import numpy as np
import pytest

import replens
from replens.report import write_report
from tests import tiny

LABELS = np.arange(1600) % 4
DATA = tiny.labelled(LABELS, test=np.arange(1600) >= 400)


def series(name, separations, replicate=None, seed=0):
    """Checkpoints whose features separate the classes by the given amounts."""
    return [
        replace(
            replens.load_model(tiny.stored(DATA, tiny.clouds(LABELS, separation, seed)), name=name),
            epoch=epoch,
            flops=epoch * 1e12,
            replicate=replicate,
        )
        for epoch, separation in separations.items()
    ]


@pytest.fixture
def compare(monkeypatch):
    def run(analyses="default", **models):
        monkeypatch.setattr("replens.study.opening.load_models", lambda source, **options: models[source])
        return replens.compare(DATA, list(models), analyses=analyses)

    return run


def test_a_change_of_lead_is_found_and_stated(compare):
    results = compare(
        a=series("a", {0: 0.5, 1: 2, 2: 2.2, 5: 2.3, 10: 2.4}), b=series("b", {0: 0.5, 1: 1, 2: 2.15, 5: 3, 10: 4})
    )
    assert tiny.section(results, "budget").sentence.startswith("Below 5 epochs choose a; from there, b")
    assert tiny.value(results, "lead_change") == 5
    scores = tiny.rows(results, "linear_top1", analysis="budget").pivot(index="epoch", columns="model", values="value")
    assert tiny.rows(results, "linear_gap", analysis="budget")["value"].tolist() == pytest.approx(
        scores["b"] - scores["a"]
    )
    assert tiny.rows(results, "linear_top1", analysis="transfer")["epoch"].tolist() == [10, 10]
    assert len(tiny.rows(results, "cka", analysis="similarity")) == 1
    drift = tiny.rows(results, "cka", model="b", other="its last checkpoint")["value"]
    assert drift.is_monotonic_increasing and drift.iloc[-1] == pytest.approx(1, abs=1e-4)


def test_a_lead_that_changes_back_is_not_stated_twice(compare):
    results = compare(a=series("a", {1: 3, 2: 1, 5: 4}), b=series("b", {1: 1, 2: 3, 5: 2}))
    sentence = tiny.section(results, "budget").sentence
    assert sentence.count("Below") == 1 and "From 5 epochs, choose a instead" in sentence


def test_a_leader_that_falls_behind_two_equals_is_not_recommended(compare):
    results = compare(a=series("a", {1: 2, 2: 2}), b=series("b", {1: 1, 2: 4}), c=series("c", {1: 1, 2: 4}))
    assert tiny.section(results, "budget").sentence == "a is clearly ahead at epoch 1, but clearly behind at 2."


def test_noise_is_no_change_of_lead(compare):
    results = compare(a=series("a", {1: 2, 2: 2.52}), b=series("b", {1: 2.02, 2: 2.5}))
    assert tiny.section(results, "budget").sentence == "At no budget can a and b be told apart."


def test_a_setback_is_found(compare):
    results = compare(a=series("a", {1: 1, 2: 3, 5: 2.99, 10: 1.5}))
    assert tiny.rows(results, "linear_drop")["epoch"].tolist() == [10]
    assert "More pretraining made transfer worse for a" in tiny.section(results, "budget").sentence


def test_runs_that_differ_by_seed_widen_the_test(compare):
    def runs(name, ends):
        return [model for run, end in enumerate(ends) for model in series(name, {1: 1, 2: end}, run)]

    assert "Choose b" in tiny.section(compare(a=runs("a", [2, 2, 2]), b=runs("b", [3, 3, 3])), "budget").sentence
    results = compare(a=runs("a", [2, 2, 2]), b=runs("b", [1, 3, 6]))
    assert tiny.section(results, "budget").sentence.startswith("At no budget")
    assert "Each seed repeats the pretraining" in tiny.section(results, "budget").notes[-1]
    seeds = results.table.query("analysis == 'budget' and model == 'b' and epoch == 2 and metric == 'linear_top1'")
    assert tiny.value(results, "linear_top1_sd", model="b", epoch=2) == pytest.approx(
        seeds.dropna(subset="seed")["value"].std()
    )


def test_a_run_is_not_tested_on_labels_that_it_trained_on(tmp_path):
    folder = tiny.photos(tmp_path / "photos")
    options = {"arch": "test_resnet", "epochs": 1, "batch_size": 8}
    with pytest.raises(replens.InputError, match="pretrained on the labels of 30 of the 30"):
        replens.compare(folder, [replens.pretrain("supervised", folder, tmp_path / "s", **options)])
    results = replens.compare(folder, [replens.pretrain("simclr", folder, tmp_path / "c", **options)])
    assert tiny.rows(results, "flops")["epoch"].tolist() == [0, 1]


def test_the_first_screen_gives_the_budgets_answer_and_a_chart_that_tells_equal_costs_apart(compare, tmp_path):
    results = compare(a=series("a", {1: 1, 2: 3}), b=series("b", {1: 1, 2: 1}))
    write_report(results, tmp_path)
    header = (tmp_path / "report.html").read_text(encoding="utf-8").partition("<header")[2].partition("</header>")[0]
    assert tiny.section(results, "budget").sentence in header
    assert 'class="intervals' in header and "Score against cost" not in header


def test_epochs_that_no_checkpoint_has_are_named(compare):
    with pytest.raises(replens.InputError, match=r"epochs = \[3\], but the checkpoints are of 1, 2"):
        compare({"budget": {"epochs": [3]}}, a=series("a", {1: 1, 2: 3}))


def test_a_setback_goes_by_the_probes_own_metric(monkeypatch):
    """k-means is scored by accuracy, where higher is better, even if log loss decides."""
    monkeypatch.setattr("replens.study.opening.load_models", lambda source, **options: series("a", {1: 1, 2: 6, 3: 1}))
    results = replens.compare(DATA, ["a"], metric="log_loss", analyses={"budget": {"probes": ["kmeans"]}})
    [drop] = tiny.rows(results, "kmeans_drop").itertuples()
    assert (drop.other, drop.epoch) == ("epoch 2", 3) and drop.value > 0.3
    assert f"by {100 * drop.value:.1f} points" in tiny.section(results, "budget").sentence
