"""Keeps test people out of training where that can be done, and says so where it cannot."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from marn_jax.features.store import FeatureStore


def without_test_people(training: FeatureStore, tests: Iterable[FeatureStore]) -> FeatureStore:
    """The store with those who are named in any of `tests` taken out of its splits."""
    tested = set().union(*(_names(store, ("test",)) for store in tests))
    distinct, inverse = np.unique(training.media.subjects, return_inverse=True)
    removed = np.array([_comparable(name) in tested for name in distinct.tolist()])[inverse]
    return replace(
        training,
        media=replace(training.media, splits=np.where(removed, "removed", training.media.splits)),
    )


def overlap_notes(
    name: str, about: dict[str, Any], training: FeatureStore | None, tests: Iterable[FeatureStore]
) -> list[str]:
    """`training` is None for loaded weights, of whose people only the dataset is known."""
    notes = []
    for store in tests:
        dataset = store.provenance["dataset"]
        if training is None:
            if about["dataset"].startswith("lfw") and dataset.get("people_from_lfw"):
                notes.append(
                    f"{name} was trained on people from LFW, "
                    f"who overlap those of {dataset['name']}."
                )
        elif store is not training and (
            shared := _names(training, ("train", "validation")) & _names(store, ("test",))
        ):
            notes.append(
                "The training people overlap the test: "
                f"{len(shared)} are also in {dataset['name']}."
            )
    return notes


def _names(store: FeatureStore, splits: tuple[str, ...]) -> set[str]:
    subjects = np.unique(store.media.subjects[np.isin(store.media.splits, splits)])
    return {_comparable(name) for name in subjects.tolist()} - {""}


def _comparable(subject: str) -> str:
    """A name without case, accents or punctuation. A number means nothing in another dataset."""
    letters = re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", subject).casefold())
    return "" if re.search(r"\d", letters) else letters
