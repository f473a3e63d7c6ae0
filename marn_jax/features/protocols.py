"""Protocols as plain data: which templates are compared with which."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Templates:
    """Each template pools one or more media of one subject."""

    media: np.ndarray  # Rows of the media table, template after template.
    sizes: np.ndarray  # [n]: how many media each template has.
    is_video: np.ndarray  # [n]

    @classmethod
    def of(cls, groups: Sequence[Any], is_video: Any) -> "Templates":
        """From one media row, or one list of rows, for each template."""
        rows = [np.atleast_1d(group) for group in groups]
        return cls(
            np.concatenate([np.zeros(0, int), *rows]),
            np.array([len(group) for group in rows], int),
            np.broadcast_to(is_video, len(rows)),
        )

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, template: int) -> np.ndarray:
        start = self.starts[template]
        return self.media[start : start + self.sizes[template]]

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    @property
    def first_media(self) -> np.ndarray:
        return self.media[self.starts]


@dataclass(frozen=True, eq=False)
class Verification:
    """Pairs of templates to accept or reject."""

    templates: Templates
    pairs: np.ndarray  # [p, 2] into `templates`
    same: np.ndarray  # [p]
    folds: np.ndarray  # [p]: a fold's threshold is chosen on the other folds.


@dataclass(frozen=True, eq=False)
class Identification:
    """Probes to search for in a gallery.

    Closed-set ranks use the whole gallery. Open-set rates search each part of it alone, so that
    the other parts' probes have no mate, and are averaged over the parts, as in IJB-S.
    """

    probes: Templates
    gallery: Templates
    parts: np.ndarray  # [gallery]


@dataclass(frozen=True, eq=False)
class Classification:
    """Templates to assign to the people that a classifier was trained on."""

    templates: Templates


Protocol = Verification | Identification | Classification
_TYPES = {kind.__name__: kind for kind in (Verification, Identification, Classification)}


def protocols_to_arrays(protocols: dict[str, Protocol]) -> dict[str, np.ndarray]:
    arrays = {}
    for name, protocol in protocols.items():
        arrays[f"{name}/type"] = np.array(type(protocol).__name__)
        for field in fields(protocol):
            value = getattr(protocol, field.name)
            if isinstance(value, Templates):
                arrays |= {
                    f"{name}/{field.name}/{f.name}": getattr(value, f.name) for f in fields(value)
                }
            else:
                arrays[f"{name}/{field.name}"] = value
    return arrays


def protocols_from_arrays(arrays: dict[str, np.ndarray]) -> dict[str, Protocol]:
    def read(key: str) -> Any:
        if key in arrays:
            return arrays[key]
        return Templates(*(arrays[f"{key}/{field.name}"] for field in fields(Templates)))

    kinds = {key[:-5]: _TYPES[str(value)] for key, value in arrays.items() if key.endswith("/type")}
    return {
        name: kind(*(read(f"{name}/{field.name}") for field in fields(kind)))
        for name, kind in kinds.items()
    }
