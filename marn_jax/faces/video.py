"""Streams upright RGB frames from videos and pictures. One frame is in memory at a time."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from marn_jax.errors import InputError, UnreadableError
from marn_jax.faces.stills import read_still

PICTURE_SUFFIXES = frozenset(
    {
        ".jpg",
        ".jpeg",
        ".jfif",
        ".png",
        ".bmp",
        ".pgm",
        ".ppm",
        ".tif",
        ".tiff",
        ".webp",
        ".avif",
        ".heic",
    }
)
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"}
    | {".wmv", ".asf", ".flv", ".3gp", ".ogv", ".vob", ".mxf", ".h264", ".dav", ".gif"}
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


def read_frames(
    files: Sequence[Path],
    wanted: Collection[int] | None = None,
    step: int = 1,
    unreadable: list[str] | None = None,
) -> Iterator[tuple[int, np.ndarray]]:
    """Numbered frames, from 0, of one video or of a series of pictures.

    Given the list `unreadable`, a picture that cannot be read is noted there and passed over.
    """
    if is_picture(files[0]):
        for number, path in enumerate(files):
            if number % step == 0 and (wanted is None or number in wanted):
                try:
                    yield number, read_still(path)
                except UnreadableError as error:
                    if unreadable is None:
                        raise
                    unreadable.append(str(error))
        return
    last = None if wanted is None else max(wanted, default=0)
    try:
        # A relative name with a colon in it would be taken for a protocol.
        with av.open(str(files[0].resolve()), metadata_errors="ignore") as container:
            if not container.streams.video:
                raise UnreadableError(f"{files[0]} has no video stream")
            stream, reformatter, number = container.streams.video[0], VideoReformatter(), -1
            for number, frame in enumerate(_decode(container, stream, files[0])):
                if number % step == 0 and (wanted is None or number in wanted):
                    width = round(frame.width * (stream.sample_aspect_ratio or 1))
                    rgb = reformatter.reformat(frame, width=width, format="rgb24").to_ndarray()
                    yield number, np.ascontiguousarray(np.rot90(rgb, round(frame.rotation / 90)))
                if number == last:
                    return
    except av.FFmpegError as error:
        raise UnreadableError(f"cannot read the video {files[0]}: {error.strerror}") from error
    if number < 0:
        raise UnreadableError(f"cannot read the video {files[0]}: it has no frames")


def _decode(
    container: av.container.InputContainer, stream: av.VideoStream, path: Path
) -> Iterator[av.VideoFrame]:
    """Reads in order, as headers miscount frames and seeking misses them."""
    stream.thread_type = "AUTO"
    for packet in container.demux(stream):
        if packet.is_corrupt:  # Threaded decoding would hide it.
            raise UnreadableError(f"cannot read the video {path}: it is cut short or damaged")
        yield from packet.decode()
