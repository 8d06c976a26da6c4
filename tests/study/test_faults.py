"""Kills, full disks, damage, rival runs and ranks, with real processes. The next run must give the same numbers."""

import os
import resource
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import replens
from tests import tiny
from tests.processes import exit_code, forking

STUDY = f"""
image_size = 32
models = ["{tiny.SMALL}", "{tiny.OTHER}"]
datasets = [{{ source = "photos", folds = 2 }}]
probes.sgd = {{ epochs = 3, batch_size = 8, layers = ["stage2", "stage5"] }}
analyses.transfer = {{ probes = ["linear", "knn", "sgd"] }}
analyses.similarity = {{}}
analyses.corruption = {{ corruptions = ["fog", "shot_noise"] }}
"""
COMMANDS = {
    "compare": ["compare", "photos", "-m", tiny.SMALL, "-m", tiny.OTHER, "--image-size", "32"],
    "run": ["run", "study.toml"],
}


def child(folder, arguments, name, cache, file_limit):
    import torch

    from replens.cli import main
    from replens.extraction import pipeline

    torch.set_num_threads(1)
    os.chdir(folder)
    os.environ["REPLENS_CACHE"] = str(folder / f"cache-{cache}")
    pipeline._FLUSH_SECONDS = 0
    if file_limit:  # writes then fail part of the way through, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    sys.argv = ["replens", *arguments, "--out", name]
    main()


@pytest.fixture
def folder(tmp_path):
    tiny.photos(tmp_path / "photos")
    (tmp_path / "study.toml").write_text(STUDY)
    return tmp_path


@pytest.fixture
def start(folder, monkeypatch):
    with forking(monkeypatch, ["replens.study.execution", "replens.report", "timm", __name__]) as fork:

        def start(command, name, cache=None, file_limit=None):
            return fork(child, folder, COMMANDS[command], name, cache or name, file_limit)

        yield start


def assert_same(folder, first, second):
    tiny.assert_same_numbers(*(pd.read_parquet(folder / name / "results.parquet") for name in (first, second)))


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_kills_at_twenty_random_moments(folder, start, command):
    assert exit_code(start(command, "warm")) == 0
    began = time.monotonic()
    assert exit_code(start(command, "whole")) == 0
    for number, moment in enumerate(np.random.default_rng(0).uniform(0, time.monotonic() - began, 20)):
        process = start(command, str(number))
        time.sleep(moment)
        process.kill()
        process.join()
        assert exit_code(start(command, str(number))) == 0
        assert_same(folder, "whole", str(number))


@pytest.mark.slow
def test_a_full_disk_keeps_earlier_results_and_the_next_run_finishes(folder, start):
    assert exit_code(start("compare", "out")) == exit_code(start("run", "whole")) == 0
    page = (folder / "out/report.html").read_bytes()
    for limit in (200, 3_000, 20_000):
        assert exit_code(start("run", "out", "filling", limit)) == 1
        assert (folder / "out/report.html").read_bytes() == page
    assert exit_code(start("run", "out", "filling")) == 0
    assert_same(folder, "whole", "out")


@pytest.mark.slow
def test_two_runs_share_one_cache(folder, start):
    processes = [start("run", "first", "shared"), start("run", "second", "shared"), start("run", "alone")]
    assert [exit_code(process) for process in processes] == [0, 0, 0]
    assert_same(folder, "alone", "first")
    assert_same(folder, "alone", "second")


