import os
import time

import pytest

from replens.store import digests as hashing


@pytest.fixture
def reads(monkeypatch):
    paths, read_all = [], hashing._read_all
    monkeypatch.setattr(hashing, "_read_all", lambda chunk: paths.extend(chunk) or read_all(chunk))
    return paths


def test_only_new_and_changed_files_are_read(tmp_path, reads):
    for name in "abc":
        (tmp_path / name).write_text(name)
    time.sleep(0.05)
    assert hashing.file_digests(tmp_path, "abc").tolist() == [hashing.digest(name.encode()) for name in "abc"]
    before = (tmp_path / "b").stat()
    (tmp_path / "b").write_text("x")
    os.utime(tmp_path / "b", ns=(before.st_atime_ns, before.st_mtime_ns))
    reads.clear()
    assert hashing.file_digests(tmp_path, "cba").tolist() == [hashing.digest(name.encode()) for name in "cxa"]
    assert reads == [str(tmp_path / "b")]


def test_a_file_rewritten_within_one_clock_tick_is_seen(tmp_path):
    for number in range(50):
        (tmp_path / "a").write_text(f"{number:02d}")
        assert hashing.file_digests(tmp_path, ["a"])[0] == hashing.digest(b"%02d" % number)
