"""The package as users install it, run outside the checkout."""

import json
import os
import subprocess
import sys

import pandas as pd
import pytest

from tests.docs.manual import README, ROOT, blocks, commands, lay_out

pytestmark = pytest.mark.slow


def install(source, folder):
    """Returns a function that runs a command of the install. Only its dependencies come from this environment."""
    site = folder / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, source], check=True)
    environment = os.environ | {"PYTHONPATH": str(site), "PATH": f"{site / 'bin'}{os.pathsep}{os.environ['PATH']}"}

    def run(*words):
        return subprocess.run(words, cwd=folder, env=environment, check=True, text=True, stdout=subprocess.PIPE).stdout

    assert run(sys.executable, "-c", "import replens; print(replens.__file__)").startswith(str(site))
    assert (site / "replens/py.typed").exists() and len(list(site.glob("replens/study/bundled/*"))) == 5
    return run


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", dist, ROOT], check=True)
    return {"wheel": next(dist.glob("*.whl")), "git": f"git+{ROOT.as_uri()}"}


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_an_install_runs_the_readmes_first_screen(kind, sources, shared, tmp_path):
    run = install(sources[kind], tmp_path)
    lay_out(shared, tmp_path, per_class=8)
    installing, *steps = commands(blocks(README, "sh")[0])
    assert installing[:2] == ["pip", "install"] and [words[1] for words in steps] == ["find", "export", "predict"]
    for words in steps:
        run(*words)
    labels = pd.read_csv(tmp_path / "labels.csv")
    right = [f"{prediction}.jpg" in name for name, prediction in zip(labels["id"], labels["prediction"], strict=True)]
    assert len(labels) == 6 and sum(right) >= 3
    assert (tmp_path / "out/report.html").exists()


def test_the_wheel_runs_the_demo(sources, tmp_path):
    output = install(sources["wheel"], tmp_path)("replens", "demo", "--out", "demo")
    assert json.loads((tmp_path / "demo/verdict.json").read_text())["shapes"]["beats_baseline"]
    assert (tmp_path / "demo/model/replens-model.json").exists()
    assert "prediction" in output and "confidence" in output
