"""Training an embedder as a classifier of the training identities."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from marn_jax.aggregators.contract import unit
from marn_jax.devices import join_rows, own_rows, replicate, replicated, split_rows
from marn_jax.embedders.backbone import Backbone
from marn_jax.errors import InputError
from marn_jax.evaluation import metrics
from marn_jax.evaluation.scoring import pair_scores
from marn_jax.features.media import group_rows
from marn_jax.features.protocols import Verification
from marn_jax.features.templates import unit_rows
from marn_jax.options import option_types
from marn_jax.settings import BackboneSettings
from marn_jax.training.loop import Stepped, train
from marn_jax.training.losses.contract import LossBatch, LossModule, call_loss
from marn_jax.training.losses.registry import BUILT_IN_LOSSES, LOSSES, build_loss
from marn_jax.training.optimizers import OptimizerSpec, Rates, make_optimizer
from marn_jax.training.state import TrainState, Variables, apply_in_training, step_key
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
        self._loss, self._classes = backbone_loss(settings), len(subjects)
        self._optimizer = make_optimizer(
            OptimizerSpec.of(settings.optimizer, "cosine", settings.steps),
            Rates(settings.learning_rate, settings.weight_decay, {}),
        )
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

    def start(self) -> TrainState:
        return jax.jit(self._fresh, out_shardings=self._shardings)(
            replicate(self._backbone.variables)
        )

    def weights(self, state: TrainState) -> Variables:
        return state.variables("model")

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

    def advance(self, states: list[TrainState], batches: list[Any], steps: range) -> list[Stepped]:
        [state], [batch] = states, batches
        return [self._step(state, *batch)]

    def validate(self, weights: Variables) -> dict[str, float]:
        """TAR at 1% FAR on the validation split chooses. The monitored set is only logged."""
        embed = partial(self._unit_embeddings, weights)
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

    def _fresh(self, given: Variables) -> TrainState:
        rows = self._settings.batch
        blank = jnp.zeros((rows, self._backbone.dimension)), jnp.zeros(rows, int), jnp.int32(1)
        of_loss = self._loss.init(
            step_key(self._seed, 0), self._loss_batch(*blank), method=call_loss
        )
        variables = given or self._backbone.initialise(self._seed)
        return TrainState.create(variables, dict(of_loss), self._optimizer)

    def _update(self, state: TrainState, crops: Array, labels: Array) -> Stepped:
        keys = jax.random.split(step_key(self._seed, state.step + 1))

        def loss(model: Variables, of_loss: Variables) -> Any:
            pixels = self._backbone.preprocessing.apply(crops)
            embeddings, updated = apply_in_training(self._module, model, keys[0], pixels, True)
            # Each device scores the whole batch against its own share of the classes.
            whole = jax.lax.with_sharding_constraint(embeddings, replicated())
            given = self._loss_batch(whole, labels, state.step + 1)
            (value, metrics), own = apply_in_training(
                self._loss, of_loss, keys[1], given, method=call_loss
            )
            return value, ({"model": updated, "loss": own}, metrics)

        return state.descend(loss, self._optimizer)

    def _loss_batch(self, embeddings: Array, labels: Array, step: Array) -> LossBatch:
        return LossBatch(
            vectors=embeddings,
            labels=labels,
            sources=jnp.arange(len(labels)),
            is_video=jnp.zeros(len(labels), bool),
            references=None,
            step=step,
            classes=self._classes,
            per_subject=1,
            score=lambda first, second: unit(first) @ unit(second).T,
        )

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


def backbone_loss(settings: BackboneSettings) -> LossModule:
    options = {}
    if settings.loss in BUILT_IN_LOSSES:
        given = {"margin": settings.margin, "scale": settings.scale}
        known = option_types(LOSSES[settings.loss])
        options = {
            name: value for name, value in given.items() if name in known and value is not None
        }
    loss = build_loss(settings.loss, options | settings.loss_options, "backbone")
    if loss.needs_pairs or settings.loss == "reference":
        raise InputError(
            f"an embedder trains on single pictures, which the {settings.loss} loss cannot; "
            "set backbone.loss to one that classifies, such as cosface"
        )
    return loss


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
