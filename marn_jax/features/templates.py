"""A template's frames, and the padded batches in which aggregators receive them."""

from collections.abc import Callable, Sequence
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
    """B templates padded to T frames. Real frames come first, and padding is zero.

    A very long template arrives in chunks. A method stays exact on those if all that crosses
    frames goes through `total`, `combine` or `relay`.
    """

    features: Any  # [B, T, D]: raw embeddings.
    mask: Any  # [B, T]: true for real frames.
    starts: Any  # [B, T]: true at the first frame of each video.
    ends: Any  # [B, T]: true at the last.
    lengths: Any  # [B]: frames in the whole template.
    offsets: Any  # [B]: how many of them came before this chunk.
    is_video: bool = field(metadata={"static": True})  # A batch is all videos or all stills.
    # [B, D], in training only: the mean direction of each template's subject.
    references: Any = None

    @classmethod
    def of(
        cls, features: Any, lengths: Any, is_video: bool = True, references: Any = None
    ) -> "TemplateBatch":
        """Whole templates of one video each, from `[B, T, D]` features with any padding."""
        times = np.arange(features.shape[1])
        mask, ends = lengths[:, None] > times, lengths[:, None] - 1 == times
        features = features.__array_namespace__().where(mask[..., None], features, 0)
        starts = mask & (times == 0)
        return cls(features, mask, starts, ends, lengths, 0 * lengths, is_video, references)

    def total(self, values: Any) -> Any:
        """The sum over a template's frames: `[B, T, ...]` to `[B, ...]`."""
        return self.combine("sum", values.sum(axis=1))

    def combine(self, how: str, partial: Any) -> Any:
        """The "sum" or "max" of a value over a template's chunks."""
        return partial

    def relay(self, scan: Callable[[Any], tuple[Any, Any]], start: Any) -> Any:
        """The outputs of `scan(state) -> (state, outputs)`, handing the state from chunk to chunk.

        Axis 0 of the state is the direction: forward, then backward if there is one.
        """
        return scan(start)[1]


def read_templates(store: FeatureStore, templates: Templates) -> list[Template]:
    """Views of the store: nothing is read until a batch is padded."""
    return [
        Template([store.frames(medium) for medium in templates[i]], bool(templates.is_video[i]))
        for i in range(len(templates))
    ]


def batch_type(templates: Sequence[Template]) -> type:
    """A store's float16 is left for the device to widen, which NumPy is slow at."""
    is_half = all(part.dtype == np.float16 for template in templates for part in template.parts)
    return np.float16 if is_half else np.float32


def pad_templates(
    templates: Sequence[Template],
    shape: tuple[int, int, int],
    is_video: bool = True,
    offset: int = 0,
    dtype: type = np.float32,
) -> TemplateBatch:
    """T frames of each template from `offset` on, as `[B, T, D]`; spare rows are empty."""
    features: np.ndarray = np.zeros(shape, dtype)
    lengths = np.zeros(shape[0], np.int32)
    mask, starts, ends = np.zeros((3, *shape[:2]), bool)
    for row, template in enumerate(templates):
        first = -offset
        for part in template.parts:
            low, high = max(first, 0), min(first + len(part), shape[1])
            if low < high:
                features[row, low:high] = part[low - first : high - first]
                mask[row, low:high] = True
                starts[row, low], ends[row, high - 1] = low == first, high == first + len(part)
            first += len(part)
        lengths[row] = first + offset
    return TemplateBatch(
        features, mask, starts, ends, lengths, np.full_like(lengths, offset), is_video
    )


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Scales the last axis to length 1, on the host. Zero stays zero."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)
