"""Means over seeds, with paired bootstrap intervals over subjects."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from marn_jax.evaluation.outcome import Outcome

MOST_GROUPS = 50  # A column with more distinct values is an identifier, not a grouping.
_WEIGHTS_AT_ONCE = 1 << 22

Group = tuple[str, str]  # A column and one of its values.
EVERYONE: Group = ("", "")


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float  # The ends of a 95% interval.
    high: float


@dataclass(frozen=True)
class Measurement:
    """One metric of one row, on one group of probes."""

    row: str
    group: Group
    metric: str
    estimate: Estimate
    difference: Estimate | None  # This row minus the reference row, on the same resamples.
    seeds: int
    seed_spread: float | None  # The standard deviation over seeds.


def measure_rows(
    rows: dict[str, list[Outcome]], reference: str, resamples: int
) -> list[Measurement]:
    """Measures each row's outcomes of one protocol, one outcome a seed.

    A resample draws subjects with replacement, with all their probes, and is shared by every row
    and seed. The gallery and the trained models stay as they are.
    """
    subjects = np.unique(
        np.concatenate([o.subjects for outcomes in rows.values() for o in outcomes])
    )
    draws = np.random.default_rng(0).multinomial(
        len(subjects), np.full(len(subjects), 1 / len(subjects)), resamples
    )
    counts = np.vstack([np.ones(len(subjects)), draws])  # The first is the sample itself.

    samples = defaultdict(list)
    for row, outcomes in rows.items():
        for outcome in outcomes:
            places = np.searchsorted(subjects, outcome.subjects)
            blocks = np.array_split(
                counts, min(-(-len(counts) * len(places) // _WEIGHTS_AT_ONCE), len(counts))
            )
            for group, within in _groups(outcome):
                measured = [outcome.measure(block[:, places], within) for block in blocks]
                for metric in measured[0]:
                    values = np.concatenate([block[metric] for block in measured])
                    if np.isfinite(values[0]):
                        samples[row, group, metric].append(values)

    means = {key: np.mean(seeds, axis=0) for key, seeds in samples.items()}
    measurements = []
    for (row, group, metric), seeds in samples.items():
        own, other = means[row, group, metric], means.get((reference, group, metric))
        difference = None if other is None or row == reference else _estimate(own - other)
        spread = float(np.std([values[0] for values in seeds], ddof=1)) if len(seeds) > 1 else None
        measurements.append(
            Measurement(row, group, metric, _estimate(own), difference, len(seeds), spread)
        )
    return measurements


def _groups(outcome: Outcome) -> Iterator[tuple[Group, np.ndarray | float]]:
    yield EVERYONE, 1.0
    for column, values in outcome.columns.items():
        distinct = np.unique(values).tolist()
        if 1 < len(distinct) <= MOST_GROUPS:
            yield from (((column, value), values == value) for value in distinct)


def _estimate(values: np.ndarray) -> Estimate:
    # A resample may hold nobody from a small group.
    low, high = np.nanpercentile(values[1:], [2.5, 97.5])
    return Estimate(float(values[0]), float(low), float(high))
