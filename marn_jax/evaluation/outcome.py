"""A protocol's result, probe by probe, from which any metric, interval or breakdown follows."""

import zipfile
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from marn_jax.errors import DamagedError
from marn_jax.evaluation.impostors import FARS, Impostors
from marn_jax.evaluation.metrics import allowed_errors, threshold_at
from marn_jax.files import atomic_write

FPIRS = {"tpir@1%": 0.01, "tpir@10%": 0.1}
RANKS = {"rank1": 1, "rank5": 5, "rank10": 10}
_STORED_AS = {"verdicts": "shares"}  # Its name in release 0.1.0.


@dataclass(frozen=True, eq=False)
class WorstPairs:
    """The highest impostor pairs, falling, and then the lowest genuine pairs, rising."""

    scores: np.ndarray  # [k]
    same: np.ndarray  # [k]
    names: np.ndarray  # [2, k]
    subjects: np.ndarray  # [2, k]
    media: np.ndarray  # [2, k]: a row of the media table that shows each template.
    faces: np.ndarray  # A JPEG of two rows of k crops; empty where there are no pictures.


@dataclass(frozen=True, eq=False)
class Outcome:
    """One row for each of n probes or pairs."""

    subjects: np.ndarray  # [n]
    # metric -> [2, n]: whether the row was right, and how much it counts (0: not at all).
    verdicts: dict[str, np.ndarray]
    # [2, parts, n]: a mated probe's score if it hit, and an unmated probe's best; else NaN.
    open_set: np.ndarray | None = None
    spare_alarms: int = 0  # See `Convention`.
    columns: dict[str, np.ndarray] = field(default_factory=dict)  # name -> [n]
    curves: dict[str, np.ndarray] = field(default_factory=dict)  # name -> [2, points]
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # Scalars with no interval.
    counts: dict[str, int] = field(default_factory=dict)  # What the protocol holds.
    # What TAR's intervals need, and format 1 lacks: everyone on either side, in order, each row's
    # own score, and the impostors'.
    people: np.ndarray | None = None
    genuine: np.ndarray | None = None
    impostors: Impostors | None = None
    partners: np.ndarray | None = None  # [n]: of listed pairs, the second person, into `people`.
    ranks: np.ndarray | None = None  # [n]: of each probe's mate.
    roc_thresholds: np.ndarray | None = None  # [points]
    # The rest is for reports only, and takes a second look at the scores: see `with_details`.
    eer: float | None = None
    eer_impostors: Impostors | None = None  # Down to past the EER's threshold.
    # [3, bins + 1]: the edges, and the fractions of genuine and impostor scores from each on.
    histogram: np.ndarray | None = None
    worst: WorstPairs | None = None

    @property
    def is_genuine(self) -> np.ndarray:
        """Marks the rows that are genuine pairs, or probes with a mate."""
        return self.verdicts["tar@1%"][1] > 0

    def metrics(self) -> dict[str, float]:
        """The metrics that the data can support."""
        values = {name: self.value(name) for name in self.decisions if self.supports(name)}
        if self.eer is not None and self.supports("eer"):
            values["eer"] = self.eer
        values |= {name: float(value) for name, value in self.extras.items()}
        return {name: value for name, value in values.items() if np.isfinite(value)}

    def value(self, metric: str, within: np.ndarray | float = 1.0) -> float:
        """Over the rows `within`; NaN if none counts. Every group verdicts one threshold."""
        parts = [(right, counts * within) for right, counts in self.decisions[metric]]
        rates = [right @ counts / counts.sum() for right, counts in parts if counts.any()]
        return float(np.mean(rates)) if rates else np.nan

    def supports(self, metric: str) -> bool:
        """A false rate needs enough trials to allow one error, and a rank a longer gallery."""
        if metric == "eer":  # With fewer, an EER of zero could hide one of several percent.
            return self.supports("tar@1%")
        if metric in RANKS:
            return self.counts["gallery"] > RANKS[metric]
        return self.allowed_errors(metric) > 0

    def allowed_errors(self, metric: str) -> float:
        """How many false accepts or alarms the threshold rests on; infinite if there is none."""
        if metric in FARS:
            return int(allowed_errors(FARS[metric], self.counts["impostor"]))
        if metric in FPIRS:
            assert self.open_set is not None
            unmated = np.sum(~np.isnan(self.open_set[1]), axis=1)
            return int(allowed_errors(FPIRS[metric], unmated).min())
        return np.inf

    @cached_property
    def decisions(self) -> dict[str, list[np.ndarray]]:
        """`verdicts`, and TPIR's likewise. A metric is the mean over its parts of the gallery."""
        decisions = {name: [verdict] for name, verdict in self.verdicts.items()}
        if self.open_set is None:
            return decisions
        for name, fpir in FPIRS.items():
            decisions[name] = []
            for hits, alarms in zip(*self.open_set, strict=True):
                threshold = threshold_at(alarms[~np.isnan(alarms)], fpir, spare=self.spare_alarms)
                decisions[name].append(np.array([hits > threshold, ~np.isnan(hits)], float))
        return decisions


