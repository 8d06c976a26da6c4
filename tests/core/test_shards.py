import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from replens.core.features import Features
from replens.store.shards import ShardStore


def rows_of(keys, width=3):
    return (np.asarray(keys, np.uint64) % 1000).astype(np.float32)[:, None] + np.arange(width, dtype=np.float32)


def read(store, keys):
    found = store.find(np.asarray(keys, np.uint64))
    present = ~found.missing
    return present, np.asarray(Features(found.blocks, found.block, found.row, np.asarray(keys)).take(present))


@given(st.lists(st.lists(st.integers(0, 40), min_size=1), max_size=14), st.lists(st.integers(0, 40), min_size=1))
def test_a_store_is_a_dict_before_and_after_compaction(tmp_path_factory, shards, wanted):
    store = ShardStore(tmp_path_factory.mktemp("store"))
    for keys in shards:
        store.add(np.array(keys), rows_of(keys))
    held = [key for key in wanted if any(key in keys for keys in shards)]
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
