"""From a video file to a template, beside OpenCV's own YuNet, on scenes made from one clip.

`python -m benchmarks.video_rows [SCENE ...]` times the same as whole commands.
"""

import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

from benchmarks.row import Row, same_direction
from marn_jax.errors import InputError
from marn_jax.faces.footage import Footage

FRAMES = 300


class Scene(NamedTuple):
    size: tuple[int, int]  # Width and height.
    pans: bool = False  # Whether the camera moves, so that every part of every frame changes.
    bystanders: int = 0


SCENES = {
    "288p": Scene((360, 288)),
    "720p": Scene((1280, 720)),
    "1080p": Scene((1920, 1080)),
    "720p_pan": Scene((1280, 720), pans=True),
    "1080p_pan": Scene((1920, 1080), pans=True),
    "crowd": Scene((1920, 1080), bystanders=24),
}


def write_scene(name: str, path: Path) -> Path:
    if not os.environ.get("MARN_BENCH_VIDEO"):
        raise InputError("it needs a short video of one face in MARN_BENCH_VIDEO")
    clip = [frame.picture for frame in Footage.at(os.environ["MARN_BENCH_VIDEO"]).frames()]
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=25, options={"preset": "veryfast"})
        stream.width, stream.height = SCENES[name].size
        for picture in _film(SCENES[name], clip + clip[::-1]):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode())
    return path


def _film(scene: Scene, clip: list[np.ndarray]) -> Iterator[np.ndarray]:
    """The clip fills a small frame, or two thirds of a large one's height, before a texture."""
    rng, (width, height) = np.random.default_rng(0), scene.size
    blobs = rng.integers(40, 216, (height // 24, width // 24, 3), np.uint8)
    backdrop = cv2.resize(blobs, scene.size, interpolation=cv2.INTER_CUBIC)
    noise = rng.normal(0, 2, (7, height, width, 3)).round().astype(np.int8)

    def paste(picture: np.ndarray, index: int, left: int, top: int, rows: int) -> None:
        shown = clip[index % len(clip)]
        columns = min(rows * shown.shape[1] // shown.shape[0], width - left)
        picture[top : top + rows, left : left + columns] = cv2.resize(
            shown, (columns, rows), interpolation=cv2.INTER_AREA if rows < 288 else cv2.INTER_CUBIC
        )

    for index in range(FRAMES):
        picture = backdrop.copy()
        for other in range(scene.bystanders):
            paste(picture, index + 6 * other, other % 12 * 160, other // 12 * 150, 120)
        top = 0 if height < 500 else height // 3
        paste(picture, index, top // 2 * 2, top, height - top)
        if scene.pans:
            picture = np.roll(picture, round(width / 12 * np.sin(index / 25)), axis=1)
        yield cv2.add(picture, noise[index % len(noise)], dtype=cv2.CV_8U)


def video(name: str) -> Row:
    from benchmarks.peers import OpenCvTemplates
    from marn_jax import TemplateMaker

    folder = tempfile.TemporaryDirectory()
    path = write_scene(name, Path(folder.name, "scene.mp4"))

    def ours(maker: TemplateMaker, _keep: object = folder) -> np.ndarray:
        template = maker.template(path)
        assert template.frames_used == FRAMES
        assert template.other_tracks == SCENES[name].bystanders
        return template.vector

    contenders = {
        "marn-jax": partial(ours, TemplateMaker()),
        "marn-jax, embedding every crop": partial(ours, TemplateMaker(share_embeddings=False)),
        "OpenCV's YuNet, our SFace": partial(OpenCvTemplates(), path),
    }
    # Other landmarks give a slightly different template.
    check = partial(same_direction, least=0.97)
    return Row(
        f"Video file to template, {name}", "frames", FRAMES, contenders, check=check, turns=3
    )


def commands(names: list[str]) -> None:
    """`marn compare SCENE SCENE` beside a process that does as much with OpenCV's YuNet."""
    from benchmarks.commands import LAUNCH, run

    peer = (
        "import sys; from benchmarks.peers import OpenCvTemplates; "
        "from marn_jax.cli.commands import set_up_jax; set_up_jax(); "
        "make = OpenCvTemplates(); print(make(sys.argv[1]) @ make(sys.argv[1]))"
    )
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            path = str(write_scene(name, Path(folder, "scene.mp4")))
            for label, program in (("marn", [LAUNCH, "compare", path]), ("OpenCV", ["-c", peer])):
                _, *warm = (run([*program, path], Path(folder)) for _ in range(3))
                seconds = statistics.mean(taken for taken, _ in warm)
                print(f"{name:10}{label:7}{seconds:6.1f} s {warm[0][1]:5.0f} MB", flush=True)


if __name__ == "__main__":
    commands(sys.argv[1:] or list(SCENES))
