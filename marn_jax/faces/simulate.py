"""Simulated low-quality video from one photograph: the clips of LFW-Clips.

Every number here and in `degrade` is part of the benchmark. Changing one makes another
benchmark, so it needs a new version of the dataset.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from marn_jax.faces import degrade
from marn_jax.faces.align import align

# Set once, on 200 clips of training people, to put average pooling near 36% rank-1.
SEVERITY = 0.65
UNSEEN_SEVERITY = 0.78
_CAUSES = ("resolution", "motion", "defocus", "noise", "compression", "light", "misalignment")


@dataclass(frozen=True)
class Photograph:
    image: np.ndarray
    landmarks: np.ndarray
    face_height: float


@dataclass(frozen=True)
class Script:
    """When things happen in a clip. Each stretch is a range of frames, and may be empty."""

    length: int
    stall: range
    occlusion: range
    wrong_person: range


def write_script(rng: np.random.Generator) -> Script:
    length = int(rng.integers(16, 65))

    def stretch(chance: float, shortest: float, longest: float) -> range:
        happens = rng.random() < chance
        frames = round(length * rng.uniform(shortest, longest))
        start = int(rng.integers(length - frames + 1))
        return range(start, start + frames) if happens else range(0)

    return Script(length, stretch(0.5, 0.2, 0.5), stretch(0.4, 0.2, 0.6), stretch(0.2, 0.15, 0.35))


def simulate_clip(
    subject: Photograph,
    intruder: Photograph,
    script: Script,
    size: tuple[int, int],
    rng: np.random.Generator,
    severity: float = SEVERITY,
) -> Iterator[tuple[np.ndarray, float]]:
    """The uint8 RGB crops that a tracker would cut from a poor camera, with the face's height."""
    frames = script.length
    levels = dict(zip(_CAUSES, _levels(rng, frames, len(_CAUSES), severity), strict=True))
    angle, exposure, slant, turn, zoom, *shift = _drift(rng, frames, 7)
    heading, cast = rng.uniform(0, np.pi), rng.normal(0, 0.08, 3)
    # An occluder looks like the photograph's top-left corner, and crosses the face.
    texture = cv2.resize(subject.image[:40, :40], size[::-1]).astype(np.float32)
    enters, leaves = rng.uniform(15, 97, (2, 2))
    radii = rng.uniform(22, 48, 2)
    grain_seeds = rng.integers(2**32, size=frames)

    for frame in range(frames):
        # A stall holds the scene and its noise; only a faint flicker differs.
        t = script.stall.start if frame in script.stall else frame
        level = {cause: float(values[t]) for cause, values in levels.items()}
        shown = intruder if frame in script.wrong_person else subject
        slip = level["misalignment"]
        landmarks = _misplace(
            shown.landmarks,
            slip * 0.12 * turn[t],
            slip * 0.07 * zoom[t],
            slip * np.array(shift)[:, t],
        )
        image = align(shown.image, landmarks, size, cubic=False).astype(np.float32)
        if t in script.occlusion:
            progress = (t - script.occlusion.start) / len(script.occlusion)
            image = degrade.occlude(image, texture, enters + progress * (leaves - enters), radii)
        image = degrade.blur(image, level["defocus"], level["motion"], heading + 0.5 * angle[t])
        image = degrade.shrink(image, level["resolution"])
        light = level["light"]
        image = degrade.relight(
            image, light * (0.6 * exposure[t] - 0.6), light * 0.5 * slant[t], cast
        )
        grain = np.random.default_rng(grain_seeds[t]).standard_normal(image.shape, np.float32)
        flicker = rng.standard_normal(image.shape, np.float32)
        image = image + 10 * level["noise"] ** 2 * grain + 0.5 * flicker
        crop = cv2.resize(degrade.compress(image, level["compression"]), size[::-1])
        yield crop, degrade.sensor_height(level["resolution"])


def simulate_unseen_clip(
    subject: Photograph,
    script: Script,
    size: tuple[int, int],
    rng: np.random.Generator,
    severity: float = UNSEEN_SEVERITY,
) -> Iterator[tuple[np.ndarray, float]]:
    """A clip that shares no degradation with `simulate_clip`, to test what carries over."""
    clean = align(subject.image, subject.landmarks, size, cubic=False)
    for turbulence, combing, loss in _levels(rng, script.length, 3, severity).T:
        image = degrade.interlace(degrade.ripple(clean, turbulence, rng), combing)
        yield degrade.lose_blocks(image, loss, rng), subject.face_height


def _drift(rng: np.random.Generator, frames: int, count: int) -> np.ndarray:
    """`[count, frames]` of smooth noise with unit variance, which turns about every ten frames."""
    window = np.exp(-0.5 * (np.arange(-12, 13) / 4) ** 2)
    white = rng.standard_normal((count, frames + len(window) - 1))
    return np.stack([np.convolve(row, window / np.linalg.norm(window), "valid") for row in white])


def _levels(rng: np.random.Generator, frames: int, causes: int, severity: float) -> np.ndarray:
    """`[causes, frames]` in 0..1. Causes worsen together, as with distance, and each on its own."""
    together = severity + rng.normal(0, 0.08) + 0.16 * _drift(rng, frames, 1)
    apart = rng.normal(0, 0.1, (causes, 1)) + 0.12 * _drift(rng, frames, causes)
    return np.clip(together + apart, 0, 1)


def _misplace(landmarks: np.ndarray, turn: float, zoom: float, shift: np.ndarray) -> np.ndarray:
    """Landmarks as a struggling detector finds them; `shift` is in tenths of the eye distance."""
    points = landmarks @ [1, 1j]
    centre, eyes = points.mean(), abs(points[1] - points[0])
    moved = centre + (points - centre) * np.exp(zoom + 1j * turn) + 0.1 * eyes * (shift @ [1, 1j])
    return np.stack([moved.real, moved.imag], axis=-1)
