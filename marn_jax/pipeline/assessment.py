"""The protocols that an experiment is scored on, over all its datasets."""

from dataclasses import asdict, dataclass

import numpy as np

from marn_jax.aggregators.trained import Aggregator
from marn_jax.errors import InputError, require_choice
from marn_jax.evaluation.conventions import CONVENTIONS
from marn_jax.evaluation.robustness import robustness_curves
from marn_jax.evaluation.scoring import Scorer
from marn_jax.features.derived import DERIVED, all_pairs, derive_protocols
from marn_jax.features.media import SPLITS
from marn_jax.features.protocols import AllPairs, Identification, Protocol, digest
from marn_jax.features.store import FeatureStore
from marn_jax.files import fingerprint
from marn_jax.reporting.results import Result
from marn_jax.settings import Experiment


@dataclass(frozen=True)
class Trial:
    """Where probes and galleries come from: one store, or two twins with the same media."""

    probes: FeatureStore
    gallery: FeatureStore
    qualities: tuple[str, ...] = ()  # Of the two sides, where `evaluate.qualities` names them.


class Assessment:
    def __init__(self, experiment: Experiment, trials: dict[str, Trial]):
        """`trials` are by the prefix of their protocols' names, the experiment's own first."""
        self._settings, self._trials = experiment.evaluate, trials
        self._stores = list(
            dict.fromkeys(s for t in trials.values() for s in (t.probes, t.gallery))
        )
        official = [name for store in self._stores for name in store.protocols]
        for name in self._settings.protocols:
            require_choice("protocol", name, [*official, *DERIVED])
        self._protocols = {
            prefix: self._protocols_of(
                trial, experiment.data.closed_set and bool(trial.qualities or not prefix)
            )
            for prefix, trial in trials.items()
        }
        contents = [
            digest(each) for protocols in self._protocols.values() for each in protocols.values()
        ]
        self.key = fingerprint(
            [asdict(self._settings), [store.provenance for store in self._stores], contents]
        )

    def score(
        self, aggregator: Aggregator, training: dict[str, object], notes: list[str]
    ) -> Result:
        convention, own = CONVENTIONS[self._settings.convention], self._stores[0]
        for store in self._stores:
            aggregator.require_embedder(store.provenance["embedder"], store.dimension)
        scorers = {store: Scorer(aggregator, store, convention) for store in self._stores}
        outcomes = {
            prefix + name: scorers[trial.probes].score(protocol, scorers[trial.gallery])
            for prefix, trial in self._trials.items()
            for name, protocol in self._protocols[prefix].items()
        }
        collapsed = any(scorer.has_collapsed() for scorer in scorers.values())
        first, robustness = next(p for each in self._protocols.values() for p in each.values()), {}
        if self._settings.robustness and isinstance(first, Identification):
            robustness = robustness_curves(aggregator, own, first)
        notes = notes + [
            f"{name} has only {count:.0f} impostor pairs, too few to measure 0.1% FAR: "
            f"any rate below 1 in {count:.0f} means no false accept."
            for name, outcome in outcomes.items()
            if (count := outcome.extras.get("impostor_pairs", np.inf)) < 1000
        ]
        about = {
            "split": self._settings.split,
            "embedder": own.provenance["embedder"],
            "datasets": [store.provenance["dataset"] for store in self._stores],
            "conventions": {"name": self._settings.convention} | convention.described(),
            "notes": notes
            + [f"{aggregator.name} has collapsed: all its templates are nearly one vector."]
            * collapsed,
        }
        return Result(self.key, about, training | {"collapsed": collapsed}, outcomes, robustness)

    def _protocols_of(self, trial: Trial, closed_set: bool) -> dict[str, Protocol]:
        store, split, wanted = trial.probes, self._settings.split, self._settings.protocols
        if store.protocols and split == "test":
            protocols = {
                name: each for name, each in store.protocols.items() if not wanted or name in wanted
            }
        else:
            protocols = derive_protocols(store.media, split, closed_set, wanted)
        if trial.qualities and protocols:
            return _between_twins(protocols, trial)
        if not protocols:
            counts = ", ".join(
                f"{len(np.unique(store.media.subjects[store.media.splits == name]))} {name}"
                for name in SPLITS
            )
            raise InputError(
                f"too few subjects in the {split} split of {store.provenance['dataset']['name']} "
                f"(it has {counts}; evaluate.split chooses); it needs two, each with templates "
                "from two sources, of the kinds that evaluate.protocols asks for"
            )
        return protocols


def _between_twins(protocols: dict[str, Protocol], trial: Trial) -> dict[str, Protocol]:
    """Stills have no twins, and must not be scored under a twin's name."""
    media = trial.probes.media

    def of_videos(protocol: Protocol) -> Protocol | None:
        if isinstance(protocol, AllPairs):
            rows = protocol.templates.media
            return all_pairs(media, rows[media.is_video[rows]])
        if isinstance(protocol, Identification):
            sides = (protocol.probes, protocol.gallery)
        else:
            sides = (protocol.templates, protocol.templates)
        poor = [side for side, q in zip(sides, trial.qualities, strict=True) if q != "sharp"]
        return protocol if all(media.is_video[side.media].all() for side in poor) else None

    kept = {name: own for name, protocol in protocols.items() if (own := of_videos(protocol))}
    if not kept:
        raise InputError(
            f"{'_to_'.join(trial.qualities)} cannot be scored with {', '.join(protocols)}, as "
            "stills have no twins; take it out of evaluate.qualities, or choose a protocol of clips"
        )
    return kept
