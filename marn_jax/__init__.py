"""Face recognition in low-quality video.

Names are imported when first used, so that `import marn_jax` does not start JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from marn_jax.errors import InputError

if TYPE_CHECKING:
    from marn_jax import metrics
    from marn_jax.aggregators.registry import register_aggregator
    from marn_jax.datasets.registry import register_dataset
    from marn_jax.embedders.embedder import load_embedder
    from marn_jax.faces.cues import register_cue
    from marn_jax.features.templates import TemplateBatch
    from marn_jax.inference.saved import load_aggregator
    from marn_jax.pipeline.compare import TemplateMaker, compare
    from marn_jax.pipeline.experiments import run
    from marn_jax.training.losses.contract import LossBatch
    from marn_jax.training.losses.registry import register_loss

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "LossBatch",
    "TemplateBatch",
    "TemplateMaker",
    "compare",
    "load_aggregator",
    "load_embedder",
    "metrics",
    "register_aggregator",
    "register_cue",
    "register_dataset",
    "register_loss",
    "run",
]

_HOMES = {
    "LossBatch": "marn_jax.training.losses.contract",
    "TemplateBatch": "marn_jax.features.templates",
    "TemplateMaker": "marn_jax.pipeline.compare",
    "compare": "marn_jax.pipeline.compare",
    "load_aggregator": "marn_jax.inference.saved",
    "load_embedder": "marn_jax.embedders.embedder",
    "register_aggregator": "marn_jax.aggregators.registry",
    "register_cue": "marn_jax.faces.cues",
    "register_dataset": "marn_jax.datasets.registry",
    "register_loss": "marn_jax.training.losses.registry",
    "run": "marn_jax.pipeline.experiments",
}


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return import_module("marn_jax.metrics")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'marn_jax' has no attribute {name!r}")
