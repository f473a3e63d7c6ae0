"""A medium's frames, from a video, an animation or a series of pictures, one at a time."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from marn_jax.errors import InputError, UnreadableError
from marn_jax.faces.formats import files_of, is_media, is_picture
from marn_jax.faces.stills import animation_frames, is_animated, read_still
from marn_jax.faces.video import USUAL_RATE, Video
from marn_jax.progress import slow_progress

_LOG = logging.getLogger("marn_jax")


class Frame(NamedTuple):
    number: int  # From 0.
    time: float  # Seconds from the first frame.
    picture: np.ndarray  # Upright uint8 RGB.


@dataclass(frozen=True, eq=False)
class Marks:
    """Where one person's face is. Only marked frames are read."""

    frames: np.ndarray | None  # [n], counted from 0; None where one mark holds for every frame.
    boxes: np.ndarray | None = None  # [n, 4]: left, top, right, bottom
    landmarks: np.ndarray | None = None  # [n, 5, 2]
    scores: np.ndarray | None = None  # [n]: the detector's.

    def rows(self) -> dict[int, int] | None:
        """The row of each marked frame."""
        if self.frames is None:
            return None
        return {number: row for row, number in enumerate(self.frames.tolist())}

    def thinned(self, step: int) -> Marks:
        """Every `step`-th of the marked frames, whatever their numbers."""
        assert self.frames is not None
        rows = np.argsort(self.frames, kind="stable")[::step]
        return Marks(*(None if values is None else values[rows] for values in vars(self).values()))


class Footage:
    """Can be read any number of times. `damage` names what the readings had to pass over."""

    def __init__(self, files: Sequence[Path]):
        self.files = files
        self.damage: list[str] = []
        # Nothing says how far apart a series of pictures was taken.
        self.has_clock = not is_picture(files[0]) or (len(files) == 1 and is_animated(files[0]))
        self.is_still = len(files) == 1 and not self.has_clock

    @staticmethod
    def at(given: str | Path) -> Footage:
        """A video, a picture, or a folder of frames."""
        path = Path(given).expanduser()
        if not path.exists():
            raise InputError(f"no file at {given}")
        files = files_of(path)
        if path.is_dir() and any(is_media(p) and not is_picture(p) for p in path.iterdir()):
            _LOG.warning(
                "warning: only the pictures in %s are read; give a video by its name", path
            )
        return Footage(files)

    @property
    def path(self) -> Path:
        return self.files[0] if len(self.files) == 1 else self.files[0].parent

    def warn_of_damage(self) -> None:
        for message in self.damage:
            _LOG.warning("warning: %s", message)

    def frames(self, step: int = 1, wanted: Collection[int] | None = None) -> Iterator[Frame]:
        """Every `step`-th frame, of those that are `wanted` if that is given."""
        last, count = None if wanted is None else max(wanted, default=0), 0
        with slow_progress(self.path.name, "frames") as bar:
            for number, time, picture in self._undecoded(bar):
                bar.update()
                if number % step == 0 and (wanted is None or number in wanted):
                    try:
                        frame = Frame(number, time, picture())
                    except UnreadableError as error:
                        self._note([str(error)])
                    else:
                        count += 1
                        yield frame
                if last is not None and number >= last:
                    break
        if self.damage and not count:
            raise UnreadableError(self.damage[0])

    def _undecoded(self, bar: tqdm) -> Iterator[tuple[int, float, Callable[[], np.ndarray]]]:
        if not self.has_clock:
            bar.total = len(self.files)
            for number, path in enumerate(self.files):
                yield number, number / USUAL_RATE, partial(read_still, path)
        elif is_picture(self.files[0]):
            try:
                yield from animation_frames(self.files[0])
            except UnreadableError as error:
                self._note([str(error)])
        else:
            video = Video(self.files[0])
            try:
                for frame in video:
                    bar.total = video.expected_frames
                    yield frame
            finally:
                self._note(video.damage)

    def _note(self, messages: list[str]) -> None:
        if self.has_clock:  # One message a file, from the first reading that met the damage.
            self.damage = self.damage or messages
        else:
            self.damage += [message for message in messages if message not in self.damage]
