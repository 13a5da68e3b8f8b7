"""Every download here comes from a server of the test's own, on loopback."""

import gzip
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from support.caffe_oracle import FASHION, idx_bytes, needs_fashion

from colmajor.cli import main
from colmajor.idx import _fetch

CONTENT = {name: idx_bytes(np.full(500, n, "u1")) for n, name in enumerate(_fetch._FILES)}
FIRST = _fetch._FILES[0]


class Mirrors(BaseHTTPRequestHandler):
    """The first part of the path says how the mirror behaves."""

    timeout = 10

    def do_GET(self):
        self.server.requests.append(self.path)
        _, manner, name = self.path.split("/")
        if manner == "gone":
            return self.send_error(404)
        body = {
            "page": b"<html>Please log in</html>",
            "wrong": gzip.compress(idx_bytes(np.ones(3, "u1"))),
        }.get(manner, gzip.compress(CONTENT[name]))
        if manner == "debian":
            body = (FASHION / name).read_bytes()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body[:-9] if manner == "cut" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    with HTTPServer(("127.0.0.1", 0), Mirrors) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        # No real address is left to fall back on.
        mirrors = (f"{server.url}/gone", f"{server.url}/good")
        checksums = tuple(hashlib.sha256(content).hexdigest() for content in CONTENT.values())
        sets = {
            "mnist": _fetch.DataSet(mirrors, checksums),
            "fashion-mnist": _fetch.DATA_SETS["fashion-mnist"]._replace(mirrors=mirrors),
        }
        monkeypatch.setattr(_fetch, "DATA_SETS", sets)
        yield server
        server.shutdown()


def unpacked(folder):
    return {path.name: gzip.decompress(path.read_bytes()) for path in folder.iterdir()}


def test_falls_back_on_the_second_mirror_and_downloads_only_once(server, tmp_path, capsys):
    assert main(["fetch", "mnist"]) == 0
    assert unpacked(tmp_path / "mnist") == CONTENT
    assert len(capsys.readouterr().out.splitlines()) == 4
    assert main(["fetch", "mnist"]) == 0
    assert len(server.requests) == 8


@pytest.mark.parametrize(
    ("manner", "cause"),
    [("gone", "404"), ("page", "web page"), ("wrong", "wrong checksum"), ("cut", "Incomplete")],
)
def test_a_bad_mirror_is_named_and_leaves_nothing(server, tmp_path, capsys, manner, cause):
    line = ["fetch", "mnist", "数 据", "--mirror", f"{server.url}/{manner}/"]
    assert main(line) == 2
    message = capsys.readouterr().err.splitlines()[-1]
    assert FIRST in message
    assert cause in message
    assert server.requests == [f"/{manner}/{FIRST}"]
    assert not list((tmp_path / "数 据").iterdir())
    assert main([*line, "--mirror", f"{server.url}/good"]) == 0
    assert unpacked(tmp_path / "数 据") == CONTENT


def test_another_file_of_the_same_name_is_kept_unless_asked(server, tmp_path, capsys):
    (tmp_path / FIRST).write_text("mine")
    assert main(["fetch", "mnist", "."]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert (tmp_path / FIRST).read_text() == "mine"
    assert main(["fetch", "mnist", ".", "--overwrite"]) == 0
    assert unpacked(tmp_path) == CONTENT


@needs_fashion
def test_the_checksums_of_fashion_mnist(server, tmp_path):
    assert main(["fetch", "fashion-mnist", "--mirror", f"{server.url}/debian"]) == 0
    assert len(list((tmp_path / "fashion-mnist").iterdir())) == 4


def test_the_checksums_of_mnist_that_the_corpus_can_confirm(corpus):
    for name, checksum in zip(_fetch._FILES[1:], _fetch.DATA_SETS["mnist"][1][1:], strict=True):
        content = gzip.decompress((corpus / "idx" / name).read_bytes())
        assert hashlib.sha256(content).hexdigest() == checksum
