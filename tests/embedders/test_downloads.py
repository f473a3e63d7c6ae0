"""Downloads, against a server on the loopback interface."""

import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub.constants
import numpy as np
import onnx
import pytest
from onnx.helper import make_node

from marn_jax import InputError, load_aggregator, load_embedder
from marn_jax.datasets import lfw_photographs
from marn_jax.embedders.published import PublishedFile
from marn_jax.inference.saved import BUNDLED
from tests.support import onnx_model


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `files` by their revision and path, or last name, and stands in for the hub."""
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = self.path.partition("?")[0]
            in_repository = path.partition("/resolve/")[2]  # A revision, then the file's path.
            content = files.get(in_repository, files.get(path.rpartition("/")[2]))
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
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{listener.server_port}"
        for name, value in {
            "HF_HUB_OFFLINE": False,
            "HF_HUB_ETAG_TIMEOUT": 10,  # Whatever the environment sets for the real hub.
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


WEIGHTS = np.random.default_rng(0).normal(size=(2, 3, 3)).astype(np.float32)


def split_model(folder, places=("data/first.bin", "second.bin")):
    """A crop's mean colour times two matrices, each in a file: an initializer and a Constant."""
    nodes = [
        make_node("ReduceMean", ["x"], ["colour"], axes=[2, 3], keepdims=0),
        make_node("Constant", [], ["second"], value=onnx.numpy_helper.from_array(WEIGHTS[1])),
        make_node("MatMul", ["colour", "first"], ["hidden"]),
        make_node("MatMul", ["hidden", "second"], ["y"]),
    ]
    (folder / "data").mkdir(parents=True)
    path = onnx_model(folder / "model.onnx", nodes, {"first": WEIGHTS[0]}, opset=13)
    model = onnx.load(path)
    tensors = model.graph.initializer[0], model.graph.node[1].attribute[0].t
    for tensor, place in zip(tensors, places, strict=True):
        (folder / place).write_bytes(bytes(8) + tensor.raw_data + bytes(4))
        onnx.external_data_helper.set_external_data(tensor, place, 8, len(tensor.raw_data))
        tensor.ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_comes_from_the_models_own_commit(server, tmp_path):
    path, address = split_model(tmp_path / "own"), "hf://owner/model/onnx/model.onnx"
    files = server[1]
    files["main/onnx/model.onnx"] = path.read_bytes()
    with pytest.raises(InputError, match=r"could not download onnx/data/first\.bin"):
        load_embedder(address, "sface")
    for place in ("data/first.bin", "second.bin"):
        files[f"{'0' * 40}/onnx/{place}"] = (path.parent / place).read_bytes()
    embedder = load_embedder(address, "sface", "float32")
    assert next((tmp_path / "hub").rglob("first.bin")).is_symlink()
    crops = np.full((1, 112, 112, 3), [10, 20, 40], np.uint8)
    expected = crops[:, 0, 0] @ WEIGHTS[0] @ WEIGHTS[1]
    np.testing.assert_allclose(embedder.embed(crops), expected, rtol=1e-4)
    files.clear()
    for again in (address, path):
        assert load_embedder(again, "sface", "float32").identity == embedder.identity


def test_external_data_that_is_missing_short_or_elsewhere_is_named(tmp_path):
    path = split_model(tmp_path / "own")
    (path.parent / "second.bin").write_bytes(bytes(20))
    with pytest.raises(InputError, match=r"second\.bin \(it is cut short"):
        load_embedder(path, "sface")
    (path.parent / "data/first.bin").unlink()
    with pytest.raises(InputError, match=r"model\.onnx .*data/first\.bin, which is missing"):
        load_embedder(path, "sface")
    for i, place in enumerate(("data/../../up.bin", str(tmp_path / "absolute.bin"))):
        with pytest.raises(InputError, match="outside its own folder"):
            load_embedder(split_model(tmp_path / str(i), (place, "second.bin")), "sface")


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
