"""A template's frames, and the padded batches in which aggregators receive them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from marn_jax.features.protocols import Templates
from marn_jax.features.store import FeatureStore


@dataclass(frozen=True, eq=False)
class Template:
    parts: Sequence[np.ndarray]  # One `[n, D]` array for each video or set of stills.
    is_video: bool = True

    def __len__(self) -> int:
        return sum(len(part) for part in self.parts)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TemplateBatch:
    """B templates padded to T frames. Real frames come first, and padding is zero."""

    features: Any  # [B, T, D]: raw embeddings.
    mask: Any  # [B, T]: true for real frames.
    starts: Any  # [B, T]: true at the first frame of each video.
    is_video: bool = field(metadata={"static": True})  # A batch is all videos or all stills.


def read_templates(store: FeatureStore, templates: Templates) -> list[Template]:
    """Views of the store: nothing is read until a batch is padded."""
    return [
        Template([store.frames(medium) for medium in templates[i]], bool(templates.is_video[i]))
        for i in range(len(templates))
    ]


def pad_templates(templates: Sequence[Template], shape: tuple[int, int, int]) -> TemplateBatch:
    """Templates of one kind as a batch of `shape`, `[B, T, D]`; spare rows are empty."""
    features = np.zeros(shape, np.float32)
    mask, starts = np.zeros(shape[:2], bool), np.zeros(shape[:2], bool)
    for row, template in enumerate(templates):
        end = 0
        for part in filter(len, template.parts):
            starts[row, end] = True
            features[row, end : end + len(part)] = part
            end += len(part)
        mask[row, :end] = True
    return TemplateBatch(features, mask, starts, templates[0].is_video)
