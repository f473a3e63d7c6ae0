"""Reading users' pictures, and the JPEG form in which we keep crops."""

import io
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from marn_jax.errors import InputError, UnreadableError


def read_still(path: Path, encoded: bytes | None = None) -> np.ndarray:
    """An upright uint8 RGB picture, `[H, W, 3]`: the file, or `encoded` bytes from inside it."""
    try:
        with Image.open(path if encoded is None else io.BytesIO(encoded)) as stored:
            image = ImageOps.exif_transpose(stored)
            # Pillow clips 16-bit grey to white instead of scaling it.
            if image.mode.startswith("I"):
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return np.asarray(image.convert("RGB"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UnreadableError(f"cannot read the picture {path}: {error}") from error


def encode_jpeg(image: np.ndarray, quality: int = 95) -> bytes:
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def decode_jpeg(encoded: bytes) -> np.ndarray:
    image = cv2.imdecode(
        np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    )
    if image is None:
        raise InputError("a prepared crop is damaged; delete its dataset from MARN_CACHE")
    return image
