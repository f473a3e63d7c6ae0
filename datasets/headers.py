"""Columns that look meant as one of ours, and must not pass for breakdown columns."""

import re
from collections.abc import Collection
from difflib import get_close_matches

from marn_jax.features.media import SPLIT_SPELLINGS

PLURALS = {f"{name}s": name for name in ("path", "subject", "split", "kind", "source", "role")}
_OTHER_NAMES = {
    "box": r"(face_?)?(b|bounding_?)?(box(es)?|rect)(_\w+)?"
    r"|bb_\w+|face_[xy]|[xy]_?([012]|min|max)|left|top",
    "landmarks": r"(face_?)?(landmarks?|key_?points|kps|lmks?)(_\w+)?",
    "frame": r"frames|frame_?(id|idx|index|no|num|number)",
    "clip": r"clips|(clip|track)_?(id|name)|track",
    "source": r"source_?(id|name)",
    "split": r"(data_?)?split_?\w*|is_(train|test)\w*",
}
_MEANINGS = {"box": " (x, y, width and height, not two corners)", "frame": " (counted from 0)"}


def mistaken_column(name: str, values: Collection[str], absent: Collection[str]) -> str | None:
    """What to say of a further column, if it looks like one of those that are `absent`."""
    filled = {value.lower() for value in values if value}
    if name.startswith("by_") or not filled:
        return None
    meant = [own for own, others in _OTHER_NAMES.items() if re.fullmatch(others, name.lower())]
    meant += get_close_matches(name.lower(), absent, cutoff=0.8)
    if filled <= SPLIT_SPELLINGS.keys():
        meant.append("split")
    if not (own := next((each for each in meant if each in absent), None)):
        return None
    return (
        f"{name!r} looks like {own!r}; call it {own}{_MEANINGS.get(own, '')} to have it used, "
        f"or by_{name} to break results down by it"
    )
