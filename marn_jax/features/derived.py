"""Protocols for data that brings none, derived from its splits."""

from collections.abc import Sequence

import numpy as np

from marn_jax.errors import InputError
from marn_jax.features.media import Media, group_rows
from marn_jax.features.protocols import (
    AllPairs,
    Classification,
    Identification,
    MediaGroups,
    Protocol,
)

# name: the kind of the probes' media, whether they are pooled into sets, whether an aggregator
# is told that they are video, and the kind of the gallery.
IDENTIFICATIONS = {
    "clip_to_still": ("video", False, True, "still"),
    "clip_to_clip": ("video", False, True, "video"),
    "still_to_still": ("still", False, False, "still"),
    "set_to_still": ("still", True, False, "still"),
    "set_as_clip_to_still": ("still", True, True, "still"),
}
DERIVED = (*IDENTIFICATIONS, "all_pairs", "classification")
MOST_PAIRED = 200_000  # Templates in `all_pairs`.
_STILLS_PER_SET = 3


def derive_protocols(
    media: Media, split: str, closed_set: bool = False, names: Sequence[str] = (), turn: int = 0
) -> dict[str, Protocol]:
    """Those of `names` that the split can support; by default the clips', else the stills'.

    Each subject's first medium of the gallery's kind is enrolled (or, for validation, its
    `turn`-th), and its media from other sources are the probes.
    """
    rows = np.flatnonzero(media.splits == split)
    if closed_set:
        templates = MediaGroups.of(list(rows), media.is_video[rows])
        return {"classification": Classification(templates)} if len(rows) else {}
    people = [rows[group] for group in group_rows(media.subject_ids[rows])]
    for wanted in [names] if names else [("clip_to_still", "clip_to_clip"), ("still_to_still",)]:
        built: dict[str, Protocol | None] = {
            name: _identification(media, people, turn, *IDENTIFICATIONS[name])
            for name in wanted
            if name in IDENTIFICATIONS
        }
        if "all_pairs" in wanted:
            built["all_pairs"] = all_pairs(media, rows)
        if supported := {name: protocol for name, protocol in built.items() if protocol}:
            return dict(supported)
    return {}


def all_pairs(media: Media, rows: np.ndarray) -> AllPairs | None:
    """None unless `rows` hold both a genuine and an impostor pair."""
    if len(rows) > MOST_PAIRED:
        raise InputError(
            f"all_pairs takes up to {MOST_PAIRED:,} templates, and this split has {len(rows):,}; "
            "list fewer in a manifest"
        )
    subjects = np.unique(media.subject_ids[rows])
    sources = np.unique([media.subject_ids[rows], media.source_ids[rows]], axis=1)
    if not 1 < len(subjects) < sources.shape[1]:
        return None
    return AllPairs(MediaGroups.of(list(rows), media.is_video[rows]))


def _identification(
    media: Media,
    people: list[np.ndarray],
    turn: int,
    probe_kind: str,
    pooled: bool,
    as_video: bool,
    gallery_kind: str,
) -> Identification | None:
    gallery, probes = [], []
    for rows in people:
        candidates = rows[media.kinds[rows] == gallery_kind]
        if not len(candidates):
            continue
        gallery.append(candidates[turn % len(candidates)])
        apart = media.source_ids[rows] != media.source_ids[gallery[-1]]
        others = rows[apart & (media.kinds[rows] == probe_kind)]
        if pooled:
            sets = np.split(others, range(_STILLS_PER_SET, len(others), _STILLS_PER_SET))
            probes += [stills for stills in sets if len(stills) > 1]
        else:
            probes += list(others)
    if len(gallery) < 2 or not probes:
        return None
    return Identification(
        MediaGroups.of(probes, as_video),
        MediaGroups.of(gallery, gallery_kind == "video"),
        parts=np.arange(len(gallery)) % 2,
        sources_apart=True,
    )
