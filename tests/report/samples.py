"""Made-up results with every kind of figure."""

import io
from itertools import combinations, product

import numpy as np
import pandas as pd
from PIL import Image

from replens.core.results import Results, results_table
from replens.core.section import Figure, Section

HOSTILE = [
    "<script>window.hacked=1</script>",
    'a"><img src=x onerror="window.hacked=1">',
    r"$\frac{1}{$ | 50% & #1_a^b~ \input{x}",
    "[модель] *模型* `μ`",
    "a_very_long_checkpoint_name_" * 2 + "that_differs_at_its_end1",
]
FAMILIES = ["resnet18.tv_in1k", "resnet50.tv_in1k", "vit_small_patch16_224.dino", "convnext_tiny.fb_in22k", "moco-v2"]
CORRUPTIONS = """gaussian_noise shot_noise impulse_noise defocus_blur glass_blur motion_blur zoom_blur snow frost fog
brightness contrast elastic_transform pixelate jpeg_compression""".split()  # noqa: SIM905
LAYERS = ["stem", "layer1", "layer2", "layer3", "layer4", "pooled"]
PROBES = ["linear", "k-NN", "k-means"]
PERCENT = {"value": "percent"}


def model_names(count):
    return [FAMILIES[i % 5] + (f"-{100 * (i // 5)}" if i >= 5 else "") for i in range(count)]


def thumbnails(count):
    rng, images = np.random.default_rng(0), {}
    for index in range(count):
        pixels = rng.integers(60, 255, (4, 4, 3), dtype=np.uint8)
        pixels[0] = 20  # A dark top shows which way is up.
        Image.fromarray(pixels).resize((96, 96), Image.Resampling.BICUBIC).save(file := io.BytesIO(), "JPEG")
        images[f"image{index}"] = file.getvalue()
    return images


def estimate(value, margin=0.02, **fields):
    return {**fields, "value": value, "low": value - margin, "high": value + margin}


def results_of(*figures, models=("a", "b"), **fields):
    """Results whose one section holds these figures."""
    fields = {"sections": [Section("Section", "A finding.", list(figures))], "verdict": {}} | fields
    return Results(table=results_table([]), predictions=pd.DataFrame(), models=list(models), **fields)


