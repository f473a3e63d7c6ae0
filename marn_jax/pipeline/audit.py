"""The one look at the data as a whole, before anything is trained or scored.

It deals the splits, takes out copies, keeps test people out of training where it can, and keeps
those whom a method has already seen out of the test.
"""

import re
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

import numpy as np

from marn_jax.errors import InputError
from marn_jax.features.media import Media, with_splits
from marn_jax.features.roles import with_role_splits
from marn_jax.files import fingerprint
from marn_jax.pipeline import people
from marn_jax.pipeline.data import AnyEmbedder, Dataset
from marn_jax.pipeline.job import Job
from marn_jax.pipeline.unrecorded import embedder_origin, is_unrecorded, origin_of, presumed_seen
from marn_jax.seen import Seen
from marn_jax.settings import DataSettings


@dataclass(frozen=True, eq=False)
class TrainingSet:
    dataset: Dataset
    splits: np.ndarray  # Of each medium; "out" where it takes no part.
    key: str  # Of all that is trained and validated on.
    seen: Seen


@dataclass(frozen=True, eq=False)
class TestSet:
    dataset: Dataset
    media: Media  # With splits.
    seen: np.ndarray  # Marks the media of people whom a method has met.
    copies: np.ndarray  # Marks the media that repeat another, or one that was trained on.
    notes: list[str]
    met: np.ndarray  # As `seen`, but in any split: a user's own list may name anyone.

    @property
    def usable(self) -> Media:
        return replace(
            self.media, splits=np.where(self.seen | self.copies, "out", self.media.splits)
        )


@dataclass(frozen=True, eq=False)
class Audit:
    datasets: dict[DataSettings, Dataset]
    tests: dict[DataSettings, TestSet]
    training: TrainingSet
    backbone: TrainingSet | None


def audit_data(job: Job, datasets: dict[DataSettings, Dataset], embedder: AnyEmbedder) -> Audit:
    sections, split = job.sections, job.experiment.evaluate.split
    own_is_dealt = job.rivals.train_on_own_data or sections.own.closed_set
    tested = {
        data: _with_splits(datasets[data].media, data, own_is_dealt and data == sections.own)
        for data in (sections.own, *sections.also)
    }
    training = _training_set(sections.training, "train.data", job, datasets, tested)
    backbone = None
    if sections.backbone:
        backbone = _training_set(sections.backbone, "backbone.data", job, datasets, tested)

    seen = [backbone.seen] if backbone else []
    if job.rivals.train_on_own_data:
        seen.append(people.seen_in(tested[sections.own]))
    if any(method.learns for method in job.methods):
        seen.append(training.seen)
    tests = {}
    for data, media in tested.items():
        if split == "validation":
            media = _with_splits(datasets[data].media, data, True)
        met = reduce(or_, [*seen, *_loaded_seen(job, datasets[data], embedder)], Seen())
        tests[data] = _test_set(
            datasets[data], media, met.barred_from(split), split, data.closed_set
        )
    return Audit(datasets, tests, training, backbone)


def _with_splits(media: Media, data: DataSettings, is_dealt: bool) -> Media:
    if data.reader > 1 and not data.closed_set:
        media = with_role_splits(media)
    if is_dealt or data.split_seed is not None or np.any(media.splits != ""):
        return with_splits(media, data.split_seed or 0, data.closed_set)
    return replace(media, splits=np.full(len(media), "test"))


def _training_set(
    data: DataSettings,
    field: str,
    job: Job,
    datasets: dict[DataSettings, Dataset],
    tested: dict[DataSettings, Media],
) -> TrainingSet:
    dataset = datasets[data]
    media = tested[data] if data == job.sections.own else _with_splits(dataset.media, data, True)
    if data != job.sections.own:
        taken_out = _tested_people(media, tested, data.reader == 1, field)
        media = replace(media, splits=np.where(taken_out, "out", media.splits))
        if taken_out.any() and len(np.unique(media.subject_ids[media.splits == "train"])) < 2:
            raise InputError(
                f"the people of {field} are those who are tested, so nobody is left to train on; "
                "give splits, or rename them if they are other people with the same ids"
            )
    used = np.isin(media.splits, ("train", "validation"))
    splits = np.where(_copies(dataset, media), "out", media.splits)
    return TrainingSet(dataset, splits, content_key(dataset, media, used), people.seen_in(media))


def _tested_people(
    media: Media, tested: dict[DataSettings, Media], is_first_release: bool, field: str
) -> np.ndarray:
    splits = ("test",) if is_first_release else ("test", "validation")
    hashes = [people.hashes_of(each, np.isin(each.splits, splits)) for each in tested.values()]
    found = people.people_among(media, frozenset().union(*hashes))
    if is_first_release:  # It took only names without digits out, and only out of `train.data`.
        found &= [
            field == "train.data" and not re.search(r"\d", s) for s in media.subjects.tolist()
        ]
    return found


def _loaded_seen(job: Job, dataset: Dataset, embedder: AnyEmbedder) -> list[Seen]:
    loaded = [each.aggregator for each in job.rivals.loaded]
    seen = [each.seen for each in (*loaded, embedder) if each and each.seen]
    origins = [origin_of(each) for each in loaded if is_unrecorded(each)]
    if embedder and not embedder.seen and (origin := embedder_origin(job.experiment.embedder.name)):
        origins.append(origin)
    return seen + [
        presumed_seen(each, job.experiment, dataset.about, dataset.media) for each in origins
    ]


def _test_set(
    dataset: Dataset, media: Media, barred: frozenset[str], split: str, closed_set: bool
) -> TestSet:
    name, in_split, copies = dataset.about["name"], media.splits == split, _copies(dataset, media)
    if closed_set:  # Its people are meant to be known, but not its videos.
        known = media.source_ids[people.media_among(media, barred)]
        met = seen = doubtful = np.zeros(len(media), bool)
        copies |= np.isin(media.source_ids, known)
    else:
        met = people.people_among(media, barred)
        seen = met & in_split
        doubtful = people.people_among(media, barred, by_number=True) & in_split & ~seen
    copies &= in_split & ~seen
    counted = (
        (
            len(np.unique(media.subject_ids[seen])),
            "people left out, as a method has met them in training",
        ),
        (copies.sum(), "media left out, as repeats of another or of one that was trained on"),
        (
            len(np.unique(media.subject_ids[doubtful])),
            "people taken to be new, though their bare number was trained on (if they are not, "
            "write ids such as id7 in both datasets)",
        ),
    )
    notes = [f"In {name}, {what}: {count:,}." for count, what in counted if count]
    return TestSet(dataset, media, seen, copies, notes, met)


def _copies(dataset: Dataset, media: Media) -> np.ndarray:
    """Official protocols are scored as they stand, and some list a file twice on purpose."""
    if dataset.protocols:
        return np.zeros(len(media), bool)
    return people.copies_in(media, dataset.about["name"], bool(np.any(dataset.media.splits != "")))


def content_key(dataset: Dataset, media: Media, chosen: np.ndarray) -> str:
    """Of the chosen media's frames and labels, whatever their files or sources are called."""
    _, first, sources = np.unique(media.source_ids[chosen], return_index=True, return_inverse=True)
    columns = [each[chosen] for each in (media.contents, media.subjects, media.kinds, media.splits)]
    return fingerprint([dataset.recipe, first[sources].tolist(), *(c.tolist() for c in columns)])
