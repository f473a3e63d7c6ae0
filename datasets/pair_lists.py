"""Lists of pairs: a CSV of the user's own, or one in the form of LFW's pairs.txt."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from marn_jax.datasets.spreadsheet import plain_text, read_rows
from marn_jax.errors import InputError
from marn_jax.features.media import Media
from marn_jax.features.protocols import MediaGroups, Verification

_MOST_IN_FOLDS = 1_000_000  # Past this, folds are not made up: every pair would have to be kept.
_STAND_INS = {
    **{
        f"{stem}{gap}{n}": side
        for n, side in ((1, "first"), (2, "second"))
        for gap in ("", "_")
        for stem in ("path", "file", "name", "image", "video", "clip", "template")
    },
    **{"a": "first", "b": "second", "probe": "first", "gallery": "second", "folds": "fold"},
    **dict.fromkeys(("label", "is_same", "issame", "match", "genuine"), "same"),
}
_LABELS = dict.fromkeys(("1", "true", "yes", "y", "same", "genuine"), True) | dict.fromkeys(
    ("0", "-1", "false", "no", "n", "different", "impostor"), False
)


class Pair(NamedTuple):
    first: str
    second: str
    same: bool | None
    fold: str
    line: int


def read_own_pairs(path: Path, media: Media) -> Verification:
    """The subjects say which pairs are genuine. A label in the list must agree with them."""
    if not path.is_file():
        raise InputError(f"no file at {path}; set evaluate.pairs to a CSV of first,second")
    find, table, folds = _finder(media), [], []
    with path.open("rb") as file:
        is_lfws = re.fullmatch(rb"(\xef\xbb\xbf)?\s*\d+(\s+\d+)?\s*", file.readline(100))
    for pair in read_lfw_pairs(path) if is_lfws else _read_csv(path):
        try:
            rows = find(pair.first), find(pair.second)
            _require_sound(pair, media, *rows)
        except InputError as error:
            raise InputError(f"{path}, line {pair.line}: {error}") from error
        table.append(rows)
        folds.append(pair.fold)
    used, pairs = np.unique(np.array(table, int).reshape(-1, 2), return_inverse=True)
    same = np.equal(*media.subject_ids[used][pairs.T])
    if same.all() or not same.any():
        raise InputError(f"{path} needs both pairs of one subject and pairs of two")
    if any(folds) and not all(folds):
        raise InputError(f"{path} gives some pairs a fold; give all one, or none")
    dealt = np.unique(folds, return_inverse=True)[1]
    if not dealt.any():
        dealt = _deal_folds(pairs, same)
    has_folds = len(set(folds)) > 1 or len(same) <= _MOST_IN_FOLDS
    templates = MediaGroups.of(list(used), media.is_video[used])
    return Verification(templates, pairs, same, dealt if has_folds else None)


def _deal_folds(pairs: np.ndarray, same: np.ndarray) -> np.ndarray:
    """In turn within each label, so that every fold has both.

    A pair's repeats, either way round, share its fold. Elsewhere they would set its threshold.
    """
    keys = pairs.min(axis=1) * (pairs.max() + 1) + pairs.max(axis=1)
    _, first, distinct = np.unique(keys, return_index=True, return_inverse=True)
    folds = np.empty(len(first), int)
    folds[np.lexsort((first, same[first]))] = np.arange(len(first)) % 10
    return folds[distinct]


def read_lfw_pairs(path: Path) -> list[Pair]:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    rows = [(n, line.split()) for n, line in enumerate(text.splitlines(), 1) if line.strip()]
    header = rows[0][1] if rows else []
    if len(header) not in (1, 2) or not all(value.isdecimal() for value in header):
        raise InputError(f"{path} must start with its folds and pairs of each kind: '10 300'")
    folds, per_fold = int(header[0]) if header[1:] else 1, 2 * int(header[-1])
    if len(rows) - 1 != folds * per_fold:
        raise InputError(f"{path} promises {folds * per_fold} pairs but has {len(rows) - 1}")
    pairs = []
    for index, (line, values) in enumerate(rows[1:]):
        same = len(values) == 3
        values = [*values[:2], values[0], values[2]] if same else values
        if len(values) != 4 or not (values[1].isdecimal() and values[3].isdecimal()):
            raise InputError(f"{path}, line {line}: expected 'name 1 2' or 'name 1 other_name 2'")
        first, second = (f"{values[i]}_{int(values[i + 1]):04d}" for i in (0, 2))
        pairs.append(Pair(first, second, same, str(index // per_fold), line))
    return pairs


def _read_csv(path: Path) -> Iterator[Pair]:
    for row in read_rows(path, ("first", "second"), _STAND_INS):
        label = _number(row["same"]).lower().replace("\N{MINUS SIGN}", "-")
        if label and label not in _LABELS:
            raise row.error(f"same must be 1 or 0, or true or false, not {row['same']!r}")
        yield Pair(row["first"], row["second"], _LABELS.get(label), _number(row["fold"]), row.line)


def _number(text: str) -> str:
    """A spreadsheet may write a whole number with decimals."""
    return re.sub(r"^(\W?\d+)[.,]0+$", r"\1", text)


def _require_sound(pair: Pair, media: Media, first: int, second: int) -> None:
    subjects = [str(media.subjects[row]) for row in (first, second)]
    if media.source_ids[first] == media.source_ids[second]:
        raise InputError(f"{pair.first} and {pair.second} have one source; remove the pair")
    if pair.same not in (None, subjects[0] == subjects[1]):
        raise InputError(
            f"the pair is marked as {'one person' if pair.same else 'two people'}, but its "
            f"subjects are {subjects[0]!r} and {subjects[1]!r}; correct the label or the subjects"
        )


def _finder(media: Media) -> Callable[[str], int]:
    """A medium is found by its name or, where that is unique, by the end of its path."""
    exact, whole, endings = (defaultdict[str, list[int]](list) for _ in range(3))
    for row, (name, subject) in enumerate(
        zip(media.names.tolist(), media.subjects.tolist(), strict=True)
    ):
        path = name.removeprefix(f"{subject}:")  # As a manifest names it.
        for spelling in {plain_text(name), plain_text(path)}:
            exact[spelling].append(row)
        whole[_endings(path)[0]].append(row)
        for ending in _endings(path):
            endings[ending].append(row)

    @cache
    def find(name: str) -> int:
        own = _endings(name)
        tries = [
            exact.get(name),
            exact.get(_number(name)),
            endings.get(own[0]),
            *map(whole.get, own),
        ]
        rows = next(filter(None, tries), [])
        if not rows:
            raise InputError(
                f"the data has no {name!r}; its names are like {str(media.names[0])!r}"
            )
        if len(rows) > 1:
            one, other = media.names[rows[:2]]
            raise InputError(f"{name!r} could be {one} or {other}; give more of its path")
        return rows[0]

    return find


def _endings(path: str) -> list[str]:
    """With no suffix, and ever fewer of its folders."""
    parts = re.split(r"[/\\]", re.sub(r"\.[A-Za-z]\w{1,3}$", "", plain_text(path)))
    return ["/".join(parts[start:]) for start in range(len(parts))]