def default_sections(models, dataset, classes, rng):
    """About what a comparison shows by default."""
    skill = dict(zip(models, np.sort(rng.uniform(0.6, 0.93, len(models)))[::-1].tolist(), strict=True))
    scores = [
        estimate(skill[model] - 0.1 * i + rng.normal(0, 0.01), model=model, panel=probe, mark=model == models[0])
        for i, probe in enumerate(PROBES)
        for model in models
    ]
    board = {model: {"model": model} for model in models}
    for score in scores:
        probe = score["panel"]
        board[score["model"]] |= {probe: score["value"], f"{probe}_low": score["low"], f"{probe}_high": score["high"]}
    cost = [
        estimate(skill[model], model=model, x=10 ** rng.uniform(7.5, 10), y=skill[model], mark=model == models[0])
        for model in models
    ]
    geometry = [{"model": model, "x": rng.uniform(-3.5, -1), "y": rng.uniform(0.3, 0.9)} for model in models]
    pairs = [
        {"row": a, "column": b, "value": 1.0 if a == b else 0.95 - 2 * abs(skill[a] - skill[b])}
        for a, b in product(models, models)
    ]
    centres = rng.normal(0, 3, (classes, 2))
    points = [
        {"panel": model, "label": f"class {i % classes}", "x": x, "y": y}
        for model in models
        for i, (x, y) in enumerate((centres[np.arange(600) % classes] + rng.normal(0, 0.6, (600, 2))).tolist())
    ]
    neighbours = [
        {
            "panel": f"Query {query + 1}: daisy",
            "row": model,
            "image": f"image{query * 12 + (rank and rng.integers(1, 12))}",
            "caption": ["query", "daisy", "oxeye sunflower"][rank and 1 + rank // 4],
            "mark": rank < 4 if rank else None,
        }
        for query, model, rank in product(range(4), models, range(6))
    ]
    per_class = [
        {"model": model, "class": f"class {i}", "images": 30 + i, "recall": rng.random()}
        for model, i in product(models, range(min(classes, 200)))
    ]
    mistakes = [
        {"model": model, "pair": f"class {pair} as {i % 3}", "image": f"image{rng.integers(48)}", "caption": "a.jpg"}
        for (i, model), pair, _ in product(enumerate(models), range(5), range(8))
    ]
    details = [
        Figure("images", "Mistakes", mistakes, choose=["model", "pair"]),
        Figure("table", "By class", per_class, formats={"recall": "percent"}, folded=True, choose=["model"]),
    ]
    caption = "Further right is better. Lines are 95% intervals, and shaded rows cannot be told from the best."
    ranking = [
        Figure("intervals", "Accuracy by probe", scores, caption, x_label="top-1 accuracy", formats=PERCENT),
        Figure("table", "Leaderboard", list(board.values()), formats=dict.fromkeys(PROBES, "percent")),
        Figure("scatter", "Cost", cost, "", "operations", "accuracy", {"y": "percent"}, log_x=True, headline=True),
    ]
    similarity = [
        Figure("scatter", "Uniformity against tolerance", geometry, "", "uniformity", "tolerance"),
        Figure("heatmap", "CKA", pairs, "Darker cells are more alike."),
        Figure("heatmap", "Neighbour overlap", pairs, formats=PERCENT, folded=True),
        Figure("heatmap", "Prediction overlap", pairs, formats=PERCENT, folded=True),
    ]
    looks = [Figure("map", "Maps", points), Figure("images", "Nearest neighbours", neighbours), *details]
    return [
        Section("Which is best", f"{models[0]} scores highest.", ranking, ["k was lowered to 8."], dataset),
        Section("How they differ", f"{models[-1]} is least like the others.", similarity, dataset=dataset),
        Section("A closer look", "Daisies and sunflowers are confused most.", looks, dataset=dataset),
    ]


def further_section(models, dataset, rng):
    """What the optional analyses add."""
    top = {model: rng.uniform(0.6, 0.9) for model in models}
    layers = [estimate(top[m] * (i + 2) / 7, model=m, x=layer) for m in models for i, layer in enumerate(LAYERS)]
    epochs = [
        estimate(top[model] * (1 - 0.8 / (1 + epoch / 8)), model=model, x=epoch, panel=probe)
        for probe, model, epoch in product(PROBES, models, [0, 1, 2, 5, 10, 50, 200])
    ]
    gaps = [
        estimate((top[a] - top[b]) / x, model=f"{a} - {b}", x=x)
        for a, b in combinations(models[:3], 2)
        for x in (1, 2, 3)
    ]
    views = [
        estimate(top[model] - 0.1 * i, model=model, category=view)
        for i, view in enumerate(["flip", "colour jitter", "blur", "rotation"])
        for model in models
    ]
    errors = [{"row": m, "column": c, "value": rng.uniform(0.1, 0.8)} for m, c in product(models, CORRUPTIONS)]
    depths = [
        {"panel": f"{a} and {b}", "row": LAYERS[i], "column": LAYERS[j], "value": 0.9 - 0.15 * abs(i - j)}
        for a, b in combinations(models[:4], 2)
        for i, j in product(range(6), range(6))
    ]
    examples = [{"row": "", "image": f"image{i}", "caption": name} for i, name in enumerate(CORRUPTIONS)]
    steps = np.linspace(0, 1, 40).tolist()
    curves = [{"model": model, "x": x, "y": x ** (1 - top[model])} for model in models for x in steps]
    guesses = [{"panel": model, "x": x, "y": x + rng.normal(0, 0.1)} for model in models[:3] for x in steps]
    figures = [
        Figure("curves", "ROC", curves, "", "false positive rate", "true positive rate", diagonal=True),
        Figure("points", "Predicted against true", guesses, "", "true", "predicted", diagonal=True),
        Figure("lines", "By layer", layers, "", "layer", "accuracy", PERCENT, reference=0.1),
        Figure(
            "lines",
            "By epoch",
            epochs,
            "",
            "epoch",
            "accuracy",
            PERCENT,
            log_x=True,
            levels={models[0]: 0.8, "baseline": 0.2},
        ),
        Figure("lines", "Differences", gaps, "", "severity", "points", {"value": "points"}, reference=0),
        Figure("bars", "Invariance", views, y_label="CKA with the clean view", reference=0.5),
        Figure("heatmap", "Error by corruption", errors, formats=PERCENT),
        Figure("heatmap", "Layer by layer", depths, x_label="second model", y_label="first model"),
        Figure("images", "Corruptions", examples),
    ]
    return Section("Where they break", "Noise hurts every model most.", figures, dataset=dataset)


def sample(models, datasets=("photos",), classes=10, everything=True):
    rng, sections = np.random.default_rng(0), []
    for dataset in datasets:
        sections += default_sections(models, dataset, classes, rng)
        sections += [further_section(models, dataset, rng)] if everything else []
    sentence = f"{models[0]} is best, with 91.2% accuracy, and its lead of 4.1 points is more than noise."
    verdict = {"winner": models[0], "contenders": models[:1], "best": models[0], "sentence": sentence}
    verdict |= {"metric_title": "accuracy", "baseline": 0.2, "beats_baseline": True, "cheapest": models[0]}
    verdict |= {"expected": estimate(0.912)}
    return results_of(
        models=models,
        sections=sections,
        verdict=dict.fromkeys(datasets, verdict),
        images=thumbnails(48),
        title=f"{len(models)} models on {', '.join(datasets)}",
        study=f"models = {models!r}\n",
    )