def save_outcomes(path: Path, outcomes: dict[str, Outcome]) -> None:
    # Names may hold any character, so arrays are keyed by position.
    arrays: dict[str, np.ndarray] = {"protocols": np.array(list(outcomes))}
    for index, outcome in enumerate(outcomes.values()):
        for attribute in Outcome.__dataclass_fields__:
            name, value = _STORED_AS.get(attribute, attribute), getattr(outcome, attribute)
            value = vars(value) if isinstance(value, Impostors | WorstPairs) else value
            if isinstance(value, dict):
                arrays[f"{index}/{name}"] = np.array(list(value), str)
                arrays |= {f"{index}/{name}/{i}": array for i, array in enumerate(value.values())}
            elif value is not None:
                arrays[f"{index}/{name}"] = value
    with atomic_write(path) as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def load_outcomes(path: Path) -> dict[str, Outcome]:
    try:
        with np.load(path) as archive:
            arrays = dict(archive)
        names = arrays["protocols"].tolist()
        return {name: _outcome(arrays, index) for index, name in enumerate(names)}
    except (FileNotFoundError, EOFError, ValueError, KeyError, zipfile.error, zlib.error) as error:
        raise DamagedError(f"{path} is missing or damaged; run `marn evaluate` again") from error


def _outcome(arrays: dict[str, np.ndarray], index: int) -> Outcome:
    def named(name: str) -> dict[str, np.ndarray]:
        keys = arrays.get(f"{index}/{name}", ())
        return {str(key): arrays[f"{index}/{name}/{i}"] for i, key in enumerate(keys)}

    subjects, curves, impostors = arrays[f"{index}/subjects"], named("curves"), named("impostors")
    counts = {name: int(count) for name, count in named("counts").items()}
    return Outcome(
        subjects,
        named(_STORED_AS["verdicts"]),
        arrays.get(f"{index}/open_set"),
        int(arrays[f"{index}/spare_alarms"]),
        named("columns"),
        curves,
        named("extras"),
        counts or _least_counts(curves),
        arrays.get(f"{index}/people"),
        arrays.get(f"{index}/genuine"),
        Impostors(**impostors) if impostors else None,
        arrays.get(f"{index}/partners"),
        arrays.get(f"{index}/ranks"),
        arrays.get(f"{index}/roc_thresholds"),
        float(arrays[f"{index}/eer"]) if f"{index}/eer" in arrays else None,
        Impostors(**deeper) if (deeper := named("eer_impostors")) else None,
        arrays.get(f"{index}/histogram"),
        WorstPairs(**worst) if (worst := named("worst")) else None,
    )


def _least_counts(curves: dict[str, np.ndarray]) -> dict[str, int]:
    """Format 1 has no counts, but its curves end where the gallery and the impostors do."""
    lowest_far = curves["roc"][0].min(initial=1) if "roc" in curves else 1
    gallery = curves["cmc"].shape[1] if "cmc" in curves else 0
    return {"gallery": gallery, "impostor": round(1 / lowest_far)}
