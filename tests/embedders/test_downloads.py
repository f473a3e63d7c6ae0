"""Downloads, against a server on the loopback interface."""

import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub.constants
import numpy as np
import pytest

from marn_jax import InputError, load_aggregator
from marn_jax.datasets import lfw_photographs
from marn_jax.embedders.published import PublishedFile
from marn_jax.inference.saved import BUNDLED


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `files` by their last name, and stands in for the hub."""
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = files.get(self.path.rpartition("/")[2].partition("?")[0])
            self.send_response(404 if content is None else 200)
            for header in {
                "ETag": hashlib.sha256(content or b"").hexdigest(),
                "X-Repo-Commit": "0" * 40,
                "Content-Length": len(content or b""),
            }.items():
                self.send_header(*header)
            self.end_headers()
            return content or b""

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{listener.server_port}"
        for name, value in {
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        }.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.delenv("MARN_MODELS", raising=False)
        monkeypatch.setenv("MARN_CACHE", str(tmp_path))
        yield address, files
        listener.shutdown()


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def test_weights_are_fetched_checked_and_kept(server, tmp_path, monkeypatch):
    files = server[1]
    files["good.onnx"] = files["bad.onnx"] = b"weights"
    good = PublishedFile("owner/model", "good.onnx", sha256(b"weights"))
    assert good.locate().read_bytes() == b"weights"
    with pytest.raises(InputError, match="not the published file"):
        PublishedFile("owner/model", "bad.onnx", sha256(b"other")).locate()
    files.clear()
    assert good.locate().read_bytes() == b"weights"
    absent = PublishedFile("owner/model", "absent.onnx", sha256(b"local"))
    with pytest.raises(InputError, match="set MARN_MODELS"):
        absent.locate()
    (tmp_path / "absent.onnx").write_bytes(b"local")
    monkeypatch.setenv("MARN_MODELS", str(tmp_path))
    assert absent.locate() == tmp_path / "absent.onnx"


def test_an_exported_aggregator_loads_from_the_hub(server):
    server[1].update({path.name: path.read_bytes() for path in BUNDLED["sface"].iterdir()})
    clips = [np.random.default_rng(0).normal(size=(5, 128))]
    np.testing.assert_array_equal(
        *(load_aggregator(each).aggregate(clips) for each in ("hf://owner/model", "sface"))
    )


def test_lfw_is_fetched_checked_and_unpacked(server, monkeypatch):
    address, files = server
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("lfw/A/A_0001.jpg"), io.BytesIO())
    wanted = {"lfw.tgz": buffer.getvalue(), "pairs.txt": b"10 300"}
    monkeypatch.setattr(
        lfw_photographs,
        "DOWNLOADS",
        {name: (f"{address}/{name}", sha256(c)) for name, c in wanted.items()},
    )
    for served, message in (
        ({}, "could not download"),
        ({"lfw.tgz": b"cut"}, "did not give the published"),
    ):
        files.update(served)
        with pytest.raises(InputError, match=message):
            lfw_photographs._downloaded()
    files.update(wanted)
    assert (lfw_photographs._downloaded() / "lfw/A/A_0001.jpg").exists()
