"""What an evaluated method leaves on disk, and `results.json`, which gathers them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from marn_jax.errors import InputError
from marn_jax.evaluation.outcome import Outcome, load_outcomes, save_outcomes
from marn_jax.files import read_json, write_json

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Result:
    """One method with one seed."""

    key: str  # A fingerprint of the evaluation's settings and data.
    about: dict[str, Any]  # Split, embedder, datasets and conventions.
    training: dict[str, Any]  # Seed, parameters, the chosen step and its validation score.
    outcomes: dict[str, Outcome]  # By protocol.
    robustness: dict[str, np.ndarray]

    def save(self, folder: Path) -> None:
        (folder / "evaluation.json").unlink(missing_ok=True)  # It vouches for the outcomes.
        save_outcomes(folder / "outcomes.npz", self.outcomes)
        curves = {name: curve.tolist() for name, curve in self.robustness.items()}
        record = {"key": self.key, "about": self.about, "training": self.training}
        write_json(folder / "evaluation.json", {"format": FORMAT, **record, "robustness": curves})

    @classmethod
    def load(cls, folder: Path) -> "Result":
        if not (folder / "evaluation.json").is_file():
            raise InputError(
                f"{folder} has no results yet; run `marn evaluate` or `marn run` first"
            )
        record = read_json(folder / "evaluation.json", FORMAT)
        curves = {name: np.array(curve) for name, curve in record["robustness"].items()}
        outcomes = load_outcomes(folder / "outcomes.npz")
        return cls(record["key"], record["about"], record["training"], outcomes, curves)

    @staticmethod
    def is_current(folder: Path, key: str) -> bool:
        path = folder / "evaluation.json"
        return path.is_file() and read_json(path, FORMAT)["key"] == key


def write_results(workdir: Path, rows: dict[str, list[Result]]) -> None:
    """Each row's metrics as means over its seeds, and each seed's own."""
    shared = next(iter(rows.values()))[0].about
    methods = {}
    for label, results in rows.items():
        runs = [
            result.training
            | {key: value for key, value in result.about.items() if value != shared[key]}
            | {"protocols": {name: outcome.metrics() for name, outcome in result.outcomes.items()}}
            for result in results
        ]
        every: dict[str, dict[str, list[float]]] = {}
        for run in runs:
            for protocol, metrics in run["protocols"].items():
                for name, value in metrics.items():
                    every.setdefault(protocol, {}).setdefault(name, []).append(value)
        means = {
            protocol: {name: float(np.mean(values)) for name, values in metrics.items()}
            for protocol, metrics in every.items()
        }
        methods[label] = {"protocols": means, "runs": runs}
    whole = shared | {"notes": all_notes(rows), "methods": methods}
    write_json(workdir / "results.json", {"format": FORMAT} | whole)


def all_notes(rows: dict[str, list[Result]]) -> list[str]:
    notes = (note for results in rows.values() for r in results for note in r.about["notes"])
    return list(dict.fromkeys(notes))
