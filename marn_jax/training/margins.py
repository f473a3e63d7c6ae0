"""Losses for training an embedder as a classifier of identities.

Every operation runs along the class axis without gathering it, so the classifier can stay
split over the devices.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from marn_jax.aggregators.contract import unit

USUAL_MARGINS = {
    "softmax": 0.0,
    "centre": 0.003,
    "a_softmax": 4.0,
    "cosface": 0.35,
    "arcface": 0.5,
    "adaface": 0.4,
}
# Padding the classes to this multiple lets one checkpoint split over any power of two of devices.
_CLASS_MULTIPLE = 256


@dataclass(frozen=True)
class MarginLoss:
    name: str
    classes: int
    margin: float  # For centre loss, the weight of its term.
    scale: float

    def start(self, key: Array, dimension: int) -> tuple[dict[str, Array], dict[str, Array]]:
        """The head's parameters, and its state that is not learned by gradient."""
        rows = -(-self.classes // _CLASS_MULTIPLE) * _CLASS_MULTIPLE
        state = (
            {"length_mean": jnp.float32(20), "length_std": jnp.float32(100)}
            if self.name == "adaface"
            else {}
        )
        state |= {"centres": jnp.zeros((rows, dimension))} if self.name == "centre" else {}
        return {"classes": 0.01 * jax.random.normal(key, (rows, dimension))}, state

    def scores(self, head: dict[str, Array], embeddings: Array) -> Array:
        """`[n, padded classes]`: logits or cosines with no margin, and far below for padding."""
        weights = head["classes"]
        plain = self.name in ("softmax", "centre")
        scores = embeddings @ weights.T if plain else unit(embeddings) @ unit(weights).T
        return jnp.where(jnp.arange(len(weights)) < self.classes, scores, -1e4)

    def __call__(
        self,
        head: dict[str, Array],
        state: dict[str, Array],
        embeddings: Array,
        labels: Array,
        step: Array,
    ) -> tuple[Array, tuple[dict[str, Array], dict[str, Any]]]:
        """The loss of `[n, D]` embeddings, then the next state and values to log."""
        scores = self.scores(head, embeddings)
        is_target = labels[:, None] == jnp.arange(scores.shape[1])
        own = jnp.sum(scores, axis=1, where=is_target)
        lengths = jnp.sqrt(jnp.sum(embeddings**2, axis=1) + 1e-12)
        target, scale, extra = own, jnp.full_like(own, self.scale), jnp.float32(0)
        angle = jnp.arccos(jnp.clip(own, -1 + 1e-6, 1 - 1e-6))
        if self.name in ("softmax", "centre"):
            scale = jnp.ones_like(own)
        if self.name == "centre":  # Wen et al. 2016, equations 2 and 4.
            chosen = is_target.astype(embeddings.dtype)
            offsets = embeddings - chosen @ state["centres"]
            extra = self.margin * jnp.mean(jnp.sum(offsets**2, axis=1)) / 2
            pull = chosen.T @ offsets / (1 + chosen.sum(axis=0))[:, None]
            state = {"centres": state["centres"] + 0.5 * pull}
        elif self.name == "a_softmax":  # Liu et al. 2017, eased in as in its released training.
            turns = jnp.floor(self.margin * angle / jnp.pi)
            bent = (1 - 2 * (turns % 2)) * jnp.cos(self.margin * angle) - 2 * turns
            ease = jnp.maximum(1000 / (1 + 0.12 * step), 5)
            target, scale = (ease * own + bent) / (ease + 1), lengths
        elif self.name == "cosface":  # Wang et al. 2018
            target = own - self.margin
        elif self.name == "arcface":  # Deng et al. 2019. Past pi the cosine would rise again.
            beyond = own - self.margin * jnp.sin(self.margin)
            target = jnp.where(angle + self.margin < jnp.pi, jnp.cos(angle + self.margin), beyond)
        elif self.name == "adaface":  # Kim et al. 2022: an embedding's length stands for quality.
            seen = jnp.clip(jax.lax.stop_gradient(lengths), 1e-3, 100)
            state = {
                "length_mean": 0.99 * state["length_mean"] + 0.01 * seen.mean(),
                "length_std": 0.99 * state["length_std"] + 0.01 * seen.std(ddof=1),
            }
            quality = jnp.clip(
                0.333 * (seen - state["length_mean"]) / (state["length_std"] + 1e-3), -1, 1
            )
            turned = jnp.clip(angle - self.margin * quality, 1e-3, jnp.pi - 1e-3)
            target = jnp.cos(turned) - self.margin * (1 + quality)
        logits = scale[:, None] * jnp.where(is_target, target[:, None], scores)
        loss = jnp.mean(jax.nn.logsumexp(logits, axis=1) - scale * target) + extra
        right = own > jnp.max(scores, axis=1, where=~is_target, initial=-jnp.inf)
        return loss, (state, {"loss": loss, "accuracy": right.mean()})
