"""Decodes a video file in order, as a player shows it, and carries on past damage."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import VideoReformatter

from marn_jax.errors import UnreadableError
from marn_jax.faces.formats import require_size

USUAL_RATE = 25  # Frames a second, where a file does not say.
_THREADS = 4  # Fixed, since what a decoder makes of damage depends on it.
_PROBED_PACKETS = 500
_DECODER_LAG, _LONGEST_LOSS = 2, 10  # Seconds.


class Video:
    """One pass over a file. Afterwards `damage` says what was wrong with it, if anything."""

    def __init__(self, path: Path):
        self._path = path
        self._damaged_at: list[float] = []  # Seconds.
        self._time = 0.0
        self._interrupted_at = -math.inf  # When data may last have been lost.
        self.expected_frames: int | None = None  # From the header, which may be wrong.

    @property
    def damage(self) -> list[str]:
        if not self._damaged_at:
            return []
        first, last = min(self._damaged_at), max(self._damaged_at)
        where = f"near {first:.1f} s" if last - first < 1 else f"from {first:.1f} to {last:.1f} s"
        return [f"{self._path} is cut short or damaged {where}; the other frames were read"]

    def __iter__(self) -> Iterator[tuple[int, float, Callable[[], np.ndarray]]]:
        """Each frame's number, its time in seconds, and a function that gives it as RGB.

        Lost frames keep their numbers, so that a list of boxes still fits the rest.
        """
        number, stamp, usable = -1, math.nan, False
        try:
            index = self._main_stream()
            with self._open() as container:
                stream, reformatter = container.streams.video[index], VideoReformatter()
                require_size(stream.cctx.width, stream.cctx.height, self._path)
                period = 1 / float(stream.guessed_rate or USUAL_RATE)
                seconds = (container.duration or 0) / av.time_base
                self.expected_frames = stream.frames or round(seconds / period) or None
                for frame in self._decode(container, stream, period):
                    # Clocks restart where recordings were joined, and bare streams have none.
                    before, stamp = stamp, math.nan if frame.time is None else frame.time
                    elapsed = stamp - before if stamp > before else period * (number >= 0)
                    lost = max(round(elapsed / period) - 1, 0) * self._is_loss(frame, elapsed)
                    number, self._time = number + 1 + lost, self._time + elapsed
                    if lost or frame.is_corrupt:
                        self._note_damage()
                    if frame.is_corrupt:
                        continue
                    usable = True
                    yield number, self._time, partial(_shown, frame, stream, reformatter)
        except av.FFmpegError as error:
            raise UnreadableError(
                f"cannot read the video {self._path}: {error.strerror}"
            ) from error
        if not usable:
            raise UnreadableError(f"cannot read the video {self._path}: it has no whole frame")

    def _is_loss(self, frame: av.VideoFrame, elapsed: float) -> bool:
        """Whether a gap before `frame` is damage, and not an uneven rate or the next recording."""
        is_join = frame.key_frame and (elapsed > _LONGEST_LOSS or not self._damaged_at)
        return self._time - self._interrupted_at < _DECODER_LAG and not is_join

    def _open(self) -> InputContainer:
        # A relative name with a colon in it would be taken for a protocol.
        return av.open(str(self._path.resolve()))

    def _main_stream(self) -> int:
        """Not a cover or thumbnail; of several videos the default one, else the largest."""
        with self._open() as container:
            if not container.streams.video:
                raise UnreadableError(f"{self._path} has no video stream")
            streams = [stream for stream in container.streams.video if stream.cctx]
            if not streams:
                raise UnreadableError(f"cannot read the video {self._path}: its codec is unknown")
            probed = islice(container.demux(tuple(streams)), _PROBED_PACKETS * (len(streams) > 1))
            counts = Counter(packet.stream_index for packet in probed if packet.size)

            def rank(stream: av.VideoStream) -> tuple[bool, bool, int]:
                pixels = stream.cctx.width * stream.cctx.height
                return counts[stream.index] > 1, Disposition.default in stream.disposition, pixels

            return container.streams.video.index(max(streams, key=rank))

    def _decode(
        self, container: InputContainer, stream: av.VideoStream, period: float
    ) -> Iterator[av.VideoFrame]:
        """Reads in order, as headers miscount frames and seeking misses them."""
        stream.cctx.thread_type, stream.cctx.thread_count = "AUTO", _THREADS
        for packet in self._packets(container, stream, period):
            try:
                yield from stream.decode(packet)
            except av.FFmpegError:
                self._note_damage()

    def _packets(
        self, container: InputContainer, stream: av.VideoStream, period: float
    ) -> Iterator[av.Packet | None]:
        """The stream's packets, and then the None that drains the decoder."""
        # MPEG streams also flag the joins of whole segments, after which a keyframe comes at once.
        may_be_joined = container.format.name in ("mpegts", "mpeg")
        # Matroska passes over damage without a flag. It shows as unread bytes, or an early end.
        is_matroska = "matroska" in container.format.name
        since_flag, read_to, played_to = None, None, 0.0
        try:
            for packet in container.demux():
                if not packet.size:
                    continue
                if is_matroska and packet.pts is not None and packet.pos is not None:
                    start = float(packet.pts * packet.time_base)
                    if read_to and packet.pos - read_to > 256 and start - played_to > period:
                        self._note_damage()
                    end = start + float((packet.duration or 0) * packet.time_base)
                    read_to, played_to = packet.pos + packet.size, max(played_to, end)
                if packet.stream is not stream:
                    continue
                if packet.is_corrupt:
                    since_flag, self._interrupted_at = 0, self._time
                elif since_flag is not None:
                    since_flag = None if packet.is_keyframe else since_flag + 1
                if since_flag == (3 if may_be_joined else 0):
                    self._note_damage()
                yield packet
        except av.FFmpegError:
            self._note_damage()
        yield None
        unplayed = (container.duration or 0) / av.time_base - played_to
        if is_matroska and unplayed > max(2 * period, 0.25):
            self._note_damage()

    def _note_damage(self) -> None:
        self._damaged_at.append(self._time)
        self._interrupted_at = self._time


def _shown(
    frame: av.VideoFrame, stream: av.VideoStream, reformatter: VideoReformatter
) -> np.ndarray:
    """With square pixels, and turned or mirrored as its display matrix says."""
    width = round(frame.width * (stream.sample_aspect_ratio or 1))
    rgb = reformatter.reformat(frame, width=width, format="rgb24", threads=1).to_ndarray()
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        # A pixel (x, y) is shown at (a x + c y, b x + d y).
        a, b, _, c, d, *_ = np.frombuffer(bytes(matrix), np.int32).tolist()
        if abs(b) > abs(a):
            rgb, a, d = rgb.swapaxes(0, 1), c, b
        rgb = rgb[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(rgb)
