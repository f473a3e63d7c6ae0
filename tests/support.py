"""Synthetic data and shortcuts that many tests use."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import onnx
import pytest

from marn_jax.cli.main import main
from marn_jax.faces.footage import Footage
from marn_jax.settings import Experiment

ROOT = Path(__file__).parents[1]
QUICK = {
    "train.steps": 8,
    "train.subjects": 7,
    "train.templates": 2,
    "train.frames": 8,
    "train.validate_every": 4,
    "train.checkpoint_every": 4,
}


def synthetic_arrays(subjects=24, size=16, seed=0):
    """A still and three clips a person. Most frames are junk that all people share."""
    rng = np.random.default_rng(seed)
    junk, templates = rng.normal(size=size), []
    for subject, centre in enumerate(rng.normal(size=(subjects, size))):
        templates.append((centre + 0.2 * rng.normal(size=(1, size)), subject, "still"))
        for length in rng.integers(9, 30, 3):
            good = rng.random((length, 1)) < 0.3
            frames = np.where(good, centre, junk + rng.normal(size=size))
            templates.append((frames + 0.4 * rng.normal(size=(length, size)), subject, "video"))
    return as_arrays(templates)


def as_arrays(templates):
    frames, subjects, kinds = zip(*templates, strict=True)
    return {
        "features": np.concatenate(frames).astype(np.float32),
        "lengths": np.array([len(each) for each in frames]),
        "subjects": np.array(subjects),
        "kinds": np.array(kinds),
    }


def save_npz(folder, arrays=None, **changes):
    path = folder / "mine.npz"
    np.savez(path, **(arrays or synthetic_arrays()) | changes)
    return path


def arguments(command, config, workdir, fields, extra=()):
    flags = [f"--config.{name}={value}" for name, value in fields.items()]
    return [command, *[f"--config={config}"] * bool(config), f"--workdir={workdir}", *flags, *extra]


def marn(command, config, workdir, fields, *extra):
    """Runs a command in this process, and returns the workdir's results, if it has any."""
    main(arguments(command, config, workdir, fields, extra))
    path = Path(workdir) / "results.json"
    return json.loads(path.read_text()) if path.exists() else None


def refusal(*command):
    """The message with which a command stops, which must be a single line."""
    with pytest.raises(SystemExit) as stop:
        marn(*command) if isinstance(command[-1], dict) else main(command)
    assert stop.value.code.startswith("error: ")
    assert "\n" not in stop.value.code
    return stop.value.code


def scored(workdir, fields, config="features"):
    """The results of a run, without the time that its report takes."""
    marn("train", config, workdir, fields)
    return marn("evaluate", config, workdir, fields)


def people_tested(workdir, protocol=0):
    with np.load(Path(workdir) / "outcomes.npz") as outcomes:
        return set(outcomes[f"{protocol}/subjects"].tolist())


def noise_tree(root, people=4, seed=0, name="{person}/{take}.pgm"):
    """Three tiny pictures of each person. All trees have the same sizes and times."""
    for person, take in np.ndindex(people, 3):
        path = root / name.format(person=f"p{person}", take=take)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"P5 4 4 255 " + np.random.default_rng([seed, person, take]).bytes(16))
        os.utime(path, (0, 0))
    return root


def picture_fields(folder):
    """For an average over `noise_tree`s."""
    plain = {"data.cropped": True, "data.align": False, "model.name": "avg_pool", "baselines": ""}
    return thumbnail_embedder(folder) | plain | {"report.resamples": 100}


def store_of(data, embedder):
    from marn_jax.pipeline.job import job_of
    from marn_jax.pipeline.stages import run_stages

    experiment = Experiment(data=data, embedder=embedder, model={"name": "avg_pool"})
    return run_stages(job_of(experiment, Path("unused")), "embed").stores[data]


def launch(command, devices=1, **options):
    flags = f"{os.environ['XLA_FLAGS']} --xla_force_host_platform_device_count={devices}"
    environment = (
        os.environ
        | {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu", "PYTHONPATH": str(ROOT)}
        | options.pop("env", {})
    )
    return subprocess.Popen(
        [sys.executable, str(ROOT / "launch.py"), *command],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def finish(*processes, code=0):
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [code] * len(processes), outputs
    return outputs


def logged(workdir, name="loss"):
    lines = map(json.loads, (Path(workdir) / "metrics.jsonl").read_text().splitlines())
    return {line["step"]: line[name] for line in lines if name in line}


def read_video(path, step=1):
    return [frame.picture for frame in Footage([path]).frames(step)]


def write_video(path, frames, codec="libx264", rate=25, options=None, **properties):
    path.parent.mkdir(parents=True, exist_ok=True)
    quick = {"crf": "12", "preset": "ultrafast"} if codec in ("libx264", "libx265") else {}
    with av.open(str(path), "w", properties.pop("container", None)) as container:
        stream = container.add_stream(codec, rate=rate, options=quick | (options or {}))
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        if "display" in properties:
            stream.set_display_rotation(**properties.pop("display"))
        times = properties.pop("times", range(len(frames)))
        for name, value in properties.items():
            setattr(stream.cctx, name, value)
        for time, picture in zip(times, frames, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), format="rgb24")
            frame.pts = time
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def onnx_model(path, nodes, weights, shape=(1, 3, 112, 112), opset=18):
    """Saves a graph from "x" to "y"."""
    helper = onnx.helper
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [onnx.numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9), path
    )
    return path


def thumbnail_embedder(folder):
    """Config fields for an embedder that needs no download: a crop's 4x4 thumbnail."""
    nodes = [
        onnx.helper.make_node(
            "AveragePool", ["x"], ["small"], kernel_shape=[28, 28], strides=[28, 28]
        ),
        onnx.helper.make_node("Flatten", ["small"], ["y"]),
    ]
    return {
        "embedder.name": onnx_model(folder / "thumbnail.onnx", nodes, {}),
        "embedder.preset": "insightface",
    }


def unit(vectors):
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


def loss_batch(vectors, sources, is_video=True, **changes):
    """From `[subjects, templates, E]` vectors, scored by their cosines."""
    from marn_jax import LossBatch
    from marn_jax.aggregators import contract

    subjects, each = sources.shape
    batch = LossBatch(
        vectors.reshape(subjects * each, -1),
        np.arange(subjects).repeat(each),
        sources.ravel(),
        np.broadcast_to(is_video, sources.shape).ravel(),
        None,
        1,
        subjects,
        each,
        lambda first, second: contract.unit(first) @ contract.unit(second).T,
    )
    return replace(batch, **changes)
