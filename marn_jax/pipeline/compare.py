"""From a video or picture to a template, and the similarity of two."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from marn_jax.aggregators.trained import load_aggregator
from marn_jax.embedders.embedder import load_embedder
from marn_jax.errors import InputError
from marn_jax.faces.footage import Footage
from marn_jax.faces.formats import files_of, is_picture
from marn_jax.faces.reader import FaceReader, Tally, read_crop
from marn_jax.faces.stills import decode_jpeg
from marn_jax.reporting.attention import draw_attention, shown_frames
from marn_jax.settings import DataSettings

_SFACE_VALUES = 128


@dataclass(frozen=True, eq=False)
class FileTemplate:
    path: Path
    vector: np.ndarray  # Unit length.
    attention: np.ndarray  # [frames_used]
    frames_used: int
    frames_left_out: int  # Those in which the followed face was not found.
    other_tracks: int  # Other faces that were seen, and kept out of the template.
    examples: list[np.ndarray]  # A few crops, evenly spaced.


@dataclass(frozen=True, eq=False)
class Comparison:
    similarity: float  # The cosine of the two templates.
    first: FileTemplate
    second: FileTemplate

    def to_dict(self) -> dict[str, Any]:
        counts = ("frames_used", "frames_left_out", "other_tracks")
        return {"similarity": self.similarity} | {
            name: {"path": str(side.path)} | {count: getattr(side, count) for count in counts}
            for name, side in (("first", self.first), ("second", self.second))
        }

    def __str__(self) -> str:
        lines = [f"similarity {self.similarity:.4f}"]
        for side in (self.first, self.second):
            others = f"; {side.other_tracks} other track(s) seen and not used" * bool(
                side.other_tracks
            )
            lines.append(
                f"{side.path}: {side.frames_used} frame(s) used, "
                f"{side.frames_left_out} without the face{others}"
            )
        return "\n".join(lines)

    def draw(self, path: str | Path) -> None:
        """Saves a picture of the frames with their weights."""
        sides = (self.first, self.second)
        draw_attention(
            Path(path), [(side.examples, {side.path.name: side.attention}) for side in sides]
        )


class TemplateMaker:
    """Holds the detector, SFace and an aggregator, for use on any number of files."""

    def __init__(
        self, aggregator: str | Path = "sface", detector: str = "yunet", frame_step: int = 1
    ):
        self._aggregator, self._embedder = load_aggregator(aggregator), load_embedder("sface")
        self._aggregator.require_embedder(self._embedder.identity, _SFACE_VALUES)
        settings = DataSettings(detector=detector, frame_step=frame_step)
        self._reader = FaceReader(settings, self._embedder.crop_size, self._embedder)

    def template(self, path: str | Path) -> FileTemplate:
        """Of the largest, longest track in a video, a picture, or a folder of frames."""
        path, tally = Path(path).expanduser(), Tally()
        files = files_of(path)
        with tempfile.TemporaryFile() as spool:
            places = self._reader.follow(Footage(files), tally, spool)
            if tally.errors or not places:
                raise InputError(next(iter(tally.errors), f"no face in {path}"))
            crops = (decode_jpeg(read_crop(spool, place)) for place in places)
            frames = np.concatenate(list(self._embedder.embed_stream(crops)))
            examples = [decode_jpeg(read_crop(spool, places[i])) for i in shown_frames(len(places))]
        kind = "still" if len(files) == 1 and is_picture(files[0]) else "video"
        vector, attention = self._aggregator.pool(frames, kind)
        return FileTemplate(
            path,
            vector,
            attention,
            len(frames),
            tally.frames_without_face,
            tally.other_tracks,
            examples,
        )

    def compare(self, first: str | Path, second: str | Path) -> Comparison:
        for path in (first, second):
            if not Path(path).expanduser().exists():
                raise InputError(f"no file at {path}")
        a, b = self.template(first), self.template(second)
        return Comparison(float(a.vector @ b.vector), a, b)


def compare(first: str | Path, second: str | Path, **options: Any) -> Comparison:
    """Compares two videos or pictures. `options` are those of `TemplateMaker`."""
    return TemplateMaker(**options).compare(first, second)
