"""One mesh with one `data` axis: batches are split along it, and everything else is replicated."""

import ctypes
import itertools
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax._src import distributed
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from marn_jax.files import exclusive

_BARRIERS = itertools.count()
_A_WEEK_IN_MILLISECONDS = 7 * 24 * 3600 * 1000


def usable_cores() -> int:
    """The cores that this process may use, which a scheduler may have limited."""
    return os.process_cpu_count() or 1


def keep_freed_memory() -> None:
    """Has glibc reuse large blocks instead of returning them to the system.

    On a CPU, XLA takes its working memory anew for every call, and faulting those pages in
    is a third of a training step. This affects the whole process, so only commands call it.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


@cache
def data_mesh() -> Mesh:
    # By host, as `own_rows` assumes.
    devices = sorted(jax.devices(), key=lambda device: device.process_index)
    # Under the default, explicit axes, a batch-by-batch similarity matrix is a type error.
    return Mesh(np.array(devices), ("data",), axis_types=(AxisType.Auto,))


def replicated() -> NamedSharding:
    return NamedSharding(data_mesh(), PartitionSpec())


def split_rows(axis: int = 0) -> NamedSharding:
    return NamedSharding(data_mesh(), PartitionSpec(*[None] * axis, "data"))


def replicate(tree: Any) -> Any:
    """Puts on every device what every host holds alike."""

    def put(array: Any) -> jax.Array:
        if isinstance(array, jax.Array) and array.sharding == replicated():
            return array
        return jax.make_array_from_process_local_data(replicated(), np.asarray(array))

    return jax.tree.map(put, tree)


def place(array: np.ndarray, sharding: jax.sharding.Sharding) -> jax.Array:
    """What every host holds whole, split as `sharding` says."""
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def own_rows(count: int) -> slice:
    """This host's rows of a batch, which is first padded until it divides among the devices."""
    share = -(-count // jax.device_count()) * jax.local_device_count()
    return slice(jax.process_index() * share, (jax.process_index() + 1) * share)


def join_rows(tree: Any, axis: int = 0) -> Any:
    """Every host's own rows, as arrays that are split over all the devices."""
    return jax.tree.map(partial(jax.make_array_from_process_local_data, split_rows(axis)), tree)


def host_share() -> tuple[int, int]:
    return jax.process_index(), jax.process_count()


def is_leader() -> bool:
    """Whether this is the one host that writes logs, results and reports."""
    return jax.process_index() == 0


def wait_for_hosts() -> None:
    """Returns once every host has come this far, even if one has hours of work to do first."""
    if jax.process_count() > 1:
        # A collective would time out; the coordination service still notices a host that died.
        client = distributed.global_state.client
        assert client is not None
        client.wait_at_barrier(f"marn-{next(_BARRIERS)}", _A_WEEK_IN_MILLISECONDS)


@contextmanager
def shared_folder(folder: Path) -> Iterator[None]:
    """The leader holds a folder against other jobs, and all hosts enter and leave together."""
    with exclusive(folder) if is_leader() else nullcontext():
        wait_for_hosts()
        yield
        wait_for_hosts()
