"""Poor twins of real video: the same frames from far away, through H.264, before any detection."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from fractions import Fraction

import av
import cv2
import numpy as np

from marn_jax.boxes import areas
from marn_jax.errors import UnreadableError
from marn_jax.faces.detections import Detector
from marn_jax.faces.footage import Footage, Frame, Marks

SMALL_FACE = 25  # Heights in pixels.
FAR_FACE, NEAR_FACE = 15, 70
_CODEC_OPTIONS = {"crf": "26", "preset": "medium", "threads": "1"}  # Threads would change the bits.
_BACKDROP = 110
_MEASURED_FRAMES = 4  # At least, and under twice as many.

RECIPE = {"heights": [SMALL_FACE, FAR_FACE, NEAR_FACE], "libx264": _CODEC_OPTIONS}


class Twin(Footage):
    """`source`, reduced until its face has `face_heights`, and never enlarged.

    The face's own height is the median over the clip of the marks' heights, of the pictures' if
    they are `cropped`, or else of the largest face that `detector()` sees. So a twin does not
    depend on how it is read afterwards. `marks` become the twin's own, in its pixels.
    """

    def __init__(
        self,
        source: Footage,
        quality: str,
        marks: Marks | None,
        cropped: bool,
        detector: Callable[[], Detector],
    ):
        super().__init__(source.files)
        self._source, self._cropped = source, cropped and marks is None
        self._marked = marks.rows() if marks else None
        numbers, sizes, samples = _survey(source.frames(wanted=self._marked))
        if not numbers:
            raise UnreadableError(f"{source.files[0]} has none of the frames that are marked")
        if marks:
            corners = marks.landmarks if marks.boxes is None else marks.boxes.reshape(-1, 2, 2)
            assert corners is not None
            # From the eyes to the mouth is about 0.36 of a face.
            heights = np.ptp(corners[..., 1], axis=1) / (0.36 if marks.boxes is None else 1)
        elif cropped:
            heights = sizes[:, 1]
        else:
            found = [detector().detect([picture])[0].boxes for picture in samples]
            heights = np.array([np.ptp(b[areas(b).argmax(), 1::2]) for b in found if len(b)])
        if not len(heights):
            raise UnreadableError(f"no face in {source.files[0]}")
        scales = np.minimum(face_heights(quality, len(numbers)) / max(np.median(heights), 1), 1)
        # H.264 needs even sides.
        reduced = np.maximum(2 * np.round(sizes * scales[:, None] / 2), 2).astype(int)
        self._canvas = reduced.max(axis=0)
        self._places = np.hstack([self._canvas - reduced, self._canvas + reduced]) // 2
        self.marks = marks and _moved(marks, numbers, reduced / sizes, self._places[:, :2])

    def frames(self, step: int = 1, wanted: Collection[int] | None = None) -> Iterator[Frame]:
        waiting: deque[tuple[int, float, tuple[slice, slice]]] = deque()

        def reduced() -> Iterator[np.ndarray]:
            originals = self._source.frames(wanted=self._marked)
            for frame, (left, top, right, bottom) in zip(originals, self._places, strict=False):
                waiting.append((frame.number, frame.time, place := np.s_[top:bottom, left:right]))
                canvas = np.full((*self._canvas[::-1], 3), _BACKDROP, np.uint8)
                canvas[place] = cv2.resize(
                    frame.picture, (right - left, bottom - top), interpolation=cv2.INTER_AREA
                )
                yield canvas

        self.damage = self._source.damage
        for picture in through_codec(reduced(), self._canvas):
            number, time, place = waiting.popleft()
            if number % step == 0 and (wanted is None or number in wanted):
                yield Frame(number, time, picture[place].copy() if self._cropped else picture)


def face_heights(quality: str, count: int) -> np.ndarray:
    """The face's height in each of a twin's frames.

    An approach is at a steady pace, and height is the inverse of distance, so the face is under
    25 pixels for half the clip and under 40 for four fifths of it.
    """
    if quality == "small":
        return np.full(count, SMALL_FACE)
    return 1 / np.linspace(1 / FAR_FACE, 1 / NEAR_FACE, count)


def through_codec(pictures: Iterable[np.ndarray], canvas: np.ndarray) -> Iterator[np.ndarray]:
    """Each RGB picture after encoding and decoding the series as a video."""
    encoder, decoder = av.CodecContext.create("libx264", "w"), av.CodecContext.create("h264", "r")
    encoder.width, encoder.height = canvas.tolist()
    encoder.pix_fmt, encoder.options = "yuv420p", dict(_CODEC_OPTIONS)
    encoder.framerate, encoder.time_base = Fraction(25), Fraction(1, 25)

    def packets() -> Iterator[av.Packet | None]:
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts = index
            yield from encoder.encode(frame)
        yield from encoder.encode(None)
        yield None

    for packet in packets():
        for frame in decoder.decode(packet):
            yield frame.to_ndarray(format="rgb24")


def _survey(frames: Iterable[Frame]) -> tuple[list[int], np.ndarray, list[np.ndarray]]:
    """Every frame's number and (width, height), and a few pictures that are evenly spaced."""
    numbers, sizes, samples, spacing = [], [], [], 1
    for index, frame in enumerate(frames):
        numbers.append(frame.number)
        sizes.append(frame.picture.shape[1::-1])
        if index % spacing == 0:
            samples.append(frame.picture)
        if len(samples) == 2 * _MEASURED_FRAMES:
            samples, spacing = samples[::2], 2 * spacing
    return numbers, np.array(sizes), samples


def _moved(marks: Marks, numbers: list[int], scales: np.ndarray, shifts: np.ndarray) -> Marks:
    """The marks of the frames `numbers`, each scaled and shifted in x and y as its frame was."""
    known = marks.rows()
    rows = [known[number] if known else 0 for number in numbers]

    def move(points: np.ndarray | None) -> np.ndarray | None:
        if points is None:
            return None
        moved = points[rows].reshape(len(rows), -1, 2) * scales[:, None] + shifts[:, None]
        return moved.reshape(points[rows].shape)

    scores = None if marks.scores is None else marks.scores[rows]
    return Marks(np.array(numbers), move(marks.boxes), move(marks.landmarks), scores)
