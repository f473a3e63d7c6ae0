"""Who is who: within one dataset, and between a dataset and what a model has seen."""

import re
import unicodedata

import numpy as np

from marn_jax.errors import InputError
from marn_jax.features.media import Media, group_rows
from marn_jax.files import fingerprint
from marn_jax.seen import Seen

_ACCENTS = "[\u0300-\u036f]"  # Other marks are letters, as in Devanagari.
_DISTINCTIVE = 5  # More patterns of clip lengths than this do not come about twice by chance.


def require_one_spelling(subjects: np.ndarray, dataset: str) -> None:
    """A person under two names would be their own impostor, or be in both training and test."""
    spellings: dict[str, str] = {}
    for subject in np.unique(subjects).tolist():
        plain = re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", subject).casefold())
        plain = re.sub(r"(?<![\d.])0+(?=\d)", "", re.sub(r"^(\d+)\.0+$", r"\1", plain))
        if (first := spellings.setdefault(plain, subject)) != subject:
            raise InputError(
                f"{dataset}: subjects {first!r} and {subject!r} differ only in case, spacing or "
                "zeros; make them equal if they are one person, or else plainly different"
            )


def copies_in(media: Media, dataset: str, splits_are_given: bool) -> np.ndarray:
    """Marks each medium that repeats an earlier one. A copy under other labels is refused."""
    rows = np.flatnonzero(media.lengths > 0)
    _, first, groups = np.unique(media.contents[rows], return_index=True, return_inverse=True)
    originals = rows[first][groups]
    labels = {"subject": media.subjects} | ({"split": media.splits} if splits_are_given else {})
    for label, values in labels.items():
        if len(clashes := np.flatnonzero(values[rows] != values[originals])):
            one, other = originals[clashes[0]], rows[clashes[0]]
            what = "templates " if media.names[one].isdecimal() else ""
            more = f" (and {len(clashes) - 1:,} more)" if len(clashes) > 1 else ""
            raise InputError(
                f"{dataset}: {what}{media.names[one]} and {media.names[other]} have the same "
                f"content, under the {label}s {str(values[one])!r} and {str(values[other])!r}"
                f"{more}; remove one of them"
            )
    return np.isin(np.arange(len(media)), rows[rows != originals])


def seen_in(media: Media) -> Seen:
    return Seen(
        hashes_of(media, media.splits == "train"), hashes_of(media, media.splits == "validation")
    )


def hashes_of(media: Media, chosen: np.ndarray) -> frozenset[str]:
    """Of the chosen media's content, and of their people's names."""
    names = (_name_hashes(media, space)[chosen] for space in (_roster(media), ""))
    return frozenset(np.concatenate([media.contents[chosen], *names]).tolist())


def media_among(media: Media, hashes: frozenset[str]) -> np.ndarray:
    """Marks the media whose content is among `hashes`."""
    return np.array([content in hashes for content in media.contents.tolist()]) & (
        media.lengths > 0
    )


def people_among(media: Media, hashes: frozenset[str], by_number: bool = False) -> np.ndarray:
    """Marks all the media of each person whose name, or any of whose media, is among `hashes`.

    A bare number is someone else in another dataset, so it counts only `by_number`, or where the
    two datasets list the same clips.
    """
    if not hashes:
        return np.zeros(len(media), bool)
    names = _name_hashes(media, "" if by_number else _roster(media) or None)
    found = media_among(media, hashes) | [name in hashes for name in names.tolist()]
    return np.isin(media.subject_ids, media.subject_ids[found])


def _name_hashes(media: Media, space: str | None) -> np.ndarray:
    """Of each medium's person, whatever the case, accents, punctuation or leading zeros."""
    hashes = []
    for subject in np.unique(media.subjects).tolist():
        plain = re.sub(_ACCENTS, "", unicodedata.normalize("NFKD", subject).casefold())
        if not any(map(str.isalpha, plain)):
            hashes.append(fingerprint([space, plain.removesuffix(".0").lstrip("0")]))
            continue
        parts = re.findall(r"[0-9]+|.", plain)
        kept = (part for part in parts if unicodedata.category(part[0])[0] in "LMN")
        hashes.append(fingerprint("".join(f"{p.lstrip('0')}." if p.isdigit() else p for p in kept)))
    return np.array(hashes)[media.subject_ids]


def _roster(media: Media) -> str:
    """Alike for two sets of embeddings of the same clips; empty if it could be so by chance."""
    patterns = [tuple(sorted(media.lengths[own].tolist())) for own in group_rows(media.subject_ids)]
    return fingerprint(patterns) if len(set(patterns)) > _DISTINCTIVE else ""
