"""Reading users' pictures, and the JPEG form in which we keep crops."""

import errno
import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps, ImageSequence

from marn_jax.errors import InputError, UnreadableError
from marn_jax.faces.formats import PIXEL_LIMIT, is_picture, require_size

# The further pictures in a JPEG or HEIC file are previews and depth maps, not frames.
_MAY_BE_ANIMATED = frozenset({".webp", ".png", ".apng", ".avif", ".tif", ".tiff"})
_USUAL_MILLISECONDS = 40
_PASSING_ERRORS = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EMFILE, errno.ENOMEM)

pillow_heif.register_heif_opener()
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # Our limit holds.


def read_still(path: Path, encoded: bytes | None = None) -> np.ndarray:
    """An upright uint8 RGB picture, `[H, W, 3]`: the file, or `encoded` bytes from inside it."""
    with _opened(path, encoded) as image:
        return _upright_rgb(image)


def is_animated(path: Path) -> bool:
    """Whether a picture's file holds several frames. One that cannot be read does not."""
    if path.suffix.lower() not in _MAY_BE_ANIMATED:
        return False
    try:
        with _opened(path) as image:
            return getattr(image, "is_animated", False) and image.format not in ("MPO", "HEIF")
    except UnreadableError:
        return False


def is_still(path: Path) -> bool:
    return is_picture(path) and not is_animated(path)


def animation_frames(path: Path) -> Iterator[tuple[int, float, Callable[[], np.ndarray]]]:
    """Each frame's number, its time in seconds, and a function that gives it as RGB."""
    with _opened(path) as image:
        time = 0.0
        for number, frame in enumerate(ImageSequence.Iterator(image)):
            frame.load()
            yield number, time, partial(_upright_rgb, frame)
            time += (frame.info.get("duration") or _USUAL_MILLISECONDS) / 1000


@contextmanager
def _opened(path: Path, encoded: bytes | None = None) -> Iterator[Image.Image]:
    try:
        with Image.open(path if encoded is None else io.BytesIO(encoded)) as image:
            require_size(*image.size)
            yield image
    except Image.DecompressionBombError as error:  # Pillow's own limit lies above ours.
        raise UnreadableError(f"{path} has too many pixels, and {PIXEL_LIMIT}") from error
    except (OSError, EOFError, ValueError, SyntaxError) as error:
        if getattr(error, "errno", None) in _PASSING_ERRORS:
            raise OSError(f"cannot read {path} just now: {error}") from error
        raise UnreadableError(f"cannot read the picture {path}: {error}") from error


def _upright_rgb(stored: Image.Image) -> np.ndarray:
    stored.load()  # A TIFF is turned as it loads.
    # Pillow copies even where it changes nothing, and a copy may be half a gigabyte.
    is_turned = stored.getexif().get(ExifTags.Base.Orientation, 1) != 1
    image = ImageOps.exif_transpose(stored) if is_turned else stored
    # Pillow clips 16-bit grey to white instead of scaling it.
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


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
