import weakref
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from replens.core.features import Features
from replens.store import shards
from replens.store.shards import ShardStore


def rows_of(keys, width=3):
    return (np.asarray(keys, np.uint64) % 1000).astype(np.float32)[:, None] + np.arange(width, dtype=np.float32)


def read(store, keys):
    found = store.find(np.asarray(keys, np.uint64))
    present = ~found.missing
    return present, np.asarray(Features(found.blocks, found.block, found.row, np.asarray(keys)).take(present))


@given(st.lists(st.lists(st.integers(0, 40), min_size=1), max_size=14), st.lists(st.integers(0, 40), min_size=1))
def test_a_store_is_a_dict_before_and_after_compaction(tmp_path_factory, added, wanted):
    store = ShardStore(tmp_path_factory.mktemp("store"))
    for keys in added:
        store.add(np.array(keys), rows_of(keys))
    held = [key for key in wanted if any(key in keys for keys in added)]
    for _ in range(2):
        present, values = read(store, wanted)
        assert np.array(wanted)[present].tolist() == held
        assert values.tolist() == rows_of(held).tolist()
        store.compact()
    assert len(list(store.folder.glob("*.shard"))) <= 8


@pytest.mark.parametrize("width", [3, 600_000])
@pytest.mark.parametrize("damage", ["empty", "cut", "header", "value", "key"])
def test_a_damaged_shard_is_missing_and_the_others_stay(tmp_path, width, damage):
    store = ShardStore(tmp_path)
    path = store.add(np.array([1, 2]), rows_of([1, 2], width))
    store.add(np.array([3]), rows_of([3], width))
    assert read(store, [1, 2, 3])[0].all()
    data = bytearray(path.read_bytes())
    for at in {"header": [12], "value": [-3], "key": [128]}.get(damage, []):
        data[at] ^= 3
    path.unlink()
    path.write_bytes({"empty": b"", "cut": data[:-5]}.get(damage, data))
    present, values = read(store, [1, 2, 3])
    assert present.tolist() == [False, False, True]
    assert np.array_equal(values, rows_of([3], width))


def test_no_flipped_byte_gives_a_wrong_row(tmp_path):
    store = ShardStore(tmp_path)
    path = store.add(np.array([1, 2]), rows_of([1, 2]))
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x11]) + whole[at + 1 :])
        present, values = read(store, [1, 2])
        assert values.tolist() == rows_of(np.array([1, 2])[present]).tolist()


def test_lack_of_memory_deletes_no_shard(tmp_path, monkeypatch):
    store = ShardStore(tmp_path)
    for key in range(12):
        store.add(np.array([key]), rows_of([key]))
    with monkeypatch.context() as patch:
        patch.setattr(np, "fromfile", Mock(side_effect=MemoryError))
        with pytest.raises(MemoryError):
            read(store, [1])
        store.compact()
    assert read(store, range(12))[0].all()


def test_merging_works_where_a_mapped_file_cannot_be_deleted(tmp_path, monkeypatch):
    """As on Windows."""
    maps, open_shard, unlink = [], shards._open, Path.unlink

    def tracked(path):
        keys, rows = open_shard(path)
        maps.append((path, weakref.ref(rows)))
        return keys, rows

    def strict_unlink(path, **options):
        if any(path == mapped and rows() is not None for mapped, rows in maps):
            raise PermissionError(13, "The file is in use")
        unlink(path, **options)

    monkeypatch.setattr(shards, "_MAPPED_BYTES", 0)
    monkeypatch.setattr(shards, "_open", tracked)
    monkeypatch.setattr(Path, "unlink", strict_unlink)
    store = ShardStore(tmp_path)
    for key in range(12):
        store.add(np.array([key]), rows_of([key]))
    in_use = store.find(np.array([3], np.uint64))
    store.compact()
    assert len(list(tmp_path.iterdir())) == 2
    assert np.array_equal(in_use.blocks[0], rows_of([3]))
    assert np.array_equal(read(store, range(12))[1], rows_of(range(12)))
