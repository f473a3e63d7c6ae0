"""Two figures for embedder training: `python -m benchmarks.stills LFW_FOLDER`.

The rank-1 of raw pixels on unseen people, which a trained network must beat, and how fast one
core delivers augmented crops.
"""

import os
import sys
import time
from itertools import islice

import numpy as np

from marn_jax.evaluation.scoring import identify
from marn_jax.features.derived import derive_protocols
from marn_jax.features.protocols import MediaGroups
from marn_jax.features.templates import unit_rows
from marn_jax.pipeline.data import cut_crops, list_pictures
from marn_jax.reporting.bootstrap import EVERYONE, measure_rows
from marn_jax.reporting.result_tables import interval_text
from marn_jax.settings import DataSettings
from marn_jax.training.stills import Stills, training_batches

if __name__ == "__main__":
    pictures = list_pictures(DataSettings("lfw_people", sys.argv[1]), (112, 96)).pictures
    cut_crops(pictures)
    media = pictures.media()
    stills = Stills(media, pictures.read_crop)

    def pixels(templates: MediaGroups) -> np.ndarray:
        rows = np.stack([stills.read(frame).ravel() for frame in media.offsets[templates.media]])
        return unit_rows(rows - rows.mean(axis=1, keepdims=True, dtype=np.float32))

    [protocol] = derive_protocols(media, "test").values()
    outcome = identify(protocol, media, pixels(protocol.probes), pixels(protocol.gallery))
    for found in measure_rows({"raw pixels": [outcome]}, "", 1000):
        if found.group == EVERYONE:
            print(f"{found.row}, {found.metric}: {interval_text(found.estimate, found.metric)}")

    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    frames, owners = stills.frames_of("train")
    start = time.perf_counter()
    count = sum(
        len(crops)
        for crops, _ in islice(training_batches(stills.read, frames, owners, 256, 0, 1), 30)
    )
    print(
        f"input pipeline: {count / (time.perf_counter() - start):,.0f} images a second on one core"
    )
