"""`marn embed --out`: the embeddings of a dataset, or of some files, as one `.npz`."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from marn_jax.devices import usable_cores
from marn_jax.embedders.embedder import Embedder
from marn_jax.embedders.inner import INNER_EXTRAS
from marn_jax.errors import InputError
from marn_jax.faces.cues import CROP_CUES
from marn_jax.features.extras import require_extras
from marn_jax.features.media import Media
from marn_jax.features.npz import check_frames
from marn_jax.features.store import FeatureStore, frame_digests
from marn_jax.pipeline.backbones import open_embedder
from marn_jax.pipeline.data import Memo, cut_crops
from marn_jax.pipeline.job import Job
from marn_jax.pipeline.stages import run_stages
from marn_jax.pipeline.stores import compute, is_computed


def dataset_features(job: Job, extras: Sequence[str]) -> FeatureStore:
    """The experiment's own data, with every cue, the extras of its methods, and `extras`."""
    own = job.sections.own
    cues = CROP_CUES if own.has_pictures else ()
    # The config's further datasets are not written, so they are not embedded.
    sections = replace(job.sections, training=own, twins={}, also=[])
    job = replace(job, sections=sections, extras=tuple(sorted({*job.extras, *extras, *cues})))
    audit, stores = run_stages(job, "embed")
    pictures = audit.datasets[own].source
    if isinstance(pictures, FeatureStore):
        return pictures
    if not pictures.is_prepared():
        cut_crops(pictures)
    return replace(stores[own], extras=pictures.cues | stores[own].extras)


def file_features(job: Job, files: Sequence[str], extras: Sequence[str]) -> FeatureStore:
    """Of each file's most prominent person, exactly as in a dataset."""
    from marn_jax.faces.footage import Footage
    from marn_jax.faces.reader import FaceReader, Tally
    from marn_jax.faces.stills import decode_jpeg

    footages = {Path(file).as_posix(): Footage.at(file) for file in files}
    embedder = open_embedder(job, Memo())
    if not (isinstance(embedder, Embedder) and job.sections.own.has_pictures):
        raise InputError("files need a config for pictures and a trained embedder; drop --config")
    reader, needed = FaceReader(job.sections.own, embedder.crop_size), {*job.extras, *extras}
    names = ["features", *sorted(filter(is_computed, {*needed, *CROP_CUES}))]

    def read(footage: Footage) -> dict[str, np.ndarray]:
        crops = map(decode_jpeg, reader.crops(footage.files, tally := Tally()))
        blocks = [compute(embedder, names, block) for block in embedder.in_blocks(crops)]
        warnings = tally.errors if blocks else [f"no face in {footage.path}"]
        if tally.other_tracks:
            warnings.append(f"{footage.path} has other people too, who are left out")
        for warning in warnings:
            logging.getLogger("marn_jax").warning("warning: %s", warning)
        cues = {name: np.array(values, np.float32) for name, values in tally.cues.items()}
        return cues | {
            name: np.concatenate([block[name] for block in blocks]) for name in names if blocks
        }

    with ThreadPoolExecutor(usable_cores()) as pool:
        found = list(pool.map(read, footages.values()))
    if not any(found):
        raise InputError(f"no face in {files[0]}" + (" or any other file" if files[1:] else ""))
    arrays = {
        name: np.concatenate([each[name] for each in found if each])
        for name in next(filter(None, found))
    }
    arrays = {
        name: values.astype(np.float16) if name in ("features", *INNER_EXTRAS) else values
        for name, values in arrays.items()
        if name == "features" or np.isfinite(values).all()
    }
    features, paths = (
        check_frames(arrays.pop("features"), "the embedder's output"),
        np.array(list(footages)),
    )
    require_extras("--extras", needed, arrays, "a file", "choose among those, last_map and style")
    media = Media(
        names=paths,
        lengths=np.array([len(each.get("features", ())) for each in found]),
        subjects=np.array(_subjects(list(footages))),
        kinds=np.array(["still" if each.is_still else "video" for each in footages.values()]),
        sources=paths,
        splits=np.full(len(paths), ""),
    )
    media = replace(media, contents=frame_digests(features, media))
    return FeatureStore(
        features,
        media,
        {"dataset": {"name": "files"}, "embedder": embedder.identity},
        extras=arrays,
    )


def _subjects(files: list[str]) -> list[str]:
    """Files from several folders are taken for `subject/file`. Otherwise each is its own."""
    paths = [Path(file).expanduser().absolute() for file in files]
    if len({path.parent for path in paths}) > 1:
        return [path.parent.name for path in paths]
    return [path.stem for path in paths]
