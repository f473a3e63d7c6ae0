"""An aggregator with its weights: running it on templates of any length."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from marn_jax.aggregators.chunks import pool_in_chunks
from marn_jax.aggregators.classifier import class_logits, count_votes
from marn_jax.aggregators.contract import AggregatorModule, Pooled, apply_module
from marn_jax.devices import (
    join_rows,
    on_accelerator,
    own_rows,
    replicate,
    replicated,
    usable_cores,
)
from marn_jax.errors import InputError, require_choice
from marn_jax.features.media import KINDS
from marn_jax.features.npz import OWN_EMBEDDER, check_frames
from marn_jax.features.profile import Profile, has_its_axes, has_its_scale, sample_frames
from marn_jax.features.store import FeatureStore
from marn_jax.features.templates import (
    Template,
    TemplateBatch,
    batch_type,
    pad_templates,
    unit_rows,
)
from marn_jax.seen import Seen

MOST_PARAMETERS = 2**30
FRAMES_PER_CHUNK = 16384  # Longer templates are pooled in chunks of this size.


@dataclass(frozen=True, eq=False)
class Aggregator:
    name: str
    module: AggregatorModule
    variables: dict[str, Any]  # Linen's collections, and "classifier" where there is one.
    dimension: int
    about: dict[str, Any] = field(default_factory=dict)  # Its embedder, data, step and classes.
    options: dict[str, Any] = field(default_factory=dict)  # Its `model` fields.
    seen: Seen | None = None  # Unknown for the weights of release 0.1.0.
    profile: Profile = field(default_factory=dict)  # Of the features that it was trained on.

    def aggregate(self, templates: Sequence[np.ndarray], kind: str = "video") -> np.ndarray:
        """A unit row for each `[n, D]` array of raw embeddings, or for each of `[N, T, D]`.

        Rows of zeros are padding. A template with no other rows gives a zero row.
        """
        checked = [
            self._template(frames, kind, f"template {i}") for i, frames in enumerate(templates)
        ]
        return self.vectors(checked)

    def attention(self, frames: np.ndarray, kind: str = "video") -> np.ndarray:
        """The weight of each of `[n, D]` frames, `[n]`, summing to 1."""
        return self.pool(frames, kind)[1]

    def pool(self, frames: np.ndarray, kind: str = "video") -> tuple[np.ndarray, np.ndarray]:
        """One template's unit vector and attention, from a single pass."""
        template = self._template(frames, kind, "frames")
        [(_, pooled)] = self._pool([template])
        if pooled.attention is None:
            raise InputError(f"{self.name} does not weigh frames; choose a method with attention")
        vectors, attention = jax.device_get(pooled[:2])
        weights = np.zeros(len(frames), attention.dtype)
        weights[np.any(frames, axis=1)] = attention[0, : len(template)]
        return unit_rows(vectors)[0], weights

    def vectors(self, templates: Sequence[Template]) -> np.ndarray:
        return unit_rows(self._vectors(templates))

    def score(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return first @ second.mT

    def require_embedder(self, embedder: dict[str, Any], dimension: int) -> None:
        """Refuses another network's features, on which trained weights give silent nonsense."""
        own = self.about["embedder"]
        unknown = OWN_EMBEDDER in (own, embedder)
        differs = any(own.get(key) != embedder.get(key) for key in ("sha256", "preprocessing"))
        differs |= "external" in own and own["external"] != embedder.get("external")
        if dimension != self.dimension or (self.variables and differs and not unknown):
            raise InputError(
                f"this {self.name} is for {self.dimension} values from the embedder "
                f"{own['name']!r}, and "
                f"these are {dimension} from another, {embedder['name']!r}; "
                "train an aggregator on them"
            )

    def require_suitable(self, store: FeatureStore) -> None:
        """Of a user's own embeddings nothing says what made them, so their looks must."""
        self.require_embedder(store.provenance["embedder"], store.dimension)
        if not self.profile or OWN_EMBEDDER not in (
            store.provenance["embedder"],
            self.about["embedder"],
        ):
            return
        frames = sample_frames(store, np.arange(len(store.media)))
        name, embedder = store.provenance["dataset"]["name"], self.about["embedder"]
        lengths, (low, usual, high) = np.linalg.norm(frames, axis=1), self.profile["lengths"]
        if not has_its_scale(self.profile, frames):
            given, rescaled = self.aggregate([frames[:8], frames[:8] * usual / np.median(lengths)])
            if given @ rescaled < 0.9999:  # It heeds lengths.
                raise InputError(
                    f"this {self.name} was trained on embeddings of length {low:.3g} to "
                    f"{high:.3g}, and those in {name} have {lengths.min():.3g} to "
                    f"{lengths.max():.3g}; save them as the network gives them, not normalised, "
                    "or train an aggregator on them"
                )
        if embedder != OWN_EMBEDDER and not has_its_axes(self.profile, frames):
            raise InputError(
                f"this {self.name} is for embeddings from {embedder['name']!r}, and those in "
                f"{name} look like another network's; drop pretrained to train on them"
            )

    def class_scores(self, templates: Sequence[Template]) -> np.ndarray:
        """`[templates, classes]`, for the subjects in `about["classes"]`."""
        classifier = jax.device_get(self.variables["classifier"])
        if not self.module.votes:
            return class_logits(classifier, self._vectors(templates))
        frames = (np.concatenate(template.parts, dtype=np.float32) for template in templates)
        return np.stack([count_votes(class_logits(classifier, each)) for each in frames])

    @property
    def votes(self) -> bool:
        return self.module.votes

    @property
    def has_attention(self) -> bool:
        return _trace(self.module, self.dimension)[0].attention is not None

    @property
    def parameter_count(self) -> int:
        """Of all that was learned or fitted, a classifier included."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.variables))

    def _template(self, frames: np.ndarray, kind: str, name: str) -> Template:
        require_choice("kind", kind, KINDS)
        frames = check_frames(np.asarray(frames), name, self.dimension)
        real = frames.any(axis=1)
        return Template([frames if real.all() else frames[real]], kind == "video")

    def _vectors(self, templates: Sequence[Template]) -> np.ndarray:
        # With no templates, one empty template still tells how wide the vectors are.
        results = [
            (rows, pooled.vectors) for rows, pooled in self._pool(templates or [Template([])])
        ]
        order = np.argsort(np.concatenate([rows for rows, _ in results]))
        vectors = np.concatenate([np.asarray(block)[: len(rows)] for rows, block in results])
        return vectors[order[: len(templates)]]

    def _pool(self, templates: Sequence[Template]) -> Iterator[tuple[list[int], Pooled]]:
        """Pools templates of like length together. Few shapes occur, so few are compiled."""
        groups = defaultdict(list)
        for row, template in sorted(enumerate(templates), key=lambda each: -len(each[1])):
            groups[template.is_video, _padded_length(len(template))].append(row)
        frames_per_batch = 65536 if on_accelerator() else 4096
        blocks = []
        for (is_video, length), rows in groups.items():
            if length > FRAMES_PER_CHUNK and self.module.takes_chunks:
                local = jax.device_put(jax.device_get(self.variables))
                for row in rows:
                    chunking = (templates[row], FRAMES_PER_CHUNK, self.dimension)
                    yield [row], pool_in_chunks(self.module, local, *chunking)
                continue
            most = max(frames_per_batch // max(length, 16), 1) * jax.device_count()
            size = min(most, 1 if len(rows) == 1 else 16 if len(rows) <= 16 else most)
            blocks += [
                (rows[i : i + size], size, length, is_video) for i in range(0, len(rows), size)
            ]
        variables, dtype = replicate(self.variables), batch_type(templates)

        def run(block: tuple[list[int], int, int, bool]) -> tuple[list[int], Pooled]:
            rows, size, length, is_video = block
            own = own_rows(size)
            shape = (own.stop - own.start, length, self.dimension)
            batch = pad_templates([templates[row] for row in rows[own]], shape, is_video, 0, dtype)
            return rows, jax.block_until_ready(_apply(self.module, variables, join_rows(batch)))

        # Batches side by side use a CPU's cores, or overlap a transfer with an accelerator's work.
        # Several devices must all start their programs in one order.
        threads = 1 if jax.device_count() > 1 else 2 if on_accelerator() else usable_cores()
        with ThreadPoolExecutor(threads) as pool:
            yield from pool.map(run, blocks)


def has_parameters(module: AggregatorModule, dimension: int) -> bool:
    """Also checks, without computing anything, that the module suits features of this size."""
    variables = _trace(module, dimension)[1]
    if (count := sum(leaf.size for leaf in jax.tree.leaves(variables))) > MOST_PARAMETERS:
        raise InputError(
            f"this model would have {count:,} parameters, and the limit is {MOST_PARAMETERS:,}; "
            "lower the sizes in the model section"
        )
    return "params" in variables


@cache
def _trace(module: AggregatorModule, dimension: int) -> tuple[Pooled, dict[str, Any]]:
    example = pad_templates([Template([])], (1, 1, dimension))
    return jax.eval_shape(lambda batch: module.init_with_output(jax.random.key(0), batch), example)


@partial(jax.jit, static_argnums=0)
def _apply(module: AggregatorModule, variables: Any, batch: TemplateBatch) -> Pooled:
    pooled = apply_module(module, variables, batch)
    # Whatever a method makes of an empty template, it must match nobody.
    pooled = pooled._replace(vectors=jnp.where(batch.mask[:, :1], pooled.vectors, 0))
    return jax.lax.with_sharding_constraint(pooled, replicated())


def _padded_length(length: int) -> int:
    """1, 8, 64, and powers of two from there."""
    return next((n for n in (1, 8, 64) if length <= n), 1 << (length - 1).bit_length())
