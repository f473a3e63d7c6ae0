"""Which files are pictures or videos, and the order in which a folder's frames are read."""

import re
from pathlib import Path

from marn_jax.errors import InputError, UnreadableError

MOST_PIXELS = 128 * 10**6  # Of a picture or a frame.
PIXEL_LIMIT = f"the limit is {MOST_PIXELS // 10**6} million; reduce or crop it"

PICTURE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".apng", ".bmp", ".tga", ".tif", ".tiff"}
    | {".pgm", ".ppm", ".pnm", ".webp", ".avif", ".heic", ".heif", ".hif"}
)
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".qt", ".f4v", ".3gp", ".3g2", ".avi", ".divx", ".mkv", ".webm"}
    | {".mpg", ".mpeg", ".mpe", ".vob", ".mod", ".tod", ".ts", ".mts", ".m2ts", ".m2t"}
    | {".wmv", ".asf", ".flv", ".ogv", ".ogm", ".rm", ".rmvb", ".mxf", ".dv", ".dav", ".gif"}
    # Streams with no container, as recorders and cameras export them.
    | {".264", ".h264", ".avc", ".265", ".h265", ".hevc", ".m1v", ".m2v", ".mjpg", ".mjpeg"}
    | {".ivf", ".y4m"}
)


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES


def is_media(path: Path) -> bool:
    """Hidden files, such as macOS's "._" companions, are not."""
    return not path.name.startswith(".") and (
        is_picture(path) or path.suffix.lower() in VIDEO_SUFFIXES
    )


def by_number(path: Path | str) -> list[tuple[int, str]]:
    """A sort key under which frame 2 comes before frame 10."""
    parts = re.split(r"(\d+)", str(path))
    return [(int(part), "") if i % 2 else (-1, part) for i, part in enumerate(parts)]


def files_of(path: Path) -> list[Path]:
    """A file by itself, or a folder's pictures as the frames of one video."""
    if not path.is_dir():
        return [path]
    frames = sorted((p for p in path.iterdir() if is_media(p) and is_picture(p)), key=by_number)
    if not frames:
        raise InputError(f"{path} holds no pictures; give a video, a picture or a folder of frames")
    return frames


def require_size(width: int, height: int, name: object = "it") -> None:
    """Asked of a file's header, before any memory is taken for its pixels."""
    if width * height > MOST_PIXELS:
        raise UnreadableError(f"{name} has {width:,} x {height:,} pixels, and {PIXEL_LIMIT}")
