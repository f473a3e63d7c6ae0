"""What a network expects of a crop. It travels with the weights, and is never guessed."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from marn_jax.errors import InputError, require_choice
from marn_jax.fields import build


@dataclass(frozen=True)
class Preprocessing:
    """The network sees `(pixel - offset) / scale`, in `colours` order.

    The crop is aligned to the five-point template, scaled to `height` and centred in `width`.
    """

    colours: Literal["RGB", "BGR"]
    offset: float
    scale: float
    height: int = 112
    width: int = 112

    def apply(self, crops: Any) -> Any:
        pixels = (crops.astype("float32") - self.offset) / self.scale
        return pixels[..., ::-1] if self.colours == "BGR" else pixels


PRESETS = {
    "sface": Preprocessing("RGB", 0.0, 1.0),  # Its graph does its own scaling.
    "insightface": Preprocessing("RGB", 127.5, 127.5),
    "adaface": Preprocessing("BGR", 127.5, 127.5),
    "cvlface": Preprocessing("RGB", 127.5, 127.5),
    "sphereface": Preprocessing("BGR", 127.5, 128.0, width=96),
}


def preset_named(preset: str | None, weights: Path) -> Preprocessing:
    """One of `PRESETS`, or a JSON file of a `Preprocessing`'s fields."""
    if preset is None:
        raise InputError(
            f"{weights} needs a preset for its preprocessing: {', '.join(PRESETS)}, or a .json file"
        )
    if not preset.endswith(".json"):
        require_choice("preset", preset, PRESETS)
        return PRESETS[preset]
    try:
        return build(Preprocessing, json.loads(Path(preset).expanduser().read_bytes()))
    except (ValueError, TypeError, OSError) as error:
        raise InputError(
            f"{preset} must be JSON with colours, offset, scale, height and width ({error})"
        ) from error
