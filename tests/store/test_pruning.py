import os

import numpy as np

from replens import store
from replens.store.pruning import prune, sizes

THEIRS = [
    "models/resnet50-20240115.pth",
    "models/0123456789abcdef0123456789abcdef.json",
    "models/0123456789abcdef0123456789abcdef-20240115.npz",
    "checkpoints/resnet50-0676ba61.pth",
    "datasets/cub/notes.csv",
    "features/0123456789abcdef/mine.shard",
    "results/.draft.partial",
]
KEYS = np.arange(3, dtype=np.uint64)


def write(path, text="text"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def files(cache):
    return {path.relative_to(cache).as_posix() for path in cache.rglob("*") if path.is_file()}


def make_entries(name):
    store.keep("results", name, {"x": 1})
    store.rows("features", name).add(KEYS, KEYS)
    write(store.path("heads", name, ".safetensors"))
    store.downloaded("checkpoints", f"{name}.pth", write)
    store.downloaded("datasets", name, lambda folder: [write(folder / "images" / each) for each in "ab"])


def test_only_what_replens_made_is_removed(cache):
    for name in THEIRS:
        write(cache / name)
    assert store.downloaded("datasets", "cub", write) == cache / "datasets/cub"
    make_entries("dogs")
    write(cache / f"results/.{'0' * 32}.partial")
    added = [store.path("features", "dogs") / "notes.txt", cache / "datasets/dogs/notes.csv"]
    for path in [*added, cache / "datasets/dogs/images/a"]:
        write(path, "the user's")
    prune(0, downloads=False)
    assert {"checkpoints/dogs.pth", "datasets/dogs/images/b"} < files(cache)
    before = sum(sizes().values())
    assert prune(0, downloads=True) == before - sum(sizes().values()) > 0
    assert files(cache) == {*THEIRS, "datasets/dogs/images/a", *(path.relative_to(cache).as_posix() for path in added)}


def test_reading_counts_as_use(cache):
    make_entries("used")
    used = files(cache)
    make_entries("unused")
    for path in cache.rglob("*"):
        if path.parent.name != "images" and path.suffix != ".pth":  # a download's own times must stay as they were
            os.utime(path, (1, 1))
    store.recall("results", "used")
    store.rows("features", "used").find(KEYS)
    store.path("heads", "used", ".safetensors")
    store.download_path("checkpoints", "used.pth")
    store.downloaded("datasets", "used", write)
    prune(30, downloads=True)
    assert files(cache) == used
    assert not (cache / "datasets/unused").exists()
