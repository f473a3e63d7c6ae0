"""From a video or picture to a template for each person in it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from marn_jax.embedders.embedder import load_embedder
from marn_jax.embedders.inner import INNER_EXTRAS
from marn_jax.errors import InputError
from marn_jax.faces.align import align
from marn_jax.faces.cues import CROP_CUES, READER_CUES, Observation
from marn_jax.faces.footage import Footage
from marn_jax.faces.people import Person
from marn_jax.faces.reader import FaceReader
from marn_jax.faces.stills import encode_jpeg
from marn_jax.features.extras import require_extras
from marn_jax.fields import convert
from marn_jax.inference.saved import load_aggregator
from marn_jax.pipeline.comparison import Comparison, FileTemplate
from marn_jax.pipeline.stores import compute, is_computed
from marn_jax.reporting.attention import shown_frames
from marn_jax.settings import DataSettings

_SFACE_VALUES = 128


class TemplateMaker:
    """Holds the detector, SFace and an aggregator, for use on any number of files.

    A crop that nearly repeats one from the last 0.15 s shares its embedding, unless
    `share_embeddings` is false.
    """

    def __init__(
        self,
        aggregator: str | Path = "sface",
        detector: str = "yunet",
        frame_step: int = 1,
        share_embeddings: bool = True,
        trust_code: bool = False,
    ):
        self._aggregator = load_aggregator(aggregator, trust_code)
        self._embedder, extras = load_embedder("sface"), self._aggregator.extras
        offered = [*READER_CUES, *CROP_CUES, *INNER_EXTRAS]
        require_extras(self._aggregator.name, extras, offered, "a file", "add it with register_cue")
        self._computed = ["features", *filter(is_computed, extras)]
        self._aggregator.require_embedder(self._embedder.identity, _SFACE_VALUES)
        settings = DataSettings(
            detector=detector, frame_step=convert(frame_step, int, "frame_step")
        )
        self._reader = FaceReader(settings, self._embedder.crop_size)
        self._shares = share_embeddings

    def people(self, path: str | Path) -> list[FileTemplate]:
        """Everyone in a video, a picture or a folder of frames, the most prominent first."""
        return self.templates_in(Footage.at(path))

    def template(self, path: str | Path) -> FileTemplate:
        """Of the most prominent person."""
        return self._somebody(Footage.at(path), most=1)[0]

    def compare(self, first: str | Path, second: str | Path) -> Comparison:
        footages = Footage.at(first), Footage.at(second)
        people, method = [self._somebody(footage) for footage in footages], self._aggregator
        scored_by = method.name if method.has_own_score else ""
        return Comparison(people[0], people[1], method.score, scored_by)

    def templates_in(self, footage: Footage, most: int | None = None) -> list[FileTemplate]:
        """Of the `most` most prominent people."""
        everyone, frames_read = self._reader.people(footage, skims_repeats=self._shares)
        people, templates = everyone[:most], []
        footage.warn_of_damage()
        for person, (arrays, jpegs) in zip(people, self._read(footage, people), strict=True):
            faces, kind = person.faces, "still" if footage.is_still else "video"
            extras = _reader_cues(faces, self._aggregator.extras) | arrays
            vector, attention = self._aggregator.pool(arrays["features"], kind, extras)
            templates.append(
                FileTemplate(
                    footage.path,
                    vector,
                    attention,
                    frames=person.frames,
                    times=faces["time"].astype(float).round(3),
                    boxes=faces["box"].copy(),
                    spans=person.spans,
                    face_height=round(float(np.median(faces["height"])), 1),
                    confidence=round(float(faces["score"].mean()), 3),
                    poor=person.is_poor,
                    motionless=person.is_motionless,
                    frames_left_out=frames_read - len(faces),
                    other_tracks=len(everyone) - 1,
                    damage=footage.damage,
                    jpegs=jpegs,
                )
            )
        return templates

    def _somebody(self, footage: Footage, most: int | None = None) -> list[FileTemplate]:
        if templates := self.templates_in(footage, most):
            return templates
        raise InputError(f"no face in {footage.path}")

    def _read(
        self, footage: Footage, people: Sequence[Person]
    ) -> Iterator[tuple[dict[str, np.ndarray], list[bytes]]]:
        """Each person's embeddings, computed extras and a few crops, from one more pass."""
        known: list[dict[int, dict[str, np.ndarray]]] = [{} for _ in people]
        if self._computed == ["features"]:  # Telling people apart has embedded some frames.
            known = [
                {
                    n: {"features": row}
                    for n, row in zip(p.sampled.tolist(), p.embeddings, strict=True)
                }
                for p in people
            ]
        embedded = [(p.faces["repeats"] == 0) | (not self._shares) for p in people]
        jobs = defaultdict(list)  # frame -> (person, row, whether to embed it, whether to show it)
        for index, person in enumerate(people):
            shown = np.isin(np.arange(len(person.faces)), shown_frames(len(person.faces)))
            needed = embedded[index] & ~np.isin(person.frames, list(known[index]))
            for row in np.flatnonzero(needed | shown):
                jobs[person.frames[row]].append((index, row, needed[row], shown[row]))
        jpegs: list[list[bytes]] = [[] for _ in people]
        places: list[tuple[int, int]] = []

        def crops() -> Iterator[np.ndarray]:
            for number, _, picture in footage.frames(wanted=jobs) if jobs else ():
                for index, row, is_needed, is_shown in jobs.pop(number):
                    landmarks = people[index].faces["landmarks"][row]
                    crop = align(picture, landmarks, self._embedder.crop_size)
                    if is_shown:
                        jpegs[index].append(encode_jpeg(crop))
                    if is_needed:
                        places.append((index, number))
                        yield crop

        blocks = (
            compute(self._embedder, self._computed, block)
            for block in self._embedder.in_blocks(crops())
        )
        rows = [
            dict(zip(block, row, strict=True))
            for block in blocks
            for row in zip(*block.values(), strict=True)
        ]
        if jobs:
            raise InputError(f"{footage.path} changed while it was read; try again")
        for (index, number), values in zip(places, rows, strict=True):
            known[index][number] = values
        for person, own, is_embedded, examples in zip(people, known, embedded, jpegs, strict=True):
            sources = person.frames[is_embedded][np.cumsum(is_embedded) - 1]
            frames = [own[number] for number in sources.tolist()]
            yield (
                {name: np.stack([each[name] for each in frames]) for name in self._computed},
                examples,
            )


def _reader_cues(faces: np.ndarray, needed: Collection[str]) -> dict[str, np.ndarray]:
    observations = (
        Observation(face["box"][3] - face["box"][1], face["time"], face["score"], face["landmarks"])
        for face in faces
    )
    cues = {name: cue for name, cue in READER_CUES.items() if name in needed}
    seen = list(observations) if cues else []
    return {name: np.array(list(map(cue, seen))) for name, cue in cues.items()}


def compare(first: str | Path, second: str | Path, **options: Any) -> Comparison:
    """Compares two videos or pictures. `options` are those of `TemplateMaker`."""
    return TemplateMaker(**options).compare(first, second)
