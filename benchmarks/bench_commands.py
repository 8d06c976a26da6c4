"""Whole commands and extraction as users call them, against the plain script."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import SHARED, Row, benchmark, race, timed

MODELS = ("resnet18.tv_in1k", "resnet50.tv_in1k", "vit_small_patch16_224.dino")
PHOTOS = SHARED / "photos"


def run(module, *arguments):
    """Seconds, output and peak megabytes of one process."""

    def call():
        words = [sys.executable, "-m", module, *map(str, arguments)]
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"{words} failed")
        return output, usage.ru_maxrss / 1024

    seconds, (output, megabytes) = timed(call)
    return seconds, output, megabytes


def options(models):
    return [word for name in models for word in ("-m", name)]


def some_photos(folder, per_class):
    for source in (path for path in PHOTOS.iterdir() if path.is_dir()):
        (folder / source.name).mkdir(parents=True)
        for path in sorted(source.iterdir())[:per_class]:
            shutil.copy(path, folder / source.name)
    return folder


@benchmark
def compare():
    import replens

    with tempfile.TemporaryDirectory() as out:
        command = ("replens", "compare", PHOTOS, *options(MODELS), "--out", out)
        cold = run(*command)[0]
        table = replens.Results.load(out).table.query("metric == 'linear_top1'")
        repeated = min(run(*command)[0] for _ in range(3))
        shutil.rmtree(out)
        cached = run(*command)[0]
    peer, output, _ = run("benchmarks.plain_script", PHOTOS, *MODELS)
    theirs = np.mean([float(line.split()[1]) for line in output.splitlines()])
    quality = f"mean linear accuracy {table['value'].mean():.1%} against {theirs:.1%}"
    yield race(
        "`compare`, 3 models, 400 photos, cold", cold, "a plain timm and scikit-learn script", peer, "2.5x", quality
    )
    yield race("The same, repeated", repeated, "its cold run", cold, "20x", "the same files")
    yield race("The same, into a new folder", cached, "its cold run", cold, quality="no model is loaded")


@benchmark
def start_up():
    yield Row("`replens --help`", f"{min(run('replens', '--help')[0] for _ in range(5)):.2f} s", target="under 0.4 s")


@benchmark
def demo():
    with tempfile.TemporaryDirectory() as out:
        yield Row("`replens demo`, cold", f"{run('replens', 'demo', '--out', out)[0]:.0f} s", target="about 60 s")


@benchmark
def find_export_predict():
    """The README's three commands on the small pool, of which only what is downloadable takes part."""
    import replens

    with tempfile.TemporaryDirectory() as name:
        out, model = Path(name, "out"), Path(name, "model")
        seconds = [
            run("replens", "find", PHOTOS, "--out", out)[0],
            run("replens", "export", out, "--out", model)[0],
            run("replens", "predict", model, PHOTOS, "--out", Path(name, "labels.csv"))[0],
        ]
        verdict = replens.Results.load(out).verdict["photos"]
    times = f"{sum(seconds):.0f} s ({', '.join(f'{each:.0f}' for each in seconds)})"
    quality = f"{verdict['best']}, expected {verdict['expected']['value']:.1%}"
    yield Row("`find`, `export` and `predict`, 400 photos, cold", times, target="under 300 s", quality=quality)


@benchmark
def minutes():
    for data, size, budget in ((PHOTOS, 224, 0.75), (SHARED / "cifar10", 96, 1.5)):
        with tempfile.TemporaryDirectory() as name:
            os.environ["REPLENS_CACHE"] = name
            seconds = run("replens", "find", data, "--image-size", size, "--minutes", budget, "--out", f"{name}/out")[0]
        work = f"`find --minutes {budget}`, {data.name} at {size} px, cold"
        yield Row(work, f"{seconds:.0f} s", result=f"{seconds / 60 / budget:.2f}x the time", target="0.75x to 1.25x")


def extraction_race(name, folder, target, device="cpu", precision="float32"):
    import replens
    from benchmarks.plain_script import timm_features

    peer, (expected, _) = timed(lambda: timm_features(name, folder, device, os.cpu_count()))
    ours, features = timed(lambda: np.asarray(replens.extract(name, folder, device=device, precision=precision)))
    error = (np.linalg.norm(features - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()
    return Row(
        f"`extract`, {name}, {precision}, {len(features):,} photos, loading included",
        f"{len(features) / ours:.1f} images/s",
        f"timm with a DataLoader at batch 64, {len(features) / peer:.1f} images/s",
        f"{peer / ours:.2f}x",
        target,
        f"relative error {error:.0e}",
    )


@benchmark
def extraction():
    yield extraction_race("resnet50.tv_in1k", PHOTOS, "3x")
    yield extraction_race("mobilenetv3_small_100.lamb_in1k", PHOTOS, "")


@benchmark
def many_models():
    with tempfile.TemporaryDirectory() as name:
        folder = some_photos(Path(name, "photos"), 4)
        few, many = (
            run("replens", "compare", folder, *options(models), "--image-size", 64, "--out", Path(name, "out"))[2]
            for models in ([f"random:resnet50#{seed}" for seed in seeds] for seeds in (range(30, 36), range(30)))
        )
    result = f"{many / few:.2f}x the memory"
    yield Row("`compare`, 30 ResNet-50s", f"{many:,.0f} MB at its peak", f"6 of them, {few:,.0f} MB", result, "bounded")
