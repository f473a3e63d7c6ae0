"""A template's frames, and the padded batches in which aggregators receive them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from marn_jax.features.extras import Extras, ExtraTypes
from marn_jax.features.protocols import MediaGroups
from marn_jax.features.store import FeatureStore


@dataclass(frozen=True, eq=False)
class Template:
    parts: Sequence[np.ndarray]  # One `[n, D]` array for each video or set of stills.
    is_video: bool = True
    extras: Mapping[str, Sequence[np.ndarray]] = field(default_factory=dict)  # Of each part.

    @classmethod
    def at(
        cls,
        store: FeatureStore,
        parts: Sequence[Any],
        is_video: bool = True,
        extras: Iterable[str] = (),
    ) -> Template:
        """Each part is a slice or a list of the store's rows. Slices give views."""
        own = {name: [store.extras[name][rows] for rows in parts] for name in extras}
        return cls([store.features[rows] for rows in parts], is_video, own)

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
    extras: Mapping[str, Any] = field(default_factory=Extras)  # name -> [B, T, ...]
    # If true, there is a "dropout" key, and "batch_stats" are updated.
    training: bool = field(default=False, metadata={"static": True})
    # A step pools its videos and then its stills. This is false for stills that follow videos.
    leads: bool = field(default=True, metadata={"static": True})

    @classmethod
    def of(
        cls,
        features: Any,
        lengths: Any = None,
        is_video: bool = True,
        references: Any = None,
        extras: Mapping[str, Any] | None = None,
        training: bool = False,
    ) -> TemplateBatch:
        """Whole templates of one video each, from `[B, T, D]` features with any padding."""
        times = np.arange(features.shape[1])
        if not isinstance(lengths, jax.Array):
            lengths = np.broadcast_to(len(times) if lengths is None else lengths, len(features))
        mask, ends = lengths[:, None] > times, lengths[:, None] - 1 == times

        def padded(values: Any) -> Any:
            library = jnp if isinstance(values, jax.Array) or isinstance(mask, jax.Array) else np
            real = mask.reshape(mask.shape + (1,) * (values.ndim - 2))
            return library.where(real, values, np.zeros((), values.dtype))

        own = Extras({name: padded(values) for name, values in (extras or {}).items()})
        starts, offsets = mask & (times == 0), 0 * lengths
        return cls(
            padded(features),
            mask,
            starts,
            ends,
            lengths,
            offsets,
            is_video,
            references,
            own,
            training,
        )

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


def read_templates(
    store: FeatureStore, templates: MediaGroups, extras: Iterable[str] = ()
) -> list[Template]:
    """Views of the store: nothing is read until a batch is padded."""
    return [
        Template.at(store, list(map(store.rows, templates[i])), bool(templates.is_video[i]), extras)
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
    extras: ExtraTypes | None = None,
) -> TemplateBatch:
    """T frames of each template from `offset` on, as `[B, T, D]`; spare rows are empty."""
    features: np.ndarray = np.zeros(shape, dtype)
    lengths = np.zeros(shape[0], np.int32)
    mask, starts, ends = np.zeros((3, *shape[:2]), bool)
    own = Extras(
        {name: np.zeros(shape[:2] + t.shape, t.dtype) for name, t in (extras or {}).items()}
    )
    for row, template in enumerate(templates):
        first = -offset
        for index, part in enumerate(template.parts):
            low, high = max(first, 0), min(first + len(part), shape[1])
            if low < high:
                features[row, low:high] = part[low - first : high - first]
                for name, values in own.items():
                    values[row, low:high] = template.extras[name][index][low - first : high - first]
                mask[row, low:high] = True
                starts[row, low], ends[row, high - 1] = low == first, high == first + len(part)
            first += len(part)
        lengths[row] = first + offset
    return TemplateBatch(
        features, mask, starts, ends, lengths, np.full_like(lengths, offset), is_video, extras=own
    )


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Scales the last axis to length 1, on the host. Zero stays zero."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)