@pytest.mark.parametrize("damage", ["cut", "overwritten"])
def test_a_damaged_cache_gives_the_same_numbers(folder, cache, damage):
    whole = replens.run(folder / "study.toml")
    for path in (path for path in cache.rglob("*") if path.is_file()):
        data = path.read_bytes()
        middle = len(data) // 2
        path.unlink()
        path.write_bytes(data[:middle] + (b"" if damage == "cut" else b"\x7f" * 4 + data[middle + 4 :]))
    tiny.assert_same_numbers(whole.table, replens.run(folder / "study.toml").table)


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ["compare", "digits", "-m", "random:resnet50", "-m", "random:vit_base_patch16_224"],
        ["pretrain", "simclr", "digits", "--image-size", "32"],
    ],
)
def test_ctrl_c_stops_within_two_seconds_and_leaves_no_workers(tmp_path, arguments):
    words = [sys.executable, "-m", "replens", *arguments, "--out", tmp_path]
    options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), "start_new_session": True}
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            next(line for line in process.stderr if ": 0/" in line)
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=2) == 130
        finally:
            process.kill()
        assert "Traceback" not in process.stderr.read()
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


def torchrun(folder, *arguments, restarts=0):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    words = [sys.executable, "-m", "torch.distributed.run", *launch, f"--max-restarts={restarts}", "-m", "replens"]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "REPLENS_CACHE": str(folder / "ranks")}
    subprocess.run([*words, *arguments], cwd=folder, env=env, check=True, timeout=400)


COUNTING = """
import os, signal
from pathlib import Path
from replens.evaluation import loop
from replens.extraction import pipeline
from replens.extraction.forward import Forward

pipeline._FLUSH_SECONDS = 0
rank, first_try = os.environ["RANK"], os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
forward, fit, calls = Forward.__call__, loop.out_of_sample, []

def log(kind, count):
    with open(f"{kind}-{rank}.txt", "a") as file:
        print(count, file=file)

def counted(self, pixels, tiles, **options):
    calls.append(1)
    if Path("kill").exists() and rank == "1" and first_try and len(calls) == 4:
        os.kill(os.getpid(), signal.SIGKILL)
    log("passes", len(tiles))
    return forward(self, pixels, tiles, **options)

Forward.__call__ = counted
loop.out_of_sample = lambda *arguments: log("fits", 1) or fit(*arguments)
"""


def logged(folder, kind):
    return [sum(map(int, path.read_text().split())) for path in sorted(folder.glob(f"{kind}-*.txt"))]


def test_five_images_over_two_ranks_equal_one_process(tmp_path, monkeypatch):
    tiny.photos(tmp_path / "photos", ("a", "b"), 3)
    (tmp_path / "photos/b/2.png").unlink()
    (tmp_path / "counting.py").write_text(COUNTING)
    torchrun(tmp_path, *COMMANDS["compare"], "--plugin", "counting.py", "--out", "out")
    assert sum(logged(tmp_path, "passes")) == 5 * 2
    assert sum(logged(tmp_path, "fits")) == (1 + 1 + 3) * 2
    alone = replens.compare(tmp_path / "photos", [tiny.SMALL, tiny.OTHER], image_size=32)
    tiny.assert_same_numbers(alone.table, pd.read_parquet(tmp_path / "out/results.parquet"))
    expected = np.asarray(replens.extract(tiny.SMALL, tmp_path / "photos", image_size=32))
    monkeypatch.setenv("REPLENS_CACHE", str(tmp_path / "ranks"))
    monkeypatch.delattr("replens.models.Model.open")
    np.testing.assert_allclose(replens.extract(tiny.SMALL, tmp_path / "photos", image_size=32), expected, atol=1e-5)


@pytest.mark.slow
def test_a_killed_rank_costs_only_its_unfinished_shard(folder):
    tiny.photos(folder / "photos", per_class=200)
    study = f'image_size = 32\nmodels = ["{tiny.SMALL}"]\ndatasets = ["photos"]\n'
    (folder / "study.toml").write_text(study)
    alone = replens.run(folder / "study.toml")
    (folder / "study.toml").write_text(study + 'plugins = ["counting.py"]')
    (folder / "counting.py").write_text(COUNTING)
    (folder / "kill").touch()
    torchrun(folder, "run", "study.toml", "--out", "out", restarts=1)
    tiny.assert_same_numbers(alone.table, pd.read_parquet(folder / "out/results.parquet"))
    assert min(logged(folder, "passes")) > 200
    assert 600 <= sum(logged(folder, "passes")) < 600 + 300
