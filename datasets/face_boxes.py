"""Detection data: true boxes and detectors' predictions, as CSV or in WIDER FACE's formats."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import scipy.io

from marn_jax.datasets.spreadsheet import read_rows
from marn_jax.errors import InputError
from marn_jax.faces.blur import BLUR_LEVELS

Frame = tuple[str, int]  # A file, relative to the root, and the frame in it; 0 for a picture.
WIDER_SUBSETS = ("easy", "medium", "hard")
_WIDER_LAYOUT = (
    "download it from shuoyang1213.me/WIDERFACE, and set data.path to the folder that holds "
    "WIDER_val/images, wider_face_split and the evaluation tools' wider_*_val.mat"
)


@dataclass
class Truth:
    """The faces of one frame."""

    boxes: list[np.ndarray] = field(default_factory=list)
    blur: list[str] = field(default_factory=list)  # Empty text where it is to be measured.
    valid: list[bool] = field(default_factory=list)
    subsets: dict[str, np.ndarray] = field(default_factory=dict)  # WIDER's: the faces that count.


def read_truth_csv(path: Path) -> dict[Frame, Truth]:
    """A row for each face. A row with no box lists a frame that has none."""
    truths: dict[Frame, Truth] = {}
    for row in read_rows(path, ("path",)):
        truth = truths.setdefault(
            (row.path(), row.whole_number("frame") if row["frame"] else 0), Truth()
        )
        if (box := row.box()) is not None:
            if row["blur"].lower() not in ("", *BLUR_LEVELS):
                raise row.error(
                    f"blur must be empty or one of {', '.join(BLUR_LEVELS)}, not {row['blur']!r}"
                )
            truth.boxes.append(box)
            truth.blur.append(row["blur"].lower())
            truth.valid.append(True)
    if not any(truth.boxes for truth in truths.values()):
        raise InputError(f"{path} has no boxes; give the column box, or x, y, width and height")
    return truths


def read_wider_truth(folder: Path) -> tuple[Path, dict[Frame, Truth]]:
    """The root of the validation pictures, and their faces."""

    def find(name: str) -> Path:
        for depth in range(4):
            if found := min(folder.glob("*/" * depth + name), default=None):
                return found
        raise InputError(f"found no {name} in {folder}; {_WIDER_LAYOUT}")

    truths = {}
    for name, rows in _wider_blocks(find("wider_face_val_bbx_gt.txt"), 10):
        boxes = np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]])
        truths[name, 0] = Truth(list(boxes), [""] * len(rows), list(rows[:, 7] == 0))
    for subset in WIDER_SUBSETS:
        path = find(f"wider_{subset}_val.mat")
        try:
            lists = scipy.io.loadmat(path)
            events = zip(
                *(lists[key][:, 0] for key in ("event_list", "file_list", "gt_list")), strict=True
            )
        except (ValueError, KeyError, scipy.io.matlab.MatReadError) as error:
            raise InputError(
                f"{path} is not WIDER's list of {subset} faces; download it again"
            ) from error
        for event, names, counted in events:
            for name, faces in zip(names[:, 0], counted[:, 0], strict=True):
                if truth := truths.get((f"{event[0]}/{name[0]}.jpg", 0)):
                    truth.subsets[subset] = faces.ravel().astype(int) - 1
    return find("WIDER_val/images"), truths


def read_predictions(path: Path, frames: list[Frame], root: Path) -> list[np.ndarray]:
    """`[n, 5]` boxes and scores for each frame, from a CSV file or a folder of WIDER text files.

    A CSV's paths are absolute or, like the frames', relative to `root`.
    """
    found: dict[Frame, list[np.ndarray]] = {frame: [] for frame in frames}
    if path.is_dir():
        by_stem = {Path(name).with_suffix(""): (name, number) for name, number in frames}
        files = [file for file in sorted(path.rglob("*.txt")) if not file.name.startswith(".")]
        if not files:
            raise InputError(f"{path} holds no .txt predictions")
        for file in files:
            if (frame := by_stem.get(file.relative_to(path).with_suffix(""))) is None:
                raise InputError(
                    f"{file} is of no annotated picture; "
                    f"it should be named like {next(iter(by_stem))}.txt"
                )
            for _, rows in _wider_blocks(file, 5):
                found[frame] += list(
                    np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4], rows[:, 4:]])
                )
    else:
        located = cache(lambda name: (root / name).resolve())
        files_known = {located(name): name for name, _ in frames}
        for row in read_rows(path, ("path", "score")):
            if located(row.path()) not in files_known:
                raise row.error(
                    f"{row.path()} is not annotated; paths must be written like {frames[0][0]}"
                )
            if (box := row.box()) is None:
                raise row.error("no box; give the column box, or x, y, width and height")
            # A detector may have run on more of a video's frames than were annotated.
            number = row.whole_number("frame") if row["frame"] else 0
            frame = (files_known[located(row.path())], number)
            found.get(frame, []).append(np.append(box, row.number("score")))
    return [np.reshape(found[frame], (-1, 5)) for frame in frames]


def _wider_blocks(path: Path, width: int) -> Iterator[tuple[str, np.ndarray]]:
    """A name, a count, and that many lines of numbers; again and again."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    lines, at = [line.strip() for line in text.splitlines() if line.strip()], 0
    while at < len(lines):
        name = lines[at]
        try:
            count = int(lines[at + 1])
            rows = np.array([line.split() for line in lines[at + 2 : at + 2 + count]], float)
            if count < 0 or not np.isfinite(rows).all():
                raise ValueError(count)
            yield name, rows.reshape(count, width)
        except (ValueError, IndexError) as error:
            raise InputError(
                f"{path}: after {name!r} must come a count, then that many lines of {width} numbers"
            ) from error
        at += 2 + count
        at += count == 0 and at < len(lines) and set(lines[at].split()) == {"0"}  # A filler line.
