"""Write one of each stored format with whichever replens is importable: `python write_fixtures.py FOLDER`.

`v0.1.0/` is what that release wrote. Its report page and PDFs are left out, and its own path reads `/ROOT`.
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import replens

STUDY = """\
title = "Stripes"
image_size = 32
models = [{ name = "run", source = "run" }, "random:test_resnet", { name = "stored", source = "features.npz" }]

[[datasets]]
source = "images.csv"
label = "stripes"
group = "scene"
slices = ["tint"]

[probes.knn]
k = 3

[analyses.all]

[analyses.corruption]
corruptions = ["fog", "gaussian_noise"]
severities = [2]
"""
PRETRAINING = {
    "arch": "resnet10t",
    "arch_options": {"channels": [4, 4, 8, 8], "stem_width": 4},
    "batch_size": 8,
    "label": "stripes",
}


def write_images():
    """Noisy stripes that run across or down, in two tints, two of each scene."""
    rng = np.random.default_rng(0)
    lines = ["path,stripes,tint,scene,split"]
    Path("images").mkdir()
    for number in range(40):
        stripes, tint = ("across", "down")[number // 2 % 2], ("red", "blue")[number % 2]
        across = np.arange(16)[:, None, None] // 2 % 2 * 60 + rng.integers(0, 3, (16, 16, 1)) * 60
        pixels = (across if stripes == "across" else across.swapaxes(0, 1)) + np.roll([60, 0, 0], number % 2 * 2)
        Image.fromarray(pixels.astype(np.uint8)).quantize(6).save(f"images/{number}.png", optimize=True)
        lines.append(f"images/{number}.png,{stripes},{tint},{number // 2},{'train' if number < 24 else 'test'}")
    Path("images.csv").write_text("\n".join(lines) + "\n")


def main(root):
    root.mkdir(parents=True)
    os.chdir(root)
    write_images()
    replens.pretrain("supervised", "images.csv", "run", epochs=2, snapshots=[2], **PRETRAINING)
    data = replens.load_dataset("images.csv", label="stripes")
    replens.extract("run/snapshots/epoch-0002.safetensors", data, image_size=32).save("features.npz")
    Path("study.toml").write_text(STUDY)
    replens.run("study.toml", out="results")

    shutil.rmtree("results/figures")
    Path("results/report.html").unlink()
    for path in [*root.rglob("*.toml"), *root.rglob("*.json")]:
        path.write_text(path.read_text(encoding="utf-8").replace(str(root), "/ROOT"), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
