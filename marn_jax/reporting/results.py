"""What an evaluated method leaves on disk, and `results.json`, which gathers them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from marn_jax.errors import DamagedError, InputError
from marn_jax.evaluation.outcome import Outcome, load_outcomes, save_outcomes
from marn_jax.files import read_json, write_json

FORMAT = 1  # Of results.json, which has only gained keys.
_EVALUATION_FORMAT = 2
_PARTS = ("about", "training", "robustness")


class Keys(NamedTuple):
    """All that decides a result. Format 1 has only the first."""

    inputs: str  # The data, the embedder and the protocols.
    weights: str | None = None
    settings: str | None = None  # Those that can be checked without the data, and the user's code.


@dataclass(frozen=True, eq=False)
class Result:
    """One method with one seed."""

    keys: Keys
    about: dict[str, Any]  # Split, embedder, datasets, conventions and counts.
    training: dict[str, Any]  # Seed, parameters, the chosen step and its validation score.
    outcomes: dict[str, Outcome]  # By protocol.
    robustness: dict[str, np.ndarray]
    # Older results lack these two.
    tests: dict[str, str] | None = None  # By protocol: a hash of the media that it compares.
    files: dict[str, int] | None = None  # The size of each file in `scores`.
    folder: Path | None = None  # Where it was loaded from.

    def test_key(self, protocol: str) -> str:
        """Equal only for results on the same people and probes."""
        return self.tests[protocol] if self.tests else self.keys.inputs

    @staticmethod
    def discard(folder: Path) -> None:
        (folder / "evaluation.json").unlink(missing_ok=True)  # It vouches for the other files.

    def save(self, folder: Path) -> None:
        self.discard(folder)
        save_outcomes(folder / "outcomes.npz", self.outcomes)
        curves = {name: curve.tolist() for name, curve in self.robustness.items()}
        record: dict[str, Any] = {"keys": self.keys, "about": self.about, "training": self.training}
        record |= {"tests": self.tests, "files": self.files}
        write_json(
            folder / "evaluation.json",
            {"format": _EVALUATION_FORMAT, **record, "robustness": curves},
        )

    @classmethod
    def load(cls, folder: Path) -> Result:
        if not (folder / "evaluation.json").is_file():
            raise InputError(
                f"{folder} has no results yet; run `marn evaluate` or `marn run` first"
            )
        record = read_json(folder / "evaluation.json", _EVALUATION_FORMAT, *_PARTS)
        curves = {name: np.array(curve) for name, curve in record["robustness"].items()}
        outcomes = load_outcomes(folder / "outcomes.npz")
        keys = Keys(*record.get("keys") or [record.get("key")])
        tests, files = record.get("tests"), record.get("files")
        return cls(
            keys, record["about"], record["training"], outcomes, curves, tests, files, folder
        )

    @classmethod
    def current(cls, folder: Path, keys: Keys) -> Result | None:
        """What is stored, if it is whole and is what scoring would now give."""
        try:
            result = cls.load(folder) if (folder / "evaluation.json").is_file() else None
        except DamagedError:
            return None
        return result if result and result.keys == keys and result.tests else None


Rows = dict[str, list[Result]]  # A table's rows by label, each with a result for each seed.


def rows_with(protocol: str, rows: Rows) -> Rows:
    kept = {row: [r for r in results if protocol in r.outcomes] for row, results in rows.items()}
    return {row: results for row, results in kept.items() if results}


def write_results(workdir: Path, rows: Rows, **more: Any) -> None:
    """Each row's metrics as means over its seeds, and each seed's own."""
    shared = next(iter(rows.values()))[0].about
    methods = {}
    for label, results in rows.items():
        runs = [
            result.training
            | {key: value for key, value in result.about.items() if value != shared.get(key)}
            | {"protocols": {name: outcome.metrics() for name, outcome in result.outcomes.items()}}
            for result in results
        ]
        means = {
            protocol: _means(
                [run["protocols"][protocol] for run in runs if protocol in run["protocols"]]
            )
            for protocol in dict.fromkeys(name for run in runs for name in run["protocols"])
        }
        methods[label] = {"protocols": means, "runs": runs}
    whole = shared | {"notes": all_notes(rows), "methods": methods} | more
    write_json(workdir / "results.json", {"format": FORMAT} | whole)


def _means(seeds: list[dict[str, float]]) -> dict[str, float]:
    shared = [name for name in seeds[0] if all(name in seed for seed in seeds)]
    return {name: float(np.mean([seed[name] for seed in seeds])) for name in shared}


def discard_report(folder: Path, spare: str = "") -> None:
    """An earlier report may be of other people."""
    # A PDF with no PNG of its name is not ours: it may be the user's paper.
    pictures = [path for path in folder.glob("*.png") if path.stem != spare]
    texts = ("report.md", "tables.tex", "results.csv", "errors.csv", "tables/*.tex", "curves/*.csv")
    paths = [path for pattern in texts for path in folder.glob(pattern)]
    for path in (*paths, *(picture.with_suffix(".pdf") for picture in pictures), *pictures):
        path.unlink(missing_ok=True)


def all_notes(rows: Rows) -> list[str]:
    notes = (note for results in rows.values() for r in results for note in r.about["notes"])
    return list(dict.fromkeys(notes))
