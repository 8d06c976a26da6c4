"""Ranks, kills, Ctrl-C and rival runs, with real processes."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from replens.core.runs import Run
from replens.training import is_finished
from tests.processes import CONTEXT, ROOT, exit_code, forking
from tests.training.tiny import OBJECTIVES, assert_same_run, run
from tests.training.two_ranks import LAYER_NORM, simclr_gradient


def test_two_ranks(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    words = [sys.executable, *launch, "--local-addr=127.0.0.1", "-m", "tests.training.two_ranks", tmp_path]
    subprocess.run(words, cwd=ROOT, env=env, check=True, timeout=300)

    for objective in OBJECTIVES:
        first, second = (torch.load(tmp_path / f"{objective}-rank{rank}.pt") for rank in (0, 1))
        torch.testing.assert_close(first, second, atol=0, rtol=0)
        assert Run.read(tmp_path / objective).log[2]["images"] == 64
    assert_same_run(tmp_path / "instance-discrimination", tmp_path / "parts")

    # Without batch norm, two ranks do the same sums as one process.
    alone = run("instance-discrimination", tmp_path / "alone", **LAYER_NORM)
    states = [load_file(out / "state.safetensors") for out in (alone, tmp_path / "layer-norm")]
    torch.testing.assert_close(*states, atol=1e-3, rtol=1e-2)
    torch.testing.assert_close(torch.load(tmp_path / "gradient0.pt"), simclr_gradient(slice(None)))


def train(out, epochs, ready):
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    ready.set()
    try:
        run("instance-discrimination", out, epochs=epochs, objective_options={"negatives": 8})
    except KeyboardInterrupt:
        sys.exit(130 if threading.active_count() == 1 and not multiprocessing.active_children() else 1)


@pytest.fixture
def start(monkeypatch):
    with forking(monkeypatch, ["replens.training.loop", "replens.datasets", "torch._dynamo", __name__]) as fork:

        def start(out, epochs):
            ready = CONTEXT.Event()
            process = fork(train, out, epochs, ready)
            assert ready.wait(120)
            return process

        yield start


def test_two_runs_on_one_folder_take_turns(tmp_path, start):
    processes = [start(tmp_path / name, 8) for name in ("shared", "shared", "alone")]
    assert [exit_code(process) for process in processes] == [0, 0, 0]
    assert_same_run(tmp_path / "shared", tmp_path / "alone")


def test_ctrl_c_leaves_no_workers_and_a_run_that_continues(tmp_path, start):
    process = start(tmp_path / "stopped", 10_000)
    while process.is_alive() and not is_finished(tmp_path / "stopped", 1):
        time.sleep(0.01)
    os.kill(process.pid, signal.SIGINT)
    assert exit_code(process) == 130
    epochs = max(Run.read(tmp_path / "stopped").log) + 2
    assert [exit_code(start(tmp_path / name, epochs)) for name in ("stopped", "whole")] == [0, 0]
    assert_same_run(tmp_path / "stopped", tmp_path / "whole")


@pytest.mark.slow
def test_kills_at_twenty_random_moments(tmp_path, start):
    process, began = start(tmp_path / "whole", 6), time.monotonic()
    assert exit_code(process) == 0
    moments = np.random.default_rng(0).uniform(0, time.monotonic() - began, 20)
    for trial, moment in enumerate(moments):
        out = tmp_path / str(trial)
        process = start(out, 6)
        time.sleep(moment)
        process.kill()
        process.join()
        assert exit_code(start(out, 6)) == 0
        assert_same_run(out, tmp_path / "whole")
        assert not list(out.rglob("*.partial"))
