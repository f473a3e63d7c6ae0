"""Protocols as plain data: which templates are compared with which."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from marn_jax.errors import InputError


@dataclass(frozen=True, eq=False)
class MediaGroups:
    """Each template pools one or more media of one subject."""

    media: np.ndarray  # Rows of the media table, template after template.
    sizes: np.ndarray  # [n]: how many media each template has.
    is_video: np.ndarray  # [n]

    @classmethod
    def of(cls, groups: Sequence[Any], is_video: Any) -> MediaGroups:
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

    def only(self, kept: np.ndarray) -> MediaGroups:
        return MediaGroups(
            self.media[kept.repeat(self.sizes)], self.sizes[kept], self.is_video[kept]
        )


@dataclass(frozen=True, eq=False)
class Verification:
    """Pairs of templates to accept or reject."""

    templates: MediaGroups
    pairs: np.ndarray  # [p, 2] into `templates`
    same: np.ndarray  # [p]
    folds: np.ndarray | None = None  # [p]: a fold's threshold is chosen on the other folds.


@dataclass(frozen=True, eq=False)
class Identification:
    """Probes to search for in a gallery.

    Closed-set ranks use the whole gallery. Open-set rates search each part of it alone, so that
    the other parts' probes have no mate, and are averaged over the parts, as in IJB-S.
    """

    probes: MediaGroups
    gallery: MediaGroups
    parts: np.ndarray  # [gallery]
    # Whether templates of one source are never compared. An official list is scored as it stands.
    sources_apart: bool = False


@dataclass(frozen=True, eq=False)
class Classification:
    """Templates to assign to the people that a classifier was trained on."""

    templates: MediaGroups


@dataclass(frozen=True, eq=False)
class AllPairs:
    """Every two templates from different sources, to accept or reject. They are never listed."""

    templates: MediaGroups


Protocol = Verification | AllPairs | Identification | Classification


def media_of(protocol: Protocol) -> np.ndarray:
    """A row of the media table for each template that takes part."""
    if isinstance(protocol, Identification):
        return np.concatenate([protocol.probes.first_media, protocol.gallery.first_media])
    if isinstance(protocol, Verification):
        used = np.zeros(len(protocol.templates), bool)
        used[protocol.pairs] = True
        return protocol.templates.first_media[used]
    return protocol.templates.first_media


def without(protocol: Protocol, barred: np.ndarray) -> Protocol | None:
    """Less the templates of the people whose media are marked; None if too little is left."""
    if not barred.any():
        return protocol
    if isinstance(protocol, Identification):
        probes, gallery = (
            ~barred[side.first_media] for side in (protocol.probes, protocol.gallery)
        )
        if not probes.any() or gallery.sum() < 2:
            return None
        sides = (protocol.probes.only(probes), protocol.gallery.only(gallery))
        return Identification(*sides, protocol.parts[gallery], protocol.sources_apart)
    allowed = ~barred[protocol.templates.first_media]
    if not isinstance(protocol, Verification):
        return (
            replace(protocol, templates=protocol.templates.only(allowed))
            if allowed.sum() > 2
            else None
        )
    kept = allowed[protocol.pairs].all(axis=1)
    same, folds = protocol.same[kept], None if protocol.folds is None else protocol.folds[kept]
    if same.all() or not same.any() or (folds is not None and not np.ptp(folds)):
        return None
    return Verification(protocol.templates, protocol.pairs[kept], same, folds)


def named_pairs(
    names: Sequence[str], pairs: Iterable[tuple[str, str, bool, int]], is_video: bool
) -> Verification:
    """Verification over folds, from (first, second, same, fold), of the media that are present."""
    rows = {name: row for row, name in enumerate(names)}
    kept = [(rows[a], rows[b], same, fold) for a, b, same, fold in pairs if a in rows and b in rows]
    table = np.array(kept, int).reshape(-1, 4)
    if len(np.unique(table[:, 2])) < 2:
        raise InputError(
            "this copy is too partial: the official pairs need a same and a different one"
        )
    # With a single fold there would be no other to choose its threshold on.
    folds = table[:, 3] if np.ptp(table[:, 3]) else np.arange(len(table)) % 10
    return Verification(
        MediaGroups.of(range(len(names)), is_video), table[:, :2], table[:, 2] == 1, folds
    )


def digest(protocol: Any) -> str:
    """A hash of a protocol's content, so that an edited list of pairs is scored again."""
    if is_dataclass(protocol):
        content: Any = "".join(digest(getattr(protocol, f.name)) for f in fields(protocol)).encode()
    else:
        content = b"" if protocol is None else np.ascontiguousarray(protocol)
    return hashlib.sha256(content).hexdigest()
