"""The one training loop, for every aggregator and embedder."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from marn_jax.devices import is_leader, replicate
from marn_jax.errors import InputError
from marn_jax.settings import LoopSettings
from marn_jax.training.preemption import Preempted, watch_for_preemption
from marn_jax.training.state import Metrics, TrainState, Variables

LOG_EVERY = 10

Stepped = tuple[TrainState, Metrics]  # With the last step's values to log.


class Task(Protocol):
    """What is trained. A stride is a range of steps that the devices take in one dispatch."""

    name: str
    longest_stride: int

    def start(self) -> TrainState:
        """A fresh state, on its devices."""

    def weights(self, state: TrainState) -> Variables:
        """What is validated and kept."""

    def batches(self, strides: Iterable[range]) -> Iterator[Any]:
        """The data of each stride. A step's depends on the seed and the step alone."""

    def advance(self, states: list[TrainState], batches: list[Any], steps: range) -> list[Stepped]:
        """Takes a stride with the state of each seed, on that seed's data."""

    def validate(self, weights: Variables) -> dict[str, float]:
        """Values to log, of which "validation" chooses the checkpoint."""


class Best(NamedTuple):
    variables: dict[str, Any]
    step: int
    score: float


def train(tasks: Sequence[Task], settings: LoopSettings, folders: Sequence[Path]) -> list[Best]:
    """Trains tasks that differ only in their seed, each in its folder and from its checkpoint."""
    from tqdm import tqdm

    lead = tasks[0]
    with watch_for_preemption() as preempted, ExitStack() as stack:
        runs = [_Progress(*each, settings, stack) for each in zip(tasks, folders, strict=True)]
        starts = [run.step for run in runs]

        def strides(done: int) -> Iterator[range]:
            return _strides(done, settings, lead.longest_stride, starts)

        streams = {run: run.task.batches(strides(run.step)) for run in runs}
        ready = {run: next(streams[run], None) for run in runs}
        bar = tqdm(
            desc=f"train {lead.name}",
            total=settings.steps,
            initial=min(starts),
            disable=None if is_leader() else True,
        )
        stack.enter_context(bar)
        for steps in strides(min(starts)):
            due = [run for run in runs if run.step < steps.start]
            stepped = lead.advance([run.state for run in due], [ready[r] for r in due], steps)
            ready |= {run: next(streams[run], None) for run in due}  # While the devices work.
            stops = preempted(steps[-1])
            for run, result in zip(due, stepped, strict=True):
                run.reach(steps[-1], result, stops)
            if stops:
                raise Preempted(f"stopped and saved at step {steps[-1]}")
            bar.set_postfix(due[0].latest, refresh=False)
            bar.update(len(steps))
        for run in runs:
            run.finish()
    return [
        Best(run.best["variables"], int(run.best["step"]), float(run.best["score"])) for run in runs
    ]


def _strides(done: int, settings: LoopSettings, longest: int, starts: list[int]) -> Iterator[range]:
    """Strides end wherever something is logged or saved, or another seed joins in."""
    periods = (LOG_EVERY, settings.validate_every, settings.checkpoint_every)
    while done < settings.steps:
        ends = [settings.steps, done + longest, *starts, *(done + p - done % p for p in periods)]
        first, done = done + 1, min(end for end in ends if end > done)
        yield range(first, done + 1)


class _Progress:
    """One task's progress, with its log and its checkpoints."""

    def __init__(self, task: Task, folder: Path, settings: LoopSettings, stack: ExitStack):
        # Orbax takes two seconds to import, which a run with nothing to train should not pay.
        from marn_jax.training.checkpoints import open_checkpoints
        from marn_jax.training.logs import open_log

        self.task, self._settings, self.state = task, settings, task.start()
        self._checkpoints = stack.enter_context(open_checkpoints(folder / "checkpoints"))
        fresh = {"state": self.state, "best": self._as_best(0, -1)}
        self.step, restored = self._checkpoints.restore(fresh)
        self.state, self.best = restored["state"], restored["best"]
        self._log = stack.enter_context(open_log(folder, self.step, settings.validate_every))
        self._metrics: Metrics = {}
        self.latest: dict[str, float] = {}
        if self.step == 0:
            self._write_line(validates=True)

    def reach(self, step: int, result: Stepped, stops: bool) -> None:
        self.step, (self.state, self._metrics), settings = step, result, self._settings
        logs, validates = step % LOG_EVERY == 0, step % settings.validate_every == 0
        saves = step % settings.checkpoint_every == 0 or step == settings.steps
        if (logs or validates or saves or stops) and not _is_finite(result):
            raise InputError(
                f"the loss or the weights stopped being finite by step {step}, and were not saved. "
                "Lower the learning rate, and add --restart. In a score or loss of your own, look "
                "for a root, norm or logarithm of 0, as when a template meets itself"
            )
        if logs or validates:
            self._write_line(validates)
        if saves or stops:
            self._checkpoints.save(step, {"state": self.state, "best": self.best})

    def finish(self) -> None:
        """The last step is a candidate too. A longer run would not try it, so it is not saved."""
        if self.step % self._settings.validate_every:
            self._write_line(validates=True)

    def _write_line(self, validates: bool) -> None:
        values = {name: float(value) for name, value in jax.device_get(self._metrics).items()}
        values |= self._validate() if validates else {}
        self._log(self.step, values)
        self.latest |= values

    def _validate(self) -> dict[str, float]:
        values = self.task.validate(self.task.weights(self.state))
        # A tie keeps the earlier step: few people tie often, and further training is then blind.
        if np.float32(values["validation"]) > np.asarray(self.best["score"]):
            self.best = self._as_best(self.step, values["validation"])
        return values

    def _as_best(self, step: int, score: float) -> dict[str, Any]:
        marks = replicate({"step": np.int32(step), "score": np.float32(score)})
        return marks | {"variables": self.task.weights(self.state)}


@jax.jit
def _is_finite(tree: Any) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()
