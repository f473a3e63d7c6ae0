"""Every face in some files, as CSV that reads back as a manifest, as truth or as predictions."""

import csv
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from marn_jax.faces.appearance import CROP
from marn_jax.faces.footage import Footage
from marn_jax.faces.reader import FaceReader
from marn_jax.settings import DataSettings

_COLUMNS = ("path", "frame", "x", "y", "width", "height", "score", "landmarks", "person")


def write_faces(out: TextIO, files: Sequence[str], detector: str, step: int) -> None:
    """People are numbered on from file to file, as nobody is matched across files.

    Paths are absolute, so that the CSV may be saved anywhere, and none starts like a formula.
    """
    footages = {Path(file).expanduser().absolute(): Footage.at(file) for file in files}
    reader = FaceReader(DataSettings(detector=detector, frame_step=step), CROP)
    writer, count = csv.writer(out, lineterminator="\n"), 0
    writer.writerow(_COLUMNS)
    for path, footage in footages.items():
        people, _ = reader.people(footage)
        footage.warn_of_damage()
        if not people:
            logging.getLogger("marn_jax").warning("warning: no face in %s", path)
            continue
        faces = np.concatenate([person.faces for person in people])
        numbers = np.repeat(count + 1 + np.arange(len(people)), [len(p.faces) for p in people])
        count += len(people)
        for row in np.argsort(faces["frame"], kind="stable"):
            face = faces[row]
            corner, size = face["box"][:2], face["box"][2:] - face["box"][:2]
            landmarks = ", ".join(f"{value:.2f}" for value in face["landmarks"].ravel())
            place = [int(face["frame"]), *(f"{value:.1f}" for value in (*corner, *size))]
            writer.writerow([path, *place, f"{face['score']:.4f}", f"[{landmarks}]", numbers[row]])
