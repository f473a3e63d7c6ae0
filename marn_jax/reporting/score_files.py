"""A method's scores by name, as CSV files in its folder's `scores`."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from marn_jax.evaluation.comparisons import Comparisons, Side, subject_ids
from marn_jax.evaluation.outcome import Outcome
from marn_jax.files import atomic_write
from marn_jax.reporting.names import file_stem
from marn_jax.reporting.results import Result
from marn_jax.reporting.tables import csv_text, score_value

MOST_PAIRS = 100_000  # That are written unasked.
_LINES_AT_ONCE = 1 << 14
_PROBES = "probe subject mate mate_score rank best_wrong best_wrong_subject best_wrong_score"
_PAIRS = "first first_subject second second_subject same score"


def write_scores(
    folder: Path, protocol: str, outcome: Outcome, comparisons: Comparisons, every_pair: bool
) -> dict[str, int]:
    """Returns the size of each file, by its name."""
    contents = {}
    if comparisons.tables:
        contents["probes"] = _probe_lines(outcome, comparisons)
    if every_pair or _is_small(outcome):
        contents["pairs"] = _pair_lines(comparisons)
    if comparisons.first.pooled or comparisons.second.pooled:
        contents["templates"] = _template_lines(comparisons)
    return {
        (name := _file_name(protocol, kind)): _write(folder / "scores" / name, text)
        for kind, text in contents.items()
    }


def has_scores(folder: Path, result: Result, every_pair: bool) -> bool:
    """Whether the files that are asked for are there, at the size that they were written."""
    sizes = result.files or {}
    wanted = set(sizes)
    for protocol, outcome in result.outcomes.items():
        wanted.add(_file_name(protocol, "pairs"))
        if not (every_pair or _is_small(outcome)):
            wanted.remove(_file_name(protocol, "pairs"))
    paths = (folder / "scores" / name for name in wanted)
    return all(path.is_file() and path.stat().st_size == sizes.get(path.name) for path in paths)


def discard_scores(folder: Path) -> None:
    for kind in ("probes", "pairs", "templates"):
        for path in folder.glob(f"scores/*.{kind}.csv"):
            path.unlink(missing_ok=True)


def unwritten_note(results: Iterable[Result]) -> str:
    """How to ask for the pairs that were too many to write; empty if there were none."""
    protocols = dict.fromkeys(
        protocol
        for result in results
        for protocol in result.outcomes
        if result.files is not None and _file_name(protocol, "pairs") not in result.files
    )
    if not protocols:
        return ""
    return (
        f"Not written, as there are over {MOST_PAIRS:,}: every pair's score in "
        f"{', '.join(protocols)}. For those, run again with --config.evaluate.save_scores=true; "
        "nothing is trained again."
    )


def _is_small(outcome: Outcome) -> bool:
    counts = outcome.counts
    pairs = counts["genuine"] + counts["impostor"]
    return (pairs or counts["probes"] * counts["gallery"]) <= MOST_PAIRS  # A closed set has none.


def _file_name(protocol: str, kind: str) -> str:
    return f"{file_stem(protocol)}.{kind}.csv"


def _write(path: Path, pieces: Iterable[str]) -> int:
    with atomic_write(path) as file:
        file.writelines(piece.encode() for piece in pieces)
        return file.tell()


def _probe_lines(outcome: Outcome, comparisons: Comparisons) -> Iterator[str]:
    assert comparisons.tables and outcome.ranks is not None
    probes, gallery = comparisons.first, comparisons.second
    sought, enrolled = subject_ids(probes, gallery)
    yield csv_text([_PROBES.split()])
    for rows, scores, _ in comparisons.tables():
        mates, lines = sought[rows, None] == enrolled, []
        for probe, own, is_mate in zip(rows, scores, mates, strict=True):
            mate: Sequence[str | float | None] = [None] * 3
            wrong: Sequence[str | float | None] = [None] * 3
            if is_mate.any():
                best, rank = np.flatnonzero(is_mate)[own[is_mate].argmax()], outcome.ranks[probe]
                place = int(rank) if np.isfinite(rank) else np.inf
                mate = [gallery.names[best], score_value(own[best]), place]
            if (others := np.where(is_mate, -np.inf, own)).max() > -np.inf:
                best = others.argmax()
                wrong = [gallery.names[best], gallery.subjects[best], score_value(own[best])]
            lines.append([probes.names[probe], probes.subjects[probe], *mate, *wrong])
        yield csv_text(lines)


def _pair_lines(comparisons: Comparisons) -> Iterator[str]:
    # Escaping each name once, not once for each pair, makes this many times faster.
    first, second = _escaped(comparisons.first), _escaped(comparisons.second)
    for number, pairs in enumerate(comparisons.pairs()):
        if number == 0:
            yield csv_text([_PAIRS.split() + ([] if pairs.folds is None else ["fold"])])
        for start in range(0, len(pairs.scores), _LINES_AT_ONCE):
            block = slice(start, start + _LINES_AT_ONCE)
            columns = (pairs.first, pairs.second, pairs.same, pairs.scores)
            lines = [
                f"{first[a]},{second[b]},{same:d},{score:.9g}"
                for a, b, same, score in zip(*(c[block].tolist() for c in columns), strict=True)
            ]
            if pairs.folds is not None:
                lines = list(map("{},{}".format, lines, pairs.folds[block].tolist(), strict=True))
            yield "\n".join(lines) + "\n"


def _template_lines(comparisons: Comparisons) -> Iterator[str]:
    yield csv_text([["side", "template", "medium"]])
    sides = {"first": comparisons.first, "second": comparisons.second}
    if comparisons.first is comparisons.second:
        sides = {"both": comparisons.first}
    for name, side in sides.items():
        for template, media in side.pooled.items():
            yield csv_text((name, template, medium) for medium in media)


def _escaped(side: Side) -> list[str]:
    return csv_text(zip(side.names.tolist(), side.subjects.tolist(), strict=True)).splitlines()
