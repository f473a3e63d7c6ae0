"""Means over seeds, with paired bootstrap intervals over people."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from marn_jax.evaluation.impostors import FARS
from marn_jax.evaluation.outcome import Outcome
from marn_jax.evaluation.resampling import people_of, resample, resample_eer
from marn_jax.reporting.intervals import Estimate, Evidence, difference_interval, rate_interval

MOST_GROUPS = 50  # A column with more distinct values is an identifier, not a grouping.
_WEIGHTS_AT_ONCE = 1 << 23
_RESAMPLES_AT_ONCE = 250

Group = tuple[str, str]  # A column and one of its values.
EVERYONE: Group = ("", "")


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


@dataclass(frozen=True)
class _Sample:
    value: float
    resampled: np.ndarray  # [2, R], as in `Resampled`; NaN where format 1 kept too little.
    evidence: Evidence


def measure_rows(
    rows: dict[str, list[Outcome]], reference: str, resamples: int
) -> list[Measurement]:
    """Measures each row's outcomes of one protocol, one outcome a seed.

    A resample gives each person an exponential weight (Rubin 1981), and is shared by every row
    and seed. The trained models stay as they are.
    """
    everyone = np.unique(np.concatenate([people_of(o) for each in rows.values() for o in each]))
    samples = defaultdict(list)
    for row, outcomes in rows.items():
        for outcome in outcomes:
            for group, metric, sample in _samples(outcome, everyone, resamples):
                samples[row, group, metric].append(sample)

    means = {
        key: _Sample(
            float(np.mean([seed.value for seed in seeds])),
            np.mean([seed.resampled for seed in seeds], axis=0),
            seeds[0].evidence,
        )
        # A mean that lacks some of its row's seeds would pass for that of them all.
        for key, seeds in samples.items()
        if len(seeds) == len(rows[key[0]])
    }
    measurements = []
    for (row, group, metric), own in means.items():
        other = means.get((reference, group, metric)) if row != reference else None
        values = [seed.value for seed in samples[row, group, metric]]
        spread = float(np.std(values, ddof=1)) if len(values) > 1 else None
        difference = _difference(own, other) if other else None
        measurements.append(
            Measurement(row, group, metric, _rate(own), difference, len(values), spread)
        )
    return measurements


def _samples(
    outcome: Outcome, everyone: np.ndarray, resamples: int
) -> Iterator[tuple[Group, str, _Sample]]:
    groups, places = dict(_groups(outcome)), np.searchsorted(everyone, people_of(outcome))
    values = {
        metric: {
            group: value
            for group, within in groups.items()
            if np.isfinite(value := outcome.value(metric, within))
        }
        for metric in filter(outcome.supports, outcome.decisions)
    }
    eer = outcome.eer if outcome.eer is not None and outcome.supports("eer") else None
    blocks, eers, rng = defaultdict(list), [], np.random.default_rng(0)
    step = min(
        max(_WEIGHTS_AT_ONCE // max(len(everyone), len(outcome.subjects)), 1), _RESAMPLES_AT_ONCE
    )
    for start in range(0, resamples, step):
        weights = rng.standard_exponential((min(step, resamples - start), len(everyone)))[:, places]
        for metric, own in values.items():
            found = resample(outcome, metric, weights, [groups[group] for group in own])
            for group, block in zip(own, found, strict=True):
                blocks[group, metric].append(block)
        if eer is not None:
            eers.append(resample_eer(outcome, weights))
    owners = np.searchsorted(people_of(outcome), outcome.subjects)
    for (group, metric), each in blocks.items():
        counts = np.sum(outcome.decisions[metric], axis=0)[1] * groups[group]
        worth = (_effective_size(np.bincount(owners, counts)), _effective_size(counts))
        resampled = np.hstack(each)
        if metric in FARS and outcome.impostors is None:
            resampled *= np.nan
        evidence = Evidence(*worth, outcome.allowed_errors(metric))
        yield group, metric, _Sample(values[metric][group], resampled, evidence)
    if eer is not None:  # Of everyone only: a group's would need a threshold of its own.
        # It is about the mean of two rates, each with its own trials.
        trials = 4 / (1 / outcome.counts["genuine"] + 1 / outcome.counts["impostor"])
        people = _effective_size(np.bincount(owners, outcome.is_genuine))
        resampled = np.tile(np.concatenate(eers), (2, 1))
        yield EVERYONE, "eer", _Sample(eer, resampled, Evidence(people, trials, np.inf))


def _groups(outcome: Outcome) -> Iterator[tuple[Group, np.ndarray | float]]:
    yield EVERYONE, 1.0
    for column, values in outcome.columns.items():
        distinct = np.unique(values).tolist()
        if 1 < len(distinct) <= MOST_GROUPS:
            yield from (((column, value), values == value) for value in distinct)


def _effective_size(weights: np.ndarray) -> float:
    """Kish's."""
    return float(weights.sum() ** 2 / (weights @ weights))


def _rate(own: _Sample) -> Estimate:
    if np.isnan(own.resampled).any():
        return Estimate(own.value, None, None)
    return rate_interval(own.value, own.resampled[0], own.resampled[1], own.evidence)


def _difference(own: _Sample, other: _Sample) -> Estimate:
    value, resampled = own.value - other.value, own.resampled - other.resampled
    if np.isnan(resampled).any():
        return Estimate(value, None, None)
    least = min(own.evidence, other.evidence, key=lambda evidence: evidence.people)
    mean = _Sample((own.value + other.value) / 2, (own.resampled + other.resampled) / 2, least)
    return difference_interval(value, resampled[0], _rate(mean), least)
