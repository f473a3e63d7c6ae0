"""Turns SIGTERM and Ctrl-C into a stop at the end of a step, at which all hosts agree."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
import numpy as np
from jax.experimental import multihost_utils

# Hosts compare notes this often, since doing so makes each wait for its devices.
_STEPS_BETWEEN_POLLS = 10


class Preempted(KeyboardInterrupt):
    """Training has saved its state and stopped. Like Ctrl-C, it passes `except Exception`."""


@contextmanager
def watch_for_preemption() -> Iterator[Callable[[int], bool]]:
    """Gives `preempted(step)`. A second Ctrl-C does not wait for the step to end."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)

    def preempted(step: int) -> bool:
        if jax.process_count() == 1:
            return bool(received)
        polls = step % _STEPS_BETWEEN_POLLS == 0
        return polls and bool(multihost_utils.process_allgather(np.array(bool(received))).any())

    watched = (
        (signal.SIGTERM, signal.SIGINT)
        if threading.current_thread() is threading.main_thread()
        else ()
    )
    before = {number: signal.signal(number, note) for number in watched}
    try:
        yield preempted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
    if received and jax.process_count() == 1:  # It came after the last step.
        raise Preempted("stopped with training saved")
