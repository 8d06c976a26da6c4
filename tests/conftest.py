import os
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from replens.core import registry

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

SHARED = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Each test starts with an empty cache of its own."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("REPLENS_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session", autouse=True)
def _wider_fixtures_stay_out_of_the_users_cache(tmp_path_factory):
    os.environ["REPLENS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the real test data is not in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def flowers(shared):
    """ResNet-50 features of Flowers-102: train_features, train_labels, test_features and test_labels."""
    with np.load(shared / "flowers102-resnet50.npz") as file:
        return {name: file[name].astype(np.float32) if "features" in name else file[name] for name in file}


@pytest.fixture
def cuda():
    """The name of the GPU, or of a stand-in for it where there is none."""
    import torch

    from tests.simulated_gpu import simulated_gpu

    with nullcontext() if torch.cuda.is_available() else simulated_gpu():
        yield "cuda"


@pytest.fixture(params=["cuda", "mps"])
def accelerator(request):
    import torch

    if request.param == "cuda":
        return request.getfixturevalue("cuda")
    if not torch.mps.is_available():
        pytest.skip("there is no MPS device")
    return "mps"


@pytest.fixture(autouse=True)
def _users_parts_are_forgotten():
    yield
    for each in vars(registry).values():
        for entry in each.added() if isinstance(each, registry.Registry) else ():
            each.unregister(entry.name)
