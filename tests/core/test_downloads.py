import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from replens.core.downloads import DownloadError, download
from tests.datasets.server import serving

CONTENT = bytes(range(256)) * 10_000


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.mark.parametrize(
    "checksum", [None, f"md5:{hashlib.md5(CONTENT).hexdigest()}", f"sha256:{hashlib.sha256(CONTENT).hexdigest()[:8]}"]
)
def test_a_file_is_fetched_once(tmp_path, checksum):
    with serving({"a": CONTENT}) as (address, requests):
        for _ in range(2):
            assert download(f"{address}/a", tmp_path / "new/a", checksum).read_bytes() == CONTENT
    assert (requests, list((tmp_path / "new").iterdir())) == (["a"], [tmp_path / "new/a"])


@pytest.mark.parametrize(
    ("name", "checksum", "withheld", "cause"),
    [("a", "md5:0123", 0, "0123 was expected"), ("a", None, 100, "100 bytes early"), ("b", None, 0, "404")],
)
def test_a_failure_leaves_no_file_and_says_where_to_put_it(tmp_path, name, checksum, withheld, cause):
    with serving({"a": CONTENT}, withheld) as (address, _), pytest.raises(DownloadError, match=cause) as error:
        download(f"{address}/{name}", tmp_path / "a", checksum)
    assert str(tmp_path / "a") in str(error.value)
    assert not (tmp_path / "a").exists()
    assert bool(list(tmp_path.iterdir())) == bool(withheld)  # Only a part that can be resumed stays.


@pytest.mark.parametrize("page", [b"<!DOCTYPE html><p>Sign in", b"\xef\xbb\xbf\n <!-- portal --><HTML lang=en>"])
def test_a_web_page_is_never_kept(tmp_path, page):
    with serving({"a": page}) as (address, _), pytest.raises(DownloadError, match="web page"):
        download(f"{address}/a", tmp_path / "a")
    assert not list(tmp_path.iterdir())


class Ranges(BaseHTTPRequestHandler):
    """Serves the server's `content` from where it is asked to, but no further than the next of its `cuts`."""

    def do_GET(self):
        content = self.server.content
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.starts.append(start)
        if start >= len(content):
            self.send_error(416)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.send_header("ETag", hashlib.md5(content).hexdigest())
        self.end_headers()
        self.wfile.write(content[start : self.server.cuts.pop(0) if self.server.cuts else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Ranges) as server:
        server.content, server.starts, server.url = CONTENT[:9000], [], f"http://127.0.0.1:{server.server_port}/a"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_broken_transfer_goes_on_where_it_stopped(tmp_path, server):
    server.cuts = [1000, 5000]
    checksum = f"md5:{hashlib.md5(server.content).hexdigest()}"
    assert download(server.url, tmp_path / "a", checksum).read_bytes() == server.content
    assert (server.starts, list(tmp_path.iterdir())) == ([0, 1000, 5000], [tmp_path / "a"])


@pytest.mark.parametrize(
    ("later", "starts"),
    [(CONTENT[:9000], [1000]), (CONTENT[1:9001], [1000, 0]), (CONTENT[:500], [1000, 0])],
    ids=["same", "changed", "shorter"],
)
def test_a_later_call_resumes_only_the_same_file(tmp_path, server, later, starts):
    server.cuts = [1000, 1000]
    with pytest.raises(DownloadError, match="8,000 bytes early"):
        download(server.url, tmp_path / "a")
    server.content, server.starts = later, []
    assert download(server.url, tmp_path / "a").read_bytes() == later
    assert server.starts == starts
