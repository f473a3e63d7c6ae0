"""The user's own gallery and probes, from a `role` column."""

from dataclasses import replace

import numpy as np

from marn_jax.errors import InputError
from marn_jax.features.media import Media, group_rows
from marn_jax.features.protocols import Identification, MediaGroups

_SPELLINGS = {"gallery": "gallery", "probe": "probe", "probes": "probe", "query": "probe", "": ""}


def roles_of(media: Media) -> np.ndarray | None:
    """ "gallery", "probe" or "" for each medium. None if no column speaks of these."""
    column = media.columns.get("role", np.zeros(0, str))
    given, places = np.unique(np.strings.lower(column), return_inverse=True)
    if not any(_SPELLINGS.get(role) for role in given.tolist()):
        return None
    if odd := [role for role in given.tolist() if role not in _SPELLINGS]:
        name = media.names[np.strings.lower(column) == odd[0]][0]
        raise InputError(f"the role of {name} must be gallery, probe or empty, not {odd[0]!r}")
    return np.array([_SPELLINGS[role] for role in given.tolist()])[places]


def with_role_splits(media: Media) -> Media:
    """If some people have no role, and there are no splits, they are the ones to train on."""
    if (roles := roles_of(media)) is None or np.any(media.splits != ""):
        return media
    has_role = np.isin(media.subject_ids, media.subject_ids[roles != ""])
    return media if has_role.all() else replace(media, splits=np.where(has_role, "test", "train"))


def probe_to_gallery(media: Media, roles: np.ndarray, usable: np.ndarray) -> Identification | None:
    """Of the `usable` media. A subject's gallery media form one template."""
    enrolled, probes = (np.flatnonzero((roles == role) & usable) for role in ("gallery", "probe"))
    groups = [enrolled[group] for group in group_rows(media.subject_ids[enrolled])]
    sides = np.stack([media.subject_ids, media.source_ids], axis=1)
    taken = set(map(tuple, sides[enrolled].tolist()))
    if shared := [row for row in probes.tolist() if tuple(sides[row].tolist()) in taken]:
        raise InputError(
            f"the probe {media.names[shared[0]]} has the same source as its subject's gallery; "
            "empty its role, or correct its source"
        )
    mated = np.isin(media.subject_ids[probes], media.subject_ids[enrolled])
    if len(groups) < 2 or not mated.any():
        return None
    gallery = MediaGroups.of(groups, [media.is_video[group].any() for group in groups])
    # Without probes of strangers, each half of the gallery gives the other half its strangers.
    parts = np.arange(len(groups)) % 2 if mated.all() else np.zeros(len(groups), int)
    return Identification(
        MediaGroups.of(list(probes), media.is_video[probes]), gallery, parts, True
    )
