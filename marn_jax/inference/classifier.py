"""Closed-set classification, on top of any aggregator."""

from typing import Any

import numpy as np


def class_logits(classifier: dict[str, Any], vectors: Any) -> Any:
    """`[..., E]` to `[..., classes]`."""
    return vectors * classifier["scale"] @ classifier["kernel"] + classifier["bias"]


def count_votes(logits: np.ndarray) -> np.ndarray:
    """Each class's votes from `[frames, classes]`; summed probabilities settle a draw."""
    votes = np.bincount(logits.argmax(axis=1), minlength=logits.shape[1])
    probabilities = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return votes + probabilities.sum(axis=0) / (len(logits) + 1)
