"""One of our Flax networks with its weights: made new, saved, loaded, or lowered for inference."""

from dataclasses import dataclass, field
from pathlib import Path
from string import digits
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from marn_jax.embedders.networks import NETWORKS, Network
from marn_jax.embedders.preprocessing import Preprocessing
from marn_jax.errors import require_choice
from marn_jax.files import read_json, write_json
from marn_jax.kernels.convolution import lower_kernel
from marn_jax.seen import Seen
from marn_jax.weights import load_tree, save_tree

FORMAT = 1
_RECORDED = ("network", "width", "dimension", "preprocessing", "about")


@dataclass(frozen=True, eq=False)
class Backbone:
    network: str
    width: float
    dimension: int
    preprocessing: Preprocessing
    variables: dict[str, Any] = field(default_factory=dict)
    about: dict[str, Any] = field(default_factory=dict)  # How it was trained.
    seen: Seen | None = None

    @classmethod
    def new(cls, network: str, width: float, dimension: int) -> Backbone:
        """With no weights yet, and the input size of the network's paper."""
        require_choice("backbone.name", network, NETWORKS)
        size = {"sphere": (112, 96), "vgg": (96, 96)}.get(network.rstrip(digits), (112, 112))
        return cls(network, width, dimension, Preprocessing("RGB", 127.5, 128.0, *size))

    @classmethod
    def load(cls, folder: Path) -> Backbone:
        record = read_json(folder / "embedder.json", FORMAT, *_RECORDED)
        preprocessing = Preprocessing(**record["preprocessing"])
        variables = load_tree(folder / "embedder.safetensors", record.get("sha256"))
        return cls(
            record["network"],
            record["width"],
            record["dimension"],
            preprocessing,
            variables,
            record["about"],
            Seen.from_json(record["seen"]) if record.get("seen") else None,
        )

    def save(self, folder: Path) -> None:
        sha256 = save_tree(folder / "embedder.safetensors", self.variables)
        record = {"network": self.network, "width": self.width, "dimension": self.dimension}
        record |= {"preprocessing": self.preprocessing.to_json(), "about": self.about}
        record |= {"sha256": sha256, "seen": self.seen and self.seen.to_json()}
        write_json(folder / "embedder.json", {"format": FORMAT} | record)

    @property
    def crop_size(self) -> tuple[int, int]:
        return self.preprocessing.height, self.preprocessing.width

    def module(self, precision: str = "float32") -> Network:
        return NETWORKS[self.network](
            width=self.width, dimension=self.dimension, precision=precision
        )

    def initialise(self, seed: Any) -> dict[str, Any]:
        example = np.zeros((1, *self.crop_size, 3), np.float32)
        return dict(self.module().init(jax.random.key(seed), example))

    def lowered(self, precision: str) -> dict[str, Any]:
        """The variables, with each convolution's kernel in the form that runs fastest here."""
        flat = flatten_dict(self.variables)
        for path in [path for path, value in flat.items() if value.ndim == 4]:
            keeps_size = not path[-2].endswith("down")
            flat["lowered", *path[1:]] = lower_kernel(
                np.asarray(flat.pop(path)), keeps_size, precision
            )
        return unflatten_dict(flat)
