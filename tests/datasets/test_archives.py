import hashlib
import shutil
import tarfile
import zipfile
from io import BytesIO
from pathlib import Path

import pytest

from replens.core import registry
from replens.core.errors import InputError, ReplensError
from replens.datasets import archives, load_dataset
from replens.datasets.archives import unpack
from tests.datasets.layouts import write_benchmark
from tests.datasets.server import serving


def write_archive(path, files):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    else:
        with tarfile.open(path, "w:gz") as archive:
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, BytesIO(content))
    return path


@pytest.fixture
def flowers(tmp_path, monkeypatch):
    """The files of a fake Flowers-102 on loopback, in place of the real addresses."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    root = write_benchmark("flowers102", tmp_path, per_class=1)
    images = Path(shutil.make_archive(tmp_path / "102flowers", "gztar", root, "jpg"))
    files = {file.name: file.read_bytes() for file in [images, *sorted(root.glob("*.mat"))]}
    with serving(files) as (address, requests):
        sources = {f"{address}/{name}": f"md5:{hashlib.md5(files[name]).hexdigest()}" for name in files}
        monkeypatch.setitem(registry.datasets.entry("flowers102").properties, "download", sources)
        yield files, requests


def test_a_name_downloads_once(flowers, cache):
    files, requests = flowers
    assert len(load_dataset("flowers102")) == len(load_dataset("flowers102")) == 9
    assert requests == list(files)
    assert list((cache / "datasets").glob("[!.]*")) == [cache / "datasets/flowers102"]


def test_a_failed_download_leaves_no_dataset_and_is_resumed(flowers, cache):
    files, requests = flowers
    good, files["setid.mat"] = files["setid.mat"], b"tampered"
    with pytest.raises(ReplensError, match="was expected"):
        load_dataset("flowers102")
    assert not (cache / "datasets/flowers102").exists()
    files["setid.mat"] = good
    assert len(load_dataset("flowers102")) == 9
    assert requests == [*files, "setid.mat"]


def test_a_wrong_option_downloads_nothing(flowers):
    with pytest.raises(InputError, match="option"):
        load_dataset("flowers102", partition=2)
    assert not flowers[1]


@pytest.mark.parametrize("suffix", [".zip", ".tgz"])
@pytest.mark.parametrize("name", ["../escaped", "a/../../escaped", "..\\escaped", "{tmp}/escaped", "C:escaped"])
def test_no_member_leaves_the_folder(tmp_path, suffix, name):
    archive = write_archive(tmp_path / f"a{suffix}", {name.format(tmp=tmp_path): b"x"})
    with pytest.raises(InputError, match="outside its folder"):
        unpack(archive, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [archive]


def test_links_are_never_made(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("link/file"))
    unpack(tmp_path / "a.tar", tmp_path / "out")
    assert (tmp_path / "out/link/file").exists() and not (tmp_path / "file").exists()


@pytest.mark.parametrize("suffix", [".zip", ".tgz"])
def test_expansion_is_limited(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(archives, "_ALLOWANCE", 0)
    with pytest.raises(InputError, match="100 times its size"):
        unpack(write_archive(tmp_path / f"a{suffix}", {"zeros": bytes(1 << 22)}), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("suffix", [".zip", ".tgz"])
@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_a_damaged_archive_is_named(tmp_path, suffix, damage):
    archive = write_archive(tmp_path / f"a{suffix}", {"a": hashlib.shake_128().digest(50_000)})
    data = archive.read_bytes()
    archive.write_bytes(data[:20_000] + (bytes([data[20_000] ^ 1]) + data[20_001:] if damage == "flipped" else b""))
    with pytest.raises(InputError, match="is damaged"):
        unpack(archive, tmp_path / "out")
