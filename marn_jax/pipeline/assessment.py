"""The protocols that an experiment is scored on, over all its datasets."""

from dataclasses import asdict

from marn_jax.aggregators.trained import Aggregator
from marn_jax.errors import InputError, require_choice
from marn_jax.evaluation.conventions import CONVENTIONS
from marn_jax.evaluation.outcome import Outcome
from marn_jax.evaluation.robustness import robustness_curves
from marn_jax.evaluation.scoring import Scorer
from marn_jax.features.derived import IDENTIFICATIONS, derive_protocols
from marn_jax.features.protocols import Identification, Protocol, digest
from marn_jax.features.store import FeatureStore
from marn_jax.files import fingerprint
from marn_jax.reporting.results import Result
from marn_jax.settings import Experiment


class Assessment:
    def __init__(self, experiment: Experiment, stores: dict[str, FeatureStore]):
        """`stores` are by the prefix of their protocols' names; the experiment's own has none."""
        self._settings, self._stores = experiment.evaluate, stores
        official = [name for store in stores.values() for name in store.protocols]
        for name in self._settings.protocols:
            require_choice("protocol", name, [*official, *IDENTIFICATIONS, "classification"])
        self._protocols = {
            prefix: self._protocols_of(store, experiment.data.closed_set and not prefix)
            for prefix, store in stores.items()
        }
        contents = [
            digest(each) for protocols in self._protocols.values() for each in protocols.values()
        ]
        self.key = fingerprint(
            [asdict(self._settings), [s.provenance for s in stores.values()], contents]
        )

    def score(
        self, aggregator: Aggregator, training: dict[str, object], notes: list[str]
    ) -> Result:
        convention, own = CONVENTIONS[self._settings.convention], self._stores[""]
        outcomes: dict[str, Outcome] = {}
        robustness, collapsed = {}, False
        for prefix, store in self._stores.items():
            aggregator.require_embedder(store.provenance["embedder"], store.dimension)
            scorer = Scorer(aggregator, store, convention)
            outcomes |= {
                prefix + name: scorer.score(each) for name, each in self._protocols[prefix].items()
            }
            collapsed |= scorer.has_collapsed()
        first = next(iter(self._protocols[""].values()))
        if self._settings.robustness and isinstance(first, Identification):
            robustness = robustness_curves(aggregator, own, first)
        about = {
            "split": self._settings.split,
            "embedder": own.provenance["embedder"],
            "datasets": [store.provenance["dataset"] for store in self._stores.values()],
            "conventions": {"name": self._settings.convention} | convention.described(),
            "notes": notes
            + [f"{aggregator.name} has collapsed: all its templates are nearly one vector."]
            * collapsed,
        }
        return Result(self.key, about, training | {"collapsed": collapsed}, outcomes, robustness)

    def _protocols_of(self, store: FeatureStore, closed_set: bool) -> dict[str, Protocol]:
        split, wanted = self._settings.split, self._settings.protocols
        if store.protocols and split == "test":
            protocols = {
                name: each for name, each in store.protocols.items() if not wanted or name in wanted
            }
        else:
            protocols = derive_protocols(store.media, split, closed_set, wanted)
        if not protocols:
            raise InputError(
                f"too few subjects in the {split} split of "
                f"{store.provenance['dataset']['name']}; it needs "
                "two, each with templates from two sources, "
                "of the kinds that evaluate.protocols asks for"
            )
        return protocols
