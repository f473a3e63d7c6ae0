"""Training state on disk. The only module that knows Orbax."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from orbax.checkpoint import v1 as orbax


class Checkpoints:
    def __init__(self, checkpointer: orbax.training.Checkpointer):
        self._checkpointer = checkpointer

    def restore(self, fresh: Any) -> tuple[int, Any]:
        """The latest step and its state, placed like `fresh`; else step 0 and `fresh` itself."""
        latest = self._checkpointer.latest
        if latest is None:
            return 0, fresh
        return latest.step, self._checkpointer.load(latest.step, fresh)

    def save(self, step: int, state: Any) -> None:
        self._checkpointer.save_async(step, state, force=True)


@contextmanager
def open_checkpoints(folder: Path) -> Iterator[Checkpoints]:
    """Keeps the latest checkpoint only, and finishes writing it before leaving."""
    with orbax.training.Checkpointer(
        folder.resolve(),
        preservation_policy=orbax.training.preservation_policies.LatestN(1),
        cleanup_tmp_directories=True,
    ) as checkpointer:
        yield Checkpoints(checkpointer)
