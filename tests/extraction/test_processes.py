import multiprocessing
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from torchvision.transforms.functional import to_tensor

import replens
from replens.extraction import FeatureCache, Inputs, Need, extract_features, fill, processes, survey, workers
from replens.views import get_view
from tests import tiny

CPU = FeatureCache(torch.device("cpu"))
pytestmark = pytest.mark.usefixtures("forked")


def everything(folder, cache, monkeypatch):
    """Features in several views, of our own preprocessing and of a function that cannot be pickled."""
    monkeypatch.setenv("REPLENS_CACHE", str(cache))
    lock, data = threading.Lock(), replens.load_dataset(folder)
    own = replens.load_model(tiny.network(), preprocess=lambda image: lock and to_tensor(image.resize((20, 20))))
    views = get_view("fog:3", 32), get_view(lambda image: image.rotate(np.random.rand() * 90), 32)
    plain, altered = Inputs(data, np.arange(30)), Inputs(data, np.arange(30), views, np.arange(30) % 2)
    needs = [Need(model, "", inputs) for model in (tiny.model(), own) for inputs in (plain, altered)]
    assert not fill(CPU, data, needs, survey=np.arange(30)).failed
    return [*(CPU.read(need)[:] for need in needs), survey(data).pixels, survey(data).signatures[:]]


@pytest.mark.parametrize("shared_bytes", [1 << 24, 10_000])
def test_processes_give_what_threads_give(folder, tmp_path, monkeypatch, counts, shared_bytes):
    monkeypatch.setattr(processes, "_SHARED_BYTES", shared_bytes)
    from_processes = everything(folder, tmp_path / "1", monkeypatch)
    assert counts()["decoded"] == 0 and not multiprocessing.active_children()
    monkeypatch.setattr(workers, "_FORKED_INPUTS", 1000)
    for ours, expected in zip(from_processes, everything(folder, tmp_path / "2", monkeypatch), strict=True):
        assert np.array_equal(ours, expected)


@pytest.mark.parametrize("mishap", [lambda: os.kill(os.getpid(), signal.SIGKILL), signal.pause, lambda: 1 / 0])
def test_a_process_that_dies_hangs_or_fails_costs_only_time(folder, monkeypatch, mishap):
    monkeypatch.setattr(processes, "_PATIENCE_SECONDS", 0.2)
    parent = os.getpid()

    def preprocess(image):
        if os.getpid() != parent:
            mishap()
        return to_tensor(image.resize((20, 20)))

    data = replens.load_dataset(folder)
    features = extract_features(replens.load_model(tiny.network(), preprocess=preprocess), data, "", CPU)
    with torch.no_grad():
        expected = tiny.network()(torch.stack([preprocess(data.images.open(row)) for row in range(30)]))
    np.testing.assert_allclose(features, expected, atol=1e-6)


def test_unreadable_files_are_named_from_processes_too(folder):
    (folder / "a/empty.png").touch()
    with pytest.raises(replens.InputError, match=r"empty\.png"):
        replens.extract(tiny.model(), folder)
    assert not multiprocessing.active_children()


UNGUARDED = """
import multiprocessing, os, numpy as np, torch, replens
from replens.models import Preprocessing

class Reports(torch.nn.Module):
    def forward(self, images):
        if children := multiprocessing.active_children():
            print(*(child.pid for child in children), flush=True)
            os.kill(os.getpid(), 9)
        return images.mean((2, 3))

torch.set_num_threads(2)
images = np.random.default_rng(0).integers(0, 256, (1200, 8, 8, 3), np.uint8)
replens.extract(replens.load_model(Reports(), preprocess=Preprocessing(8, 8)), (images, [0] * 1200), device="cpu")
"""


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_its_death_leaves_no_process(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    # The children hold the pipe too, so this returns only once they have gone.
    done = subprocess.run([sys.executable, tmp_path / "script.py"], stdout=subprocess.PIPE, timeout=120, check=False)
    children = set(map(int, done.stdout.split()))
    assert len(children) == 2 and done.returncode == -signal.SIGKILL
