"""Whether a trained method has clearly beaten the average, on people it was not trained on.

A few validation people cannot show that by rank or TAR, which move in large steps. So the test is
on a smooth stand-in for TAR at 1% FAR, paired person by person.
"""

import numpy as np
from scipy.special import ndtr, stdtrit

from marn_jax.aggregators.registry import build_module
from marn_jax.evaluation.scorer import Scorer
from marn_jax.features.media import Media, group_rows
from marn_jax.features.protocols import MediaGroups
from marn_jax.features.store import FeatureStore
from marn_jax.inference.trained import Aggregator

AVERAGES = ("avg_pool", "avg_pool_raw")
_MOST_PEOPLE, _MEDIA_PER_PERSON = 400, 8
_SIGMAS_TO_ACCEPT = 2.33  # Above the impostors' mean: 1% FAR, if they are normal.
_LEAST_PEOPLE = 4
_CONFIDENCE = 0.995
_LEAST_GAIN = 0.01


def average_to_keep(trained: Aggregator, store: FeatureStore) -> str | None:
    """The better average's name, unless `trained` is clearly ahead of it."""
    averages = {
        name: Aggregator(name, build_module(name, {}), {}, store.dimension) for name in AVERAGES
    }
    # Averages learn nothing, so the training people can help to choose between them.
    known = _sample(store.media, ("train", "validation"))
    better = max(averages, key=lambda name: _accept_rates(averages[name], store, known).mean())
    rows = _sample(store.media, ("validation",))
    gains = _accept_rates(trained, store, rows) - _accept_rates(averages[better], store, rows)
    if len(gains) < _LEAST_PEOPLE:
        return better
    error = gains.std(ddof=1) / np.sqrt(len(gains))
    return (
        None
        if gains.mean() - stdtrit(len(gains) - 1, _CONFIDENCE) * error > _LEAST_GAIN
        else better
    )


def _sample(media: Media, splits: tuple[str, ...]) -> np.ndarray:
    rows = np.flatnonzero(np.isin(media.splits, splits) & (media.lengths > 0))
    people = group_rows(media.subject_ids[rows])[:_MOST_PEOPLE]
    spaced = [own[:: -(-len(own) // _MEDIA_PER_PERSON)] for own in people]
    return rows[np.concatenate([np.zeros(0, int), *spaced])]


def _accept_rates(aggregator: Aggregator, store: FeatureStore, rows: np.ndarray) -> np.ndarray:
    """Of each person who has a genuine pair. Each pairing of kinds has its own threshold."""
    media, is_video = store.media, store.media.is_video[rows]
    if not len(rows):
        return np.zeros(0)
    vectors = Scorer(aggregator, store).vectors(MediaGroups.of(list(rows), is_video))
    scores = aggregator.score(vectors, vectors)
    subjects, sources = media.subject_ids[rows], media.source_ids[rows]
    same, apart = subjects[:, None] == subjects, sources[:, None] != sources
    probes = is_video if is_video.any() else ~is_video
    totals = np.zeros((2, subjects.max() + 1))
    for gallery in (is_video, ~is_video):
        pairs = apart & probes[:, None] & gallery
        if len(impostors := scores[pairs & ~same]) > 1:
            sigmas = (scores[pairs & same] - impostors.mean()) / (impostors.std() + 1e-6)
            owners = subjects[np.nonzero(pairs & same)[0]]
            np.add.at(totals[0], owners, ndtr(2 * (sigmas - _SIGMAS_TO_ACCEPT)))
            np.add.at(totals[1], owners, 1)
    accepted, counts = totals[:, totals[1] > 0]
    return accepted / counts
