"""Training state on disk. The only module that knows Orbax."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from orbax.checkpoint import v1 as orbax

from marn_jax.errors import InputError


class Checkpoints:
    def __init__(self, checkpointer: orbax.training.Checkpointer):
        self._checkpointer = checkpointer

    def restore(self, fresh: Any) -> tuple[int, Any]:
        """The latest step and its state, placed like `fresh`; else step 0 and `fresh` itself."""
        latest = self._checkpointer.latest
        if latest is None:
            return 0, fresh
        with _failing_clearly("read", self._checkpointer.directory):
            return latest.step, self._checkpointer.load(latest.step, fresh)

    def save(self, step: int, state: Any) -> None:
        with _failing_clearly("write", self._checkpointer.directory):
            self._checkpointer.save(step, state, force=True)


@contextmanager
def open_checkpoints(folder: Path) -> Iterator[Checkpoints]:
    """Keeps the latest checkpoint only."""
    with orbax.training.Checkpointer(
        folder.resolve(),
        preservation_policy=orbax.training.preservation_policies.LatestN(1),
        cleanup_tmp_directories=True,
    ) as checkpointer:
        yield Checkpoints(checkpointer)


@contextmanager
def _failing_clearly(verb: str, folder: Any) -> Iterator[None]:
    """TensorStore reports a full disk or a damaged file as a ValueError a page long."""
    try:
        yield
    except ValueError as error:
        advice = "free some space and run again" if verb == "write" else "delete it to start afresh"
        raise InputError(f"cannot {verb} {folder} ({str(error)[:60]}...); {advice}") from error
