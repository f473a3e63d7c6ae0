"""The table of a dataset's media: each row is one video, or one still or set of stills."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from marn_jax.errors import InputError, require_choice

SPLITS = ("train", "validation", "test")
KINDS = ("video", "still")
_STORED = ("names", "lengths", "subjects", "kinds", "sources", "splits")
SPLIT_SPELLINGS = dict(zip(SPLITS, SPLITS, strict=True)) | {
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "testing": "test",
}


def spelt_as(what: str, value: str, allowed: tuple[str, ...]) -> str:
    """A split or a kind in our own spelling, whatever its letter case."""
    spelt = SPLIT_SPELLINGS.get(value.lower(), value.lower())
    require_choice(what, spelt, allowed)
    return spelt


@dataclass(frozen=True, eq=False)
class Media:
    """Columns of equal length. All but `lengths` hold text."""

    names: np.ndarray
    lengths: np.ndarray  # Frames with a usable face; 0 where there was none.
    subjects: np.ndarray
    kinds: np.ndarray
    sources: np.ndarray  # Media with one source, such as a photograph and its clip, never pair.
    splits: np.ndarray  # Empty text until `with_splits` has assigned them.
    columns: dict[str, np.ndarray] = field(default_factory=dict)  # To break results down by.
    # A hash of each one's files or frames, which copies share. It is worked out, never stored.
    contents: np.ndarray = field(default_factory=lambda: np.zeros(0, str))

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def offsets(self) -> np.ndarray:
        """The row of each medium's first frame in the feature array."""
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def subject_ids(self) -> np.ndarray:
        return np.unique(self.subjects, return_inverse=True)[1]

    @cached_property
    def source_ids(self) -> np.ndarray:
        return np.unique(self.sources, return_inverse=True)[1]

    @cached_property
    def is_video(self) -> np.ndarray:
        return self.kinds == "video"

    def to_arrays(self) -> dict[str, np.ndarray]:
        fixed = {name: getattr(self, name) for name in _STORED}
        return fixed | {f"by_{name}": values for name, values in self.columns.items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Media:
        columns = {key[3:]: values for key, values in arrays.items() if key.startswith("by_")}
        fixed = {name: arrays[name] for name in _STORED}
        return cls(**fixed, columns=columns)


def with_splits(media: Media, seed: int, closed_set: bool = False) -> Media:
    """Checks the given splits for leaks, or makes them: 60% train, 15% validation, 25% test.

    Splits never share a subject; in a closed set they share subjects but never a source. Given
    splits with no validation part lend it 15% of their training part.
    """
    unit, keys = ("source", media.sources) if closed_set else ("subject", media.subjects)
    if np.all(media.splits == ""):
        rows, test_share = np.arange(len(media)), 0.25
    else:
        first: dict[str, str] = {}
        for key, split in zip(keys.tolist(), media.splits.tolist(), strict=True):
            if not split:
                raise InputError(f"{unit} {key!r} has no split; give all a split, or none")
            if first.setdefault(key, split) != split:
                raise InputError(
                    f"{unit} {key!r} is in both {first[key]} and {split}; "
                    f"put each {unit} in one split, or leave the splits out"
                )
        if "validation" in first.values():
            return media
        rows, test_share = np.flatnonzero(media.splits == "train"), 0.0

    rng = np.random.default_rng(seed)
    ids = media.source_ids if closed_set else media.subject_ids
    parts = np.full(ids.max() + 1, -1)
    for group in group_rows(media.subject_ids[rows]) if closed_set else [slice(None)]:
        units = np.unique(ids[rows[group]])
        units = units[parts[units] < 0]
        parts[units] = _deal(len(units), test_share, 1 if closed_set else 2, rng)
    splits = media.splits.astype(f"U{max(map(len, SPLITS))}")
    splits[rows] = np.array(SPLITS)[parts[ids[rows]]]
    return replace(media, splits=splits)


def group_rows(keys: np.ndarray) -> list[np.ndarray]:
    """The positions of each distinct key, in order of key and then of position."""
    order = np.argsort(keys, kind="stable")
    starts = np.unique(keys[order], return_index=True)[1]
    return np.split(order, starts[1:]) if len(keys) else []


def _deal(count: int, test_share: float, least: int, rng: np.random.Generator) -> np.ndarray:
    """An index into `SPLITS` for each of `count` things. A part gets `least` of them, or none."""
    test = max(round(test_share * count), least) if test_share and count >= 2 * least else 0
    validation = max(round(0.15 * count), least) if count - test >= 2 * least else 0
    return rng.permutation(np.repeat([0, 1, 2], [count - validation - test, validation, test]))
