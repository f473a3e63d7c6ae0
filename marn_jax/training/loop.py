"""The one training loop, for every aggregator and embedder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from marn_jax.devices import is_leader, replicate
from marn_jax.errors import InputError
from marn_jax.settings import LoopSettings
from marn_jax.training.preemption import Preempted, watch_for_preemption

_LOG_EVERY = 10


class Task(Protocol):
    """What is trained. Its `learner` is all that a step changes: weights and optimiser state."""

    name: str

    def start(self) -> dict[str, Any]:
        """A fresh learner, on its devices. `learner["variables"]` is what is validated and kept."""

    def batches(self, first: int) -> Iterator[Any]:
        """The batches of step `first` and on. Each depends on the seed and its step alone."""

    def step(
        self, learner: dict[str, Any], batch: Any, step: int
    ) -> tuple[dict[str, Any], dict[str, jax.Array]]:
        """The next learner, and values to log."""

    def validate(self, learner: dict[str, Any]) -> dict[str, float]:
        """Values to log, of which "validation" chooses the checkpoint."""


class Best(NamedTuple):
    variables: dict[str, Any]
    step: int
    score: float


def train(task: Task, settings: LoopSettings, folder: Path) -> Best:
    """Trains, or carries on from the checkpoint in `folder`. Returns the best on validation."""
    # Orbax takes two seconds to import, which a run with nothing to train should not pay.
    from marn_jax.training.checkpoints import open_checkpoints
    from marn_jax.training.logs import open_log

    learner = task.start()
    fresh = {"learner": learner, "best": _best(learner, 0, -1)}
    with (
        watch_for_preemption() as preempted,
        open_checkpoints(folder / "checkpoints") as checkpoints,
    ):
        done, state = checkpoints.restore(fresh)
        learner, best = state["learner"], state["best"]

        def validate(step: int) -> dict[str, float]:
            nonlocal best
            values = task.validate(learner)
            if np.float32(values["validation"]) >= np.asarray(best["score"]):
                best = _best(learner, step, values["validation"])
            return values

        bar = tqdm(
            desc=f"train {task.name}",
            total=settings.steps,
            initial=done,
            disable=None if is_leader() else True,
        )
        with open_log(folder, done) as log, bar:
            if done == 0:
                log(0, validate(0))
            for step, batch in zip(
                range(done + 1, settings.steps + 1), task.batches(done + 1), strict=False
            ):
                learner, logged = task.step(learner, batch, step)
                logs, validates, saves = (
                    step % every == 0 or step == settings.steps
                    for every in (_LOG_EVERY, settings.validate_every, settings.checkpoint_every)
                )
                stops = preempted(step)
                if logs or validates or saves or stops:
                    _require_finite((logged, learner), step)
                if logs or validates:
                    values = {name: float(value) for name, value in logged.items()}
                    log(step, values | (validate(step) if validates else {}))
                    bar.set_postfix(loss=values["loss"], best=float(best["score"]), refresh=False)
                if saves or stops:
                    checkpoints.save(step, {"learner": learner, "best": best})
                if stops:
                    raise Preempted(f"stopped and saved at step {step}")
                bar.update()
    return Best(best["variables"], int(best["step"]), float(best["score"]))


def cosine_share(step: int, steps: int) -> float:
    """The share of the learning rate at a step, from 1: a short warm-up, then half a cosine."""
    return min(step / (0.05 * steps), 1) * (1 + np.cos(np.pi * (step - 1) / steps)) / 2


def _best(learner: dict[str, Any], step: int, score: float) -> dict[str, Any]:
    return replicate({"step": np.int32(step), "score": np.float32(score)}) | {
        "variables": learner["variables"]
    }


@jax.jit
def _is_finite(tree: Any) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def _require_finite(tree: Any, step: int) -> None:
    if not _is_finite(tree):
        raise InputError(
            f"the loss or the weights stopped being finite by step {step}; the last good "
            "checkpoint is kept. Lower the learning rate, in a new workdir"
        )
