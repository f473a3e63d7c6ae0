"""Training state on disk. The only module that knows Orbax."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from orbax.checkpoint import v1 as orbax

from marn_jax.devices import is_leader, wait_for_hosts
from marn_jax.errors import InputError
from marn_jax.files import bucket_path, write_text
from marn_jax.training.format_1 import upgraded


class Checkpoints:
    def __init__(self, checkpointer: orbax.training.Checkpointer):
        self._checkpointer = checkpointer

    def restore(self, fresh: Any) -> tuple[int, Any]:
        """The latest step and its state, placed like `fresh`; else step 0 and `fresh` itself."""
        latest = self._checkpointer.latest
        if latest is None:
            return 0, fresh
        with _failing_clearly("read", self._checkpointer.directory):
            recorded: Any = self._checkpointer.metadata(latest.step)
            if "learner" in recorded.metadata:
                arrays = jax.tree.map(lambda a: np.empty(a.shape, a.dtype), recorded.metadata)
                old = self._checkpointer.load(latest.step, arrays)
                return latest.step, upgraded(old, latest.step, fresh)
            state = self._checkpointer.load(latest.step, fresh)
            if recorded.custom_metadata["checksum"] != int(_checksum(state)):  # Orbax keeps none.
                raise ValueError("its arrays are not those that were saved")
        return latest.step, state

    def save(self, step: int, state: Any) -> None:
        with _failing_clearly("write", self._checkpointer.directory):
            self._checkpointer.save(
                step, state, force=True, custom_metadata={"checksum": int(_checksum(state))}
            )


@contextmanager
def open_checkpoints(folder: Path) -> Iterator[Checkpoints]:
    """Keeps the latest checkpoint only."""
    checkpointer = orbax.training.Checkpointer(
        _location(folder),
        preservation_policy=orbax.training.preservation_policies.LatestN(1),
        cleanup_tmp_directories=True,
    )
    try:
        yield Checkpoints(checkpointer)
    finally:
        with _failing_clearly("write", checkpointer.directory):  # A failed save is raised again.
            checkpointer.close()


@jax.jit
def _checksum(state: Any) -> jax.Array:
    """Exact in whole numbers, so it does not depend on how the arrays are split over devices."""
    total = jnp.uint32(0)
    for leaf in jax.tree.leaves(state):
        words = leaf.view(f"uint{8 * leaf.dtype.itemsize}").astype(jnp.uint32)
        total = 31 * total + jnp.sum((words ^ words >> 15) * jnp.uint32(0x9E3779B1) >> 1)
    return total


@contextmanager
def _failing_clearly(verb: str, folder: Any) -> Iterator[None]:
    """TensorStore reports a full disk or a damaged file as a ValueError a page long."""
    try:
        yield
    except Exception as error:  # Orbax also raises whatever its parsers do.
        advice = "free some space and run again" if verb == "write" else "delete it to start afresh"
        raise InputError(f"cannot {verb} {folder} ({str(error)[:60]}...); {advice}") from error


def _location(folder: Path) -> str:
    """`folder`, or the place in the bucket that a file beside it names for good."""
    pointer = folder.with_suffix(".txt")
    remote = bucket_path("checkpoints", uuid.uuid4().hex)
    if remote and is_leader() and not (pointer.exists() or folder.exists()):
        write_text(pointer, remote)
    wait_for_hosts()
    return pointer.read_text() if pointer.exists() else str(folder.resolve())
