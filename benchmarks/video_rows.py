"""From a video file to a template, beside OpenCV's own YuNet, on scenes made from one clip.

`python -m benchmarks.video_rows [SCENE ...]` times the same as whole commands.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.row import Row, same_direction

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


def video(name: str) -> Row:
    from benchmarks.peers import OpenCvTemplates
    from benchmarks.scenes import write_scene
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
        f"Video file to template, {name}", "frames", FRAMES, contenders, check=check, turns=2
    )


def commands(names: list[str]) -> None:
    """`marn compare SCENE CLIP` beside a process that does as much with OpenCV's YuNet."""
    from benchmarks.commands import LAUNCH, run
    from benchmarks.scenes import write_scene

    peer = (
        "import sys; from benchmarks.peers import OpenCvTemplates; "
        "from marn_jax.cli.commands import set_up_jax; set_up_jax(); "
        "make = OpenCvTemplates(); print(make(sys.argv[1]) @ make(sys.argv[2]))"
    )
    clip = Path(os.environ.get("MARN_BENCH_VIDEO", "")).resolve()
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            path = str(write_scene(name, Path(folder, "scene.mp4")))
            for label, program in (("marn", [LAUNCH, "compare"]), ("OpenCV", ["-c", peer])):
                if name == names[0] or label == "marn":  # Compiles what this size needs.
                    run([*program, path, clip], Path(folder))
                seconds, memory = run([*program, path, clip], Path(folder))
                print(f"{name:10}{label:7}{seconds:6.1f} s {memory:5.0f} MB", flush=True)


if __name__ == "__main__":
    commands(sys.argv[1:] or list(SCENES))
