"""The two ends of the pipeline: reading a video, and scoring pairs."""

import os
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.row import RNG, Row, plain_media, same_direction, same_value
from marn_jax.aggregators.trained import load_aggregator
from marn_jax.errors import InputError


def pairs() -> Row:
    from sklearn.metrics import roc_curve

    from marn_jax.evaluation.scoring import FARS, verify
    from marn_jax.features.protocols import Templates, Verification

    enrolled, probes, count = 3531, 19593, 15_658_489  # IJB-C's.
    subjects = np.arange(enrolled + probes) % enrolled
    vectors = RNG.normal(size=(enrolled, 512))[subjects] + 2 * RNG.normal(size=(len(subjects), 512))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    table = np.stack(
        [np.sort(RNG.integers(enrolled, size=count)), RNG.integers(enrolled, len(subjects), count)],
        1,
    ).astype(np.int32)
    same = subjects[table[:, 0]] == subjects[table[:, 1]]
    protocol, media = (
        Verification(Templates.of(range(len(subjects)), True), table, same),
        plain_media(subjects),
    )

    def ours() -> list[float]:
        found = verify(protocol, media, vectors).metrics()
        return [found[name] for name in FARS]

    def peer() -> list[float]:
        blocks = np.array_split(table, count // 1000)  # Blocks that stay in cache suit it best.
        far, tar, _ = roc_curve(
            same, np.concatenate([np.vecdot(vectors[b[:, 0]], vectors[b[:, 1]]) for b in blocks])
        )
        return [tar[far <= rate].max() for rate in FARS.values()]

    contenders = {"marn-jax": ours, "NumPy and scikit-learn": peer}
    return Row(
        "Score 15.7 million pairs, TAR at FAR",
        "pairs",
        count,
        contenders,
        check=same_value,
        turns=2,
    )


def video(detector: str) -> Row:
    from benchmarks import peers
    from marn_jax import TemplateMaker
    from marn_jax.embedders.published import SFACE
    from marn_jax.faces.align import align
    from marn_jax.faces.footage import Footage

    if not os.environ.get("MARN_BENCH_VIDEO"):
        raise InputError("it needs a short video of one face in MARN_BENCH_VIDEO")
    path, mtcnn, maker = (
        Path(os.environ["MARN_BENCH_VIDEO"]),
        peers.facenet_mtcnn(),
        TemplateMaker(detector=detector),
    )

    def peer(embed: peers.Embed) -> np.ndarray:
        frames, crops = np.stack([frame.picture for frame in Footage([path]).frames()]), []
        for block in np.array_split(frames, -(-len(frames) // 16)):
            found = zip(block, mtcnn.detect(block, landmarks=True)[2], strict=True)
            crops += [
                align(frame, points[0].astype(float), (112, 112))
                for frame, points in found
                if points is not None
            ]
        return load_aggregator("sface").aggregate([embed(np.stack(crops))])[0]

    contenders = {"marn-jax": lambda: maker.template(path).vector}
    for name, tuned in (("facenet-pytorch, ONNX Runtime", False), ("the same, tuned", True)):
        contenders[name] = partial(peer, peers.onnx_runtime(SFACE.locate(), tuned))
    frames = sum(1 for _ in Footage([path]).frames())
    # Another detector's landmarks give a slightly different template.
    return Row(
        f"Video file to template, with {detector}",
        "frames",
        frames,
        contenders,
        check=partial(same_direction, least=0.9),
        turns=2,
    )
