"""The default against the better average, on made-up data: `python -m benchmarks.few_people`.

Each case is a whole run of `--config=features`. A lead is in points of rank-1: on the run's own
test people, who may be two, and on 400 more of the same kind. An argument is the data's seed.
"""

import contextlib
import io
import itertools
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from marn_jax.cli.main import main as marn

PEOPLE = (6, 12, 45, 150, 500)
SIZES = (32, 256, 2048)
NOISES = ("even", "uneven", "junk")
CLIPS, FRAMES, MORE_PEOPLE = 4, 8, 400


def made_up(people: int, size: int, noise: str, seed: int) -> dict[str, np.ndarray]:
    """Clips whose frames are all alike, of varying noise, or mostly junk that everyone shares.

    The noise grows with the size, so that averaging is far from both perfection and chance.
    """
    rng = np.random.default_rng([people, size, NOISES.index(noise), seed])
    shape, level = (people, CLIPS, FRAMES, size), 0.5 * size**0.25 * FRAMES**0.5
    frames = np.broadcast_to(rng.standard_normal((people, 1, 1, size), np.float32), shape)
    if noise == "uneven":
        level *= rng.lognormal(0.3, 0.7, (*shape[:3], 1))
    if noise == "junk":
        is_good = rng.random((*shape[:3], 1)) < 0.35
        frames, level = np.where(is_good, frames, rng.standard_normal(size)), level / 3
    features = frames + level * rng.standard_normal(shape, np.float32)
    return {
        "features": features.reshape(-1, FRAMES, size).astype(np.float32),
        "subjects": np.repeat(np.arange(people), CLIPS),
    }


def leads(people: int, size: int, noise: str, seed: int) -> str:
    arrays = made_up(people + MORE_PEOPLE, size, noise, seed)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        own = arrays["subjects"] < people
        for name, rows in (("own", own), ("more", ~own)):
            np.savez(
                f"{folder}/{name}",
                features=arrays["features"][rows],
                subjects=arrays["subjects"][rows],
            )
        flags = [
            "--config=features",
            f"--config.data.path={folder}/own.npz",
            f"--workdir={folder}/w",
        ]
        flags.append(f"--config.evaluate.also=features={folder}/more.npz")
        marn(["train", *flags])
        marn(["evaluate", *flags])
        methods = json.loads(Path(folder, "w/results.json").read_text())["methods"]
    cells = ""
    for protocol in ("clip_to_clip", "features/clip_to_clip"):
        *averages, ours = (100 * each["protocols"][protocol]["rank1"] for each in methods.values())
        cells += f"{max(averages):9.1f}{ours - max(averages):+7.1f}"
    return f"{cells}  {methods['marn_plus']['runs'][0].get('fallback', 'trained')}"


if __name__ == "__main__":
    print("people  size  noise   average   lead  average   lead  kept")
    for size, people, noise in itertools.product(SIZES, PEOPLE, NOISES):
        found = leads(people, size, noise, int(sys.argv[1]) if sys.argv[1:] else 0)
        print(f"{people:6}{size:6}  {noise:6}{found}", flush=True)
