"""Training an embedder as a classifier of the training identities."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from marn_jax.devices import join_rows, own_rows, replicate, replicated, split_rows
from marn_jax.embedders.backbone import Backbone
from marn_jax.errors import InputError
from marn_jax.evaluation import metrics
from marn_jax.evaluation.scoring import pair_scores
from marn_jax.features.media import group_rows
from marn_jax.features.protocols import Verification
from marn_jax.features.templates import unit_rows
from marn_jax.settings import BackboneSettings
from marn_jax.training.loop import Learner, Stepped, cosine_share, train
from marn_jax.training.margins import USUAL_MARGINS, MarginLoss
from marn_jax.training.step import direction_of
from marn_jax.training.stills import Stills, training_batches

_VALIDATION_SUBJECTS, _FRAMES_PER_SUBJECT = 250, 8


class EmbedderTraining:
    """Constructing it checks everything. A `backbone` that has weights is fine-tuned."""

    longest_stride = 1  # One step fills any device.

    def __init__(
        self,
        backbone: Backbone,
        stills: Stills,
        settings: BackboneSettings,
        precision: str,
        seed: int = 0,
        monitor: tuple[Stills, Verification] | None = None,
    ):
        if settings.batch % jax.device_count():
            raise InputError(
                f"backbone.batch must be a multiple of the {jax.device_count()} devices"
            )
        self.name, self._backbone, self._stills = backbone.network, backbone, stills
        self._settings, self._seed, self._monitor = settings, seed, monitor
        self._module = backbone.module(precision)
        self._frames, owners = stills.frames_of("train")
        subjects, self._labels = np.unique(stills.media.subject_ids[owners], return_inverse=True)
        if len(subjects) < 2:
            raise InputError(
                "too few subjects to train an embedder on; its data needs a training split"
            )
        margin = USUAL_MARGINS[settings.loss] if settings.margin is None else settings.margin
        self._loss = MarginLoss(settings.loss, len(subjects), margin, settings.scale)
        self._validation = _validation_pairs(stills)
        self._shardings = jax.tree.map_with_path(
            _sharding, jax.eval_shape(self._fresh, backbone.variables)
        )
        self._step = jax.jit(self._update, out_shardings=(self._shardings, replicated()))
        self._forward = jax.jit(self._infer, out_shardings=replicated())

    def run(self, folder: Path) -> Backbone:
        [best] = train([self], self._settings, [folder])
        about = {"loss": self._settings.loss, "step": best.step, "validation": best.score}
        return replace(self._backbone, variables=jax.device_get(best.variables), about=about)

    def start(self) -> dict[str, Any]:
        return jax.jit(self._fresh, out_shardings=self._shardings)(
            replicate(self._backbone.variables)
        )

    def batches(self, strides: Iterable[range]) -> Iterator[Any]:
        batches = None
        for [step] in strides:
            batches = batches or training_batches(
                self._stills.read,
                self._frames,
                self._labels,
                self._settings.batch,
                self._seed,
                step,
            )
            yield join_rows(next(batches))

    def advance(self, learners: list[Learner], batches: list[Any], steps: range) -> list[Stepped]:
        [learner], [batch], [step] = learners, batches, steps
        rate = self._settings.learning_rate * cosine_share(step, self._settings.steps)
        return [self._step(learner, *batch, np.float32(rate), np.float32(step))]

    def validate(self, learner: Learner) -> dict[str, float]:
        """TAR at 1% FAR on the validation split chooses. The monitored set is only logged."""
        embed = partial(self._unit_embeddings, learner["variables"])
        frames, pairs, same = self._validation
        scores = pair_scores(embed(self._stills.read, frames), pairs)
        values = {"validation": float(metrics.tar_at_far(scores[same], scores[~same], 0.01))}
        if self._monitor:
            stills, protocol = self._monitor
            used, places = np.unique(
                protocol.templates.first_media[protocol.pairs], return_inverse=True
            )
            vectors = np.zeros((len(used), self._backbone.dimension), np.float32)
            found = stills.media.lengths[used] > 0
            vectors[found] = embed(stills.read, stills.media.offsets[used[found]])
            accuracy = metrics.ten_fold_accuracy(
                pair_scores(vectors, places), protocol.same, protocol.folds
            )
            values["monitored_accuracy"] = float(accuracy.mean())
        return values

    def _fresh(self, given: dict[str, Any]) -> dict[str, Any]:
        variables = given or self._backbone.initialise(self._seed)
        head, state = self._loss.start(jax.random.key(self._seed + 1), self._backbone.dimension)
        optimizer = direction_of(self._settings.optimizer).init(
            {"network": variables["params"], "head": head}
        )
        return {"variables": variables, "head": head, "head_state": state, "optimizer": optimizer}

    def _update(
        self, learner: Learner, crops: Array, labels: Array, rate: Array, step: Array
    ) -> Stepped:
        def objective(trained: dict[str, Any]) -> tuple[Array, Any]:
            variables = learner["variables"] | {"params": trained["network"]}
            pixels = self._backbone.preprocessing.apply(crops)
            embeddings, statistics = self._module.apply(
                variables, pixels, True, mutable=["batch_stats"]
            )
            # Each device scores the whole batch against its own share of the classes.
            whole = jax.lax.with_sharding_constraint(embeddings, replicated())
            loss, (state, logged) = self._loss(
                trained["head"], learner["head_state"], whole, labels, step
            )
            return loss, (statistics, state, logged)

        trained = {"network": learner["variables"]["params"], "head": learner["head"]}
        gradients, (statistics, state, logged) = jax.grad(objective, has_aux=True)(trained)
        decay = self._settings.weight_decay
        gradients = jax.tree.map(
            lambda g, w: g + decay * w if w.ndim > 1 else g, gradients, trained
        )
        directions, optimizer = direction_of(self._settings.optimizer).update(
            gradients, learner["optimizer"]
        )
        trained = jax.tree.map(lambda w, direction: w - rate * direction, trained, directions)
        variables = {"params": trained["network"], **statistics}
        return {
            "variables": variables,
            "head": trained["head"],
            "head_state": state,
            "optimizer": optimizer,
        }, logged

    def _infer(self, variables: dict[str, Any], crops: Array) -> Any:
        return self._module.apply(variables, self._backbone.preprocessing.apply(crops))

    def _unit_embeddings(
        self, variables: dict[str, Any], read: Callable[[int], np.ndarray], frames: np.ndarray
    ) -> np.ndarray:
        batch, blocks = self._settings.batch, []
        for block in np.resize(frames, (-(-len(frames) // batch), batch)):
            crops = np.stack([read(frame) for frame in block[own_rows(batch)]])
            blocks.append(np.asarray(self._forward(variables, join_rows(crops))))
        return unit_rows(np.concatenate(blocks)[: len(frames)])


def _sharding(path: tuple[Any, ...], leaf: jax.ShapeDtypeStruct) -> jax.sharding.NamedSharding:
    """The classifier, its optimiser state and the centres are split by class."""
    by_class = getattr(path[-1], "key", None) in ("classes", "centres")
    return split_rows() if by_class and leaf.shape[0] % jax.device_count() == 0 else replicated()


def _validation_pairs(stills: Stills) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some validation frames, their pairs, and which of those show one person."""
    frames, owners = stills.frames_of("validation")
    media, rng = stills.media, np.random.default_rng(0)
    groups = group_rows(media.subject_ids[owners])[:_VALIDATION_SUBJECTS]
    picked = np.concatenate(
        [np.zeros(0, int), *(rng.permutation(g)[:_FRAMES_PER_SUBJECT] for g in groups)]
    )
    pairs = np.stack(np.triu_indices(len(picked), 1), axis=1)
    first, second = owners[picked][pairs.T]
    # Frames of one video are no test; the stills of one set are.
    apart = (media.source_ids[first] != media.source_ids[second]) | (
        (first == second) & ~media.is_video[first]
    )
    same = (media.subject_ids[first] == media.subject_ids[second])[apart]
    if same.all() or not same.any():
        raise InputError(
            "too few subjects to validate an embedder on; bring two, with pictures from two sources"
        )
    return frames[picked], pairs[apart], same
