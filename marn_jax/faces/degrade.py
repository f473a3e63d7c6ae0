"""What a poor camera does to one frame. Levels run from 0 (harmless) to 1 (ruinous).

Pictures are float32 RGB from 0 to 255. Lengths are in pixels of a 112-pixel crop.
"""

import cv2
import numpy as np

from marn_jax.faces.stills import decode_jpeg, encode_jpeg


def to_bytes(image: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(np.maximum(image, 0))


def blur(image: np.ndarray, defocus: float, motion: float, angle: float) -> np.ndarray:
    """A Gaussian for the lens, and a streak along `angle` for movement during the exposure."""
    image = cv2.GaussianBlur(image, (0, 0), 0.1 + 3.5 * defocus**2)
    half = 10 * motion**2
    if half < 0.75:
        return image
    y, x = np.indices((2 * int(half) + 3,) * 2, dtype=np.float32) - (int(half) + 1)
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    streak = np.clip(half + 0.5 - np.abs(along), 0, 1) * np.clip(1 - np.abs(across), 0, 1)
    return cv2.filter2D(image, -1, streak / streak.sum())


def sensor_height(level: float) -> float:
    return 64 * (10 / 64) ** level


def shrink(image: np.ndarray, level: float) -> np.ndarray:
    """The face as a distant sensor sees it: from 64 down to 10 pixels high."""
    scale = sensor_height(level) / 112
    size = (round(image.shape[1] * scale), round(image.shape[0] * scale))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def relight(image: np.ndarray, stops: float, slant: float, cast: np.ndarray) -> np.ndarray:
    """Exposure, light from one side, and a colour cast, all in stops."""
    side = np.linspace(-slant, slant, image.shape[1])[:, None]
    return image * np.exp2(stops + side + cast).astype(np.float32)


def compress(image: np.ndarray, level: float) -> np.ndarray:
    return decode_jpeg(encode_jpeg(to_bytes(image), round(95 - 65 * level)))


def occlude(
    image: np.ndarray, texture: np.ndarray, centre: np.ndarray, radii: np.ndarray
) -> np.ndarray:
    """An ellipse of `texture` in front of the face."""
    y, x = np.ogrid[: image.shape[0], : image.shape[1]]
    inside = ((x - centre[0]) / radii[0]) ** 2 + ((y - centre[1]) / radii[1]) ** 2 < 1
    return np.where(inside[..., None], texture, image)


def ripple(image: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
    """Atmospheric turbulence: a smooth random displacement of every pixel."""
    height, width = image.shape[:2]
    coarse = rng.standard_normal((14, 14, 2), dtype=np.float32) * np.float32(6 * level**2)
    shifts = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
    y, x = np.indices((height, width), dtype=np.float32)
    return cv2.remap(
        image, x + shifts[..., 0], y + shifts[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT
    )


def interlace(image: np.ndarray, level: float) -> np.ndarray:
    """Combing: every second pair of lines comes from a moment when the face stood elsewhere."""
    late = np.arange(len(image)) // 2 % 2 == 1
    return np.where(late[:, None, None], np.roll(image, round(10 * level**2), axis=1), image)


def lose_blocks(image: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
    """Packet loss: a decoder fills missing blocks from the wrong place."""
    lost = rng.random((7, 7)) < 0.5 * level**2
    mask = cv2.resize(lost.astype(np.uint8), image.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    return np.where(mask[..., None], np.roll(image, rng.integers(-24, 25, 2), (0, 1)), image)
