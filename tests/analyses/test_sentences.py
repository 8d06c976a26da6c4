"""Each section's sentence against its rows, ties included."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import replens
from replens.analyses.describe import Evidence, Heading, corruption, factors, geometry, suspects
from replens.analyses.describe.phrases import capitalised, extreme
from replens.evaluation import ProbeSpec, get_metric
from tests import tiny

TOP1 = get_metric("top1")


def row(metric, model, value, **columns):
    return {"metric": metric, "model": model, "value": value, "low": None, "high": None, "note": "", **columns}


@given(st.lists(st.integers(0, 5), min_size=1, max_size=4), st.booleans())
def test_every_model_that_the_table_shows_as_tied_is_named(steps, highest):
    rows = [row("x", f"m{number}", 0.9 + step * 0.0004) for number, step in enumerate(steps)]
    cells = [f"{each['value']:.1%}" for each in rows]
    best = max(cells) if highest else min(cells)
    text = extreme(rows, highest=highest)
    assert re.findall(r"m\d", text) == [f"m{n}" for n, cell in enumerate(cells) if cell == best] and best in text


def test_geometry_names_the_most_negative_uniformity():
    rows = [row("uniformity", "a", -1.0), row("uniformity", "b", -3.0)]
    rows += [row("tolerance", "a", 0.5), row("tolerance", "b", 0.5)]
    sentence = geometry.describe(Evidence(rows, {}, TOP1)).sentence
    assert sentence == "Uniformity is best for b (-3.000). Tolerance is highest for a and b (0.500)."


def test_each_factor_names_its_own_best_model():
    rows, probes = [], []
    for target, scores in {"label": (0.9, 0.8), "light": (0.4, 0.7)}.items():
        rows += [row("linear_top1", model, score, target=target) for model, score in zip("ab", scores, strict=True)]
        rows.append(row("baseline", "", 0.3, target=target))
        probes.append(Heading(ProbeSpec.parse("linear"), TOP1, target))
    sentence = factors.describe(Evidence(rows, {}, TOP1, probes)).sentence
    assert "For label, the best is a (90.0%)" in sentence and "For light, the best is b (70.0%)" in sentence


def test_the_lowest_error_and_the_lowest_mce_may_be_different_models():
    rows = [row("corruption_error", "a", 0.30), row("corruption_error", "b", 0.32)]
    rows += [
        row("mce", "a", 100.0, other="a"),
        row("mce", "b", 95.0, other="a"),
        row("corruption_error_p_value", "b", 0.4),
    ]
    sentence = corruption.describe(Evidence(rows, {}, TOP1)).sentence
    assert "error is best for a (30.0%); that is within noise" in sentence and "is lowest for b (95.0)" in sentence


@pytest.mark.parametrize(("images", "named"), [(1, False), (40, True)])
def test_a_group_is_named_only_on_enough_evidence(images, named):
    labels = np.arange(600) % 2
    odd = np.isin(np.arange(600), 300 + 2 * np.arange(images))
    data = tiny.labelled(labels, test=np.arange(600) >= 300, place=np.where(odd, "moon", "land"))
    features = tiny.stored(data, tiny.clouds(labels ^ odd, 6))
    results = replens.compare(data, features, slices="place", analyses=["groups"])
    sentence = tiny.section(results, "groups").sentence
    assert tiny.value(results, "worst_slice_top1") == 0
    assert ("0.0% on label=0, place=moon (40 images; 0.0% to" in sentence) == named == ("moon" in sentence)


def test_in_a_whole_run_every_score_in_a_sentence_is_in_its_rows():
    data = replens.load_dataset("shapes", images=120, size=32)
    models = {"a": tiny.model(), "twin": tiny.model(), "b": tiny.model(seed=1)}
    analyses = {"all": {}, "corruption": {"corruptions": ["fog", "contrast"]}, "invariance": {"views": ["blur"]}}
    results = replens.compare(
        data, models, analyses=analyses, image_size=32, slices="colour", site="background", repeats=1
    )
    for section in results.sections:
        numbers = (
            results.table[results.table["analysis"] == section.analysis][["value", "low", "high"]].to_numpy().ravel()
        )
        cells = {f"{number:.1%}" for number in numbers}
        stated = re.findall(r"-?[\d.]+%", section.sentence)
        assert set(stated[:2] if section.analysis == "agreement" else stated) <= cells, section.sentence
        if section.analysis in ("transfer", "geometry", "few_shot", "examples", "factors", "site", "corruption"):
            assert len(re.findall(r"\ba\b(?= and|,| \()", section.sentence)) == section.sentence.count("twin")


@pytest.mark.parametrize(("right", "problems"), [(0.4, []), (0.9, ["3 labels are probably wrong; see findings.csv."])])
def test_only_a_probe_that_is_mostly_right_raises_an_alarm_about_labels(right, problems):
    evidence = Evidence([row("glaring_labels", "a", 3)], {"judge": [{"right": right}]}, TOP1)
    assert suspects.describe(evidence).problems == problems


def test_a_sentence_keeps_the_spelling_of_a_metrics_name():
    assert [capitalised(name) for name in ("mAP", "AUROC", "log loss")] == ["mAP", "AUROC", "Log loss"]
