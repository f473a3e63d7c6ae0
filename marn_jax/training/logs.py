"""Training logs: JSON lines and TensorBoard."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tensorboardX import SummaryWriter

from marn_jax.devices import is_leader
from marn_jax.files import write_text


@contextmanager
def open_log(folder: Path, resumed_at: int) -> Iterator[Callable[[int, dict[str, float]], None]]:
    """Gives `log(step, values)`. What an interrupted run logged past its checkpoint is dropped."""
    if not is_leader():
        yield lambda step, values: None
        return
    path = folder / "metrics.jsonl"
    lines = path.read_text().splitlines(keepends=True) if resumed_at and path.exists() else []
    kept = [
        line for line in lines if line.endswith("\n") and json.loads(line)["step"] <= resumed_at
    ]
    write_text(path, "".join(kept))
    purge_step = resumed_at + 1 if resumed_at else 0
    with (
        path.open("a") as file,
        SummaryWriter(str(folder / "tensorboard"), purge_step=purge_step) as board,
    ):

        def log(step: int, values: dict[str, float]) -> None:
            print(json.dumps({"step": step} | values), file=file, flush=True)
            for name, value in values.items():
                board.add_scalar(name, value, step)

        yield log
