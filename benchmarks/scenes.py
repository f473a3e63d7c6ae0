"""Videos to time, made from the clip in `MARN_BENCH_VIDEO`."""

import os
from collections.abc import Iterator
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.video_rows import FRAMES, SCENES, Scene
from marn_jax.errors import InputError
from marn_jax.faces.footage import Footage


def write_scene(name: str, path: Path) -> Path:
    if not os.environ.get("MARN_BENCH_VIDEO"):
        raise InputError("it needs a short video of one face in MARN_BENCH_VIDEO")
    clip = [frame.picture for frame in Footage.at(os.environ["MARN_BENCH_VIDEO"]).frames()]
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=25, options={"preset": "veryfast"})
        stream.cctx.width, stream.cctx.height = SCENES[name].size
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
