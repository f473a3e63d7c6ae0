"""95% intervals from a bootstrap's variance. docs/methods.md gives the method and its coverage."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

_ONE_PERSON = 1.01
# In people, and chosen in `benchmarks.coverage`.
_PRIOR_FAILURES, _LEAST_ERROR = 0.1, 0.02


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None  # The ends of a 95% interval.
    high: float | None


@dataclass(frozen=True)
class Evidence:
    """What a rate rests on."""

    people: float  # As many people of equal weight as would be worth those that it has.
    trials: float  # Likewise, of probes or pairs.
    errors: float  # The false accepts or alarms that its threshold allows.


def rate_interval(value: float, whole: np.ndarray, frozen: np.ndarray, on: Evidence) -> Estimate:
    """Wilson's interval, for as many independent trials as would give the resamples' variance.

    `whole` has the threshold set anew in each resample, and `frozen` has not.
    """
    if on.people < _ONE_PERSON:
        return Estimate(value, 0.0, 1.0)
    variance, binomial = _variance(whole, on), value * (1 - value)
    # Satterthwaite: the threshold's share of the variance rests on its few errors.
    from_threshold = np.clip(1 - frozen.var() / max(whole.var(), 1e-30), 0, 1)
    doubt = (1 - from_threshold) ** 2 / _freedom(on) + from_threshold**2 / (on.errors + 1)
    quantile = stdtrit(1 / max(doubt, 1 / _freedom(on)), 0.975)
    shown = quantile**2 * on.people * max(variance, binomial / on.trials)
    # Failures gather in a few people, whom a sample may lack. So the fewer it has, the more a
    # person's trials count as one; where nothing failed, that is all that there is to go by.
    presumed = ndtri(0.975) ** 2 * _PRIOR_FAILURES / on.people
    pull = (shown + presumed) / (on.people * binomial + _PRIOR_FAILURES)  # z^2 / n
    centre = (value + pull / 2) / (1 + pull)
    half = np.sqrt(pull * binomial + pull**2 / 4) / (1 + pull)
    return Estimate(value, max(min(centre - half, value), 0.0), min(max(centre + half, value), 1.0))


def difference_interval(
    value: float, resampled: np.ndarray, mean: Estimate, on: Evidence
) -> Estimate:
    """Student's interval, about two rates whose `mean` is given.

    Two rows that never differ still might, on half a person.
    """
    if on.people < _ONE_PERSON:
        return Estimate(value, -1.0, 1.0)
    variance = _variance(resampled, on)
    error = np.sqrt(variance) if variance > 1e-20 else 0.5 / on.people
    half = stdtrit(_freedom(on), 0.975) * max(error, 0.5 / on.trials, _LEAST_ERROR / on.people)
    # Methods differ where people fail. A sample that lacks those people shows a small difference
    # with a small variance, so the far end grows as p(1 - p) can within the mean's interval.
    middle = np.clip(0.5, mean.low, mean.high)
    far = value * middle * (1 - middle) / max(mean.value * (1 - mean.value), 1e-30)
    return Estimate(value, max(min(value - half, far), -1.0), min(max(value + half, far), 1.0))


def _freedom(on: Evidence) -> float:
    return max(on.people - 1, 1)


def _variance(resampled: np.ndarray, on: Evidence) -> float:
    """Exponential weights shrink the variance of a mean of n by (n - 1) / (n + 1)."""
    return resampled.var() * (_freedom(on) + 2) / _freedom(on)
