"""How often the intervals cover the truth, in simulation: `python -m benchmarks.coverage [TRIALS]`.

People differ in how noisy they are, in how many clips they have, and in how near they lie to an
average face. Two methods see the same clips, one with less noise. The truth of a rate at a false
rate is taken at the population's threshold, and that of any other is its mean over many samples.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from marn_jax.evaluation import scoring
from marn_jax.evaluation.impostors import FARS
from marn_jax.evaluation.outcome import FPIRS, Outcome
from marn_jax.features.media import Media
from marn_jax.features.protocols import (
    AllPairs,
    Classification,
    Identification,
    MediaGroups,
    Verification,
)
from marn_jax.features.templates import unit_rows
from marn_jax.reporting.bootstrap import EVERYONE, Group, measure_rows

SIZE = 64
METHODS = {"worse": 1.0, "better": 0.8}  # Shares of the noise that a method can remove.
Key = tuple[str, Group, str]  # A method or "difference", a group and a metric.


@dataclass(frozen=True)
class World:
    protocol: str
    people: int
    noise: float
    clips: tuple[int, int] = (2, 5)  # The fewest and most of a person.

    def outcomes(self, rng: np.random.Generator) -> dict[str, Outcome]:
        counts = rng.integers(self.clips[0], self.clips[1] + 1, self.people)
        owners = np.repeat(np.arange(self.people), counts)
        centres = rng.normal(size=(self.people, SIZE))
        centres[:, 0] += rng.gamma(2, 1.0, self.people)
        levels = self.noise * rng.lognormal(0, 0.3, self.people)[owners]
        levels *= rng.lognormal(0, 0.2, len(owners))
        names, ones = np.arange(len(owners)).astype(str), np.ones(len(owners), int)
        halves = {"half": rng.choice(["a", "b"], len(owners))}
        media = Media(names, ones, owners.astype(str), names, names, names, halves)
        shared, seed, found = rng.normal(size=(len(owners), SIZE)), rng.integers(2**31), {}
        for method, share in METHODS.items():
            noise = 0.8 * shared + 0.6 * share * rng.normal(size=shared.shape)
            vectors = unit_rows(centres[owners] + levels[:, None] * noise).astype(np.float32)
            found[method] = self._score(media, owners, vectors, np.random.default_rng(seed))
        return found

    def _score(
        self, media: Media, owners: np.ndarray, vectors: np.ndarray, rng: np.random.Generator
    ) -> Outcome:
        rows, is_first = np.arange(len(owners)), np.diff(owners, prepend=-1) > 0
        everything, probes, gallery = (
            MediaGroups(own, np.ones(len(own), int), np.ones(len(own), bool))
            for own in (rows, rows[~is_first], rows[is_first])
        )
        if self.protocol == "all_pairs":
            return scoring.verify_all(AllPairs(everything), media, vectors)
        if self.protocol == "identification":
            search = Identification(probes, gallery, np.arange(self.people) % 2)
            return scoring.identify(search, media, vectors[~is_first], vectors[is_first])
        if self.protocol == "classification":
            scores, classes = vectors[~is_first] @ vectors[is_first].T, media.subjects[is_first]
            return scoring.classify(Classification(probes), media, scores, classes.tolist())
        genuine = np.stack([rows[~is_first], rows[~is_first] - 1], axis=1)
        others = rng.integers(len(rows), size=(len(genuine), 2))
        pairs = np.concatenate([genuine, others[np.not_equal(*owners[others.T])]])
        listed = Verification(
            everything, pairs, np.equal(*owners[pairs.T]), owners[pairs[:, 0]] % 10
        )
        return scoring.verify(listed, media, vectors)


WORLDS = [
    World("identification", 500, 1.2),
    World("identification", 500, 0.8),
    World("identification", 20, 1.6),
    World("identification", 20, 1.1),
    World("identification", 20, 1.6, (10, 40)),
    World("all_pairs", 500, 1.0),
    World("all_pairs", 20, 1.0),
    World("all_pairs", 20, 1.0, (10, 40)),
    World("all_pairs", 20, 0.7, (10, 40)),
    World("all_pairs", 20, 0.55, (10, 40)),
    World("all_pairs", 10, 1.2, (10, 50)),
    World("all_pairs", 10, 0.7, (10, 50)),
    World("pairs", 500, 1.1),
    World("pairs", 20, 1.1, (10, 40)),
    World("classification", 20, 1.6),
]


def truths(samples: list[Outcome]) -> Iterator[tuple[str, float]]:
    """Thresholds come from all the samples' impostors together. Groups are random, so alike."""
    for metric in (m for m in samples[0].decisions if all(m in o.decisions for o in samples)):
        if metric in FARS:
            tops = [each.impostors for each in samples if each.impostors]
            scores = np.concatenate([np.repeat(top.scores, top.multiplicities) for top in tops])
            threshold = np.sort(scores)[-int(FARS[metric] * sum(top.total for top in tops)) - 1]
            genuine = [
                o.genuine[o.verdicts["tar@1%"][1] > 0] for o in samples if o.genuine is not None
            ]
            yield metric, np.mean(np.concatenate(genuine) > threshold)
        elif metric in FPIRS:
            both = np.hstack([o.open_set.reshape(2, -1) for o in samples if o.open_set is not None])
            hits, alarms = (side[~np.isnan(side)] for side in both)
            yield metric, np.mean(hits > np.quantile(alarms, 1 - FPIRS[metric]))
        else:
            yield metric, np.mean([o.value(metric) for o in samples])


def coverage(world: World, trials: int, resamples: int = 200) -> dict[Key, tuple[float, float]]:
    """The truth and the coverage of each interval that at least half the samples print."""
    rng = np.random.default_rng(0)
    samples = [world.outcomes(rng) for _ in range(trials)]
    truth = {name: dict(truths([sample[name] for sample in samples])) for name in METHODS}
    truth["difference"] = {m: value - truth["worse"][m] for m, value in truth["better"].items()}
    covered = defaultdict(list)
    for sample in samples:
        for found in measure_rows({name: [o] for name, o in sample.items()}, "worse", resamples):
            for name, estimate in ((found.row, found.estimate), ("difference", found.difference)):
                if estimate and found.metric in truth[name] and found.group[1] != "b":
                    is_inside = estimate.low <= truth[name][found.metric] <= estimate.high
                    covered[name, found.group, found.metric].append(is_inside)
    return {
        key: (truth[key[0]][key[2]], float(np.mean(each)))
        for key, each in covered.items()
        if len(each) >= trials / 2
    }


def main(trials: int) -> None:
    print("Coverage (%) of: each method, their difference; and the same for half the probes")
    for world in WORLDS:
        print(world)
        found = coverage(world, trials)
        for metric in dict.fromkeys(metric for _, _, metric in found):
            keys = [
                (n, g, metric) for g in (EVERYONE, ("half", "a")) for n in (*METHODS, "difference")
            ]
            cells = "".join(f"{100 * found[key][1]:7.1f}" for key in keys)
            print(f"  {metric:15}truth {100 * found[keys[0]][0]:5.1f}{cells}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
