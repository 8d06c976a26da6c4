from types import SimpleNamespace

import pytest
import torch

from replens.compute.device import pick_device
from replens.core.progress import say
from replens.core.ranks import Launch, launch
from replens.extraction import Ranks, ranks

TORCHRUN = {"RANK": 5, "WORLD_SIZE": 8, "LOCAL_RANK": 1, "LOCAL_WORLD_SIZE": 4, "MASTER_ADDR": "-", "MASTER_PORT": 1}


@pytest.fixture
def environment(monkeypatch):
    ranks._connect.cache_clear()
    monkeypatch.delenv("REPLENS_QUIET", raising=False)
    yield lambda names: [monkeypatch.setenv(name, str(TORCHRUN[name])) for name in names]
    ranks._connect.cache_clear()


@pytest.mark.parametrize("stray", [["RANK"], ["WORLD_SIZE"], ["RANK", "WORLD_SIZE", "LOCAL_RANK"]])
def test_a_stray_variable_is_an_ordinary_run(environment, stray, capsys):
    environment(stray)
    say("heard")
    assert (launch(), capsys.readouterr().err) == (Launch(0, 1, 0, 1), "heard\n")
    assert (Ranks().rank, Ranks().size, list(Ranks().claim("abc"))) == (0, 1, ["a", "b", "c"])


def test_under_torchrun_cuda_is_the_local_ranks_gpu(environment, monkeypatch):
    environment(TORCHRUN)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch, "zeros", lambda size, device: SimpleNamespace(device=torch.device(device)))
    assert launch() == Launch(5, 8, 1, 4)
    assert [pick_device(name).index for name in ("auto", "cuda", torch.device("cuda"), "cuda:3")] == [1, 1, 1, 3]


def test_one_rank_of_a_users_own_training_waits_for_no_other(environment, monkeypatch):
    environment(TORCHRUN)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    assert (Ranks().rank, Ranks().size) == (0, 1)
