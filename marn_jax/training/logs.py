"""Training logs: JSON lines and TensorBoard."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tensorboardX import SummaryWriter

from marn_jax.devices import is_leader
from marn_jax.files import write_text

_WHOLE_LINE = re.compile(r'^\{"step": (\d+)[ -~]*\}\n', re.MULTILINE)


@contextmanager
def open_log(
    folder: Path, resumed_at: int, validate_every: int
) -> Iterator[Callable[[int, dict[str, float]], None]]:
    """Gives `log(step, values)`. What is not part of the checkpoint's history is dropped.

    That is all that an interrupted run logged past it, and a shorter run's closing validation.
    """
    if not is_leader():
        yield lambda step, values: None
        return
    path = folder / "metrics.jsonl"
    text = path.read_text(errors="replace") if resumed_at and path.exists() else ""
    kept = [
        line[0]
        for line in _WHOLE_LINE.finditer(text)
        if int(line[1]) <= resumed_at
        and not (int(line[1]) % validate_every and '"validation"' in line[0])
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
