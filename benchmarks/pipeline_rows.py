"""Scoring pairs, at the size of IJB-C."""

import numpy as np

from benchmarks.row import RNG, Row, plain_media, same_value


def pairs() -> Row:
    from sklearn.metrics import roc_curve

    from marn_jax.evaluation.impostors import FARS
    from marn_jax.evaluation.scoring import verify
    from marn_jax.features.protocols import MediaGroups, Verification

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
        Verification(MediaGroups.of(range(len(subjects)), True), table, same),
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
