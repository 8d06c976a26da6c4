import sys

import pytest

from replens.datasets.images import FileImages
from replens.extraction import workers
from replens.models import Model
from replens.models.network import Network
from tests import tiny


@pytest.fixture
def folder(tmp_path):
    return tiny.photos(tmp_path / "photos")


@pytest.fixture
def counts(monkeypatch):
    """How many images were decoded, how many went through a network, and how many networks were opened."""
    counted = {"decoded": [], "passes": [], "opened": []}

    def count(owner, method, name, size):
        original = getattr(owner, method)
        monkeypatch.setattr(owner, method, lambda *a, **k: counted[name].append(size(a[1])) or original(*a, **k))

    count(FileImages, "open", "decoded", lambda row: 1)
    count(Network, "__call__", "passes", len)
    count(Model, "open", "opened", lambda taps: 1)

    def take():
        totals = {name: sum(each) for name, each in counted.items()}
        for each in counted.values():
            each.clear()
        return totals

    return take


@pytest.fixture
def forked(monkeypatch):
    """Even the smallest job is fed by two processes."""
    if sys.platform != "linux":
        pytest.skip("this system feeds from threads")
    monkeypatch.setattr(workers, "_FORKED_INPUTS", 1)
    monkeypatch.setattr(workers, "worker_count", lambda device: 2)
