"""A protocol's result, probe by probe, from which any metric, interval or breakdown follows."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from marn_jax.evaluation.metrics import allowed_errors
from marn_jax.files import atomic_write

FPIRS = {"tpir@1%": 0.01, "tpir@10%": 0.1}


@dataclass(frozen=True, eq=False)
class Outcome:
    """One row for each of n probes or pairs."""

    subjects: np.ndarray  # [n]
    # metric -> [2, n]: whether the row was right, and how much it counts (0: not at all).
    shares: dict[str, np.ndarray]
    # [2, parts, n]: a mated probe's score if it hit, and an unmated probe's best; else NaN.
    open_set: np.ndarray | None = None
    spare_alarms: int = 0  # See `Convention`.
    columns: dict[str, np.ndarray] = field(default_factory=dict)  # name -> [n]
    curves: dict[str, np.ndarray] = field(default_factory=dict)  # name -> [2, points]
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # Scalars with no interval.

    def metrics(self) -> dict[str, float]:
        measured = self.measure(np.ones((1, len(self.subjects))))
        values = {name: value[0] for name, value in measured.items()} | self.extras
        return {name: float(value) for name, value in values.items() if np.isfinite(value)}

    def measure(
        self, weights: np.ndarray, within: np.ndarray | float = 1.0
    ) -> dict[str, np.ndarray]:
        """Each metric under R weightings of the rows, `[R, n]`; NaN where no row counts.

        `within` restricts the rows that are scored. Thresholds still come from all of them, as a
        deployed system has one threshold for everybody.
        """
        scored = weights * within
        with np.errstate(invalid="ignore"):
            measured = {
                name: scored @ (right * counts) / (scored @ counts)
                for name, (right, counts) in self.shares.items()
            }
            if self.open_set is not None:
                for name, fpir in FPIRS.items():
                    parts = zip(*self.open_set, strict=True)
                    rates = np.array(
                        [
                            _tpir(hits, alarms, weights, scored, fpir, self.spare_alarms)
                            for hits, alarms in parts
                        ]
                    )
                    measured[name] = np.nansum(rates, axis=0) / np.isfinite(rates).sum(axis=0)
        return measured


def _tpir(
    hits: np.ndarray,
    alarms: np.ndarray,
    weights: np.ndarray,
    scored: np.ndarray,
    fpir: float,
    spare: int,
) -> np.ndarray:
    """`metrics.tpir_at_fpir` where each probe occurs as often as its weight says."""
    mated, unmated = np.flatnonzero(~np.isnan(hits)), np.flatnonzero(~np.isnan(alarms))
    unmated = unmated[np.argsort(-alarms[unmated])]
    raised = np.cumsum(weights[:, unmated], axis=1)
    tolerated = np.sum(raised <= allowed_errors(fpir, raised[:, -1:], spare), axis=1)
    thresholds = np.append(alarms[unmated], np.float64(np.inf))[tolerated]
    accepted = hits[mated] > thresholds[:, None]
    return np.sum(scored[:, mated] * accepted, axis=1) / scored[:, mated].sum(axis=1)


def save_outcomes(path: Path, outcomes: dict[str, Outcome]) -> None:
    # Names may hold any character, so arrays are keyed by position.
    arrays: dict[str, np.ndarray] = {"protocols": np.array(list(outcomes))}
    for index, outcome in enumerate(outcomes.values()):
        for name, value in vars(outcome).items():
            if isinstance(value, dict):
                arrays[f"{index}/{name}"] = np.array(list(value), str)
                arrays |= {f"{index}/{name}/{i}": array for i, array in enumerate(value.values())}
            elif value is not None:
                arrays[f"{index}/{name}"] = value
    with atomic_write(path) as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def load_outcomes(path: Path) -> dict[str, Outcome]:
    with np.load(path) as arrays:

        def read(index: int) -> Outcome:
            named = {
                name: {
                    key: arrays[f"{index}/{name}/{i}"]
                    for i, key in enumerate(arrays[f"{index}/{name}"].tolist())
                }
                for name in ("shares", "columns", "curves", "extras")
            }
            return Outcome(
                arrays[f"{index}/subjects"],
                open_set=arrays.get(f"{index}/open_set"),
                spare_alarms=int(arrays[f"{index}/spare_alarms"]),
                **named,
            )

        return {name: read(index) for index, name in enumerate(arrays["protocols"].tolist())}
