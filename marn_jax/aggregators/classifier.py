"""Closed-set classification, on top of any aggregator."""

from typing import Any

import numpy as np


def new_classifier(mean_squares: np.ndarray, classes: int) -> dict[str, np.ndarray]:
    """A dense layer at zero. Its inputs' `mean_squares`, `[E]`, fix a scale that makes them 1."""
    spread = np.sqrt(mean_squares.mean())
    return {
        "scale": np.asarray(1 / spread if spread > 0 else 1, np.float32),
        "kernel": np.zeros((len(mean_squares), classes), np.float32),
        "bias": np.zeros(classes, np.float32),
    }


def class_logits(classifier: dict[str, Any], vectors: Any) -> Any:
    """`[..., E]` to `[..., classes]`."""
    return vectors * classifier["scale"] @ classifier["kernel"] + classifier["bias"]


def count_votes(logits: np.ndarray) -> np.ndarray:
    """Each class's votes from `[frames, classes]`; summed probabilities settle a draw."""
    votes = np.bincount(logits.argmax(axis=1), minlength=logits.shape[1])
    probabilities = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return votes + probabilities.sum(axis=0) / (len(logits) + 1)
