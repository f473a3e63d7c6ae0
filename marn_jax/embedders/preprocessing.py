"""What a network expects of a crop. It travels with the weights, and is never guessed."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from marn_jax.errors import InputError, require_choice
from marn_jax.fields import as_sequence, build, convert

PerChannel = float | tuple[float, ...]  # One value for all channels, or one for each.


@dataclass(frozen=True)
class Preprocessing:
    """The network sees `(pixel - offset) / scale`, in `colours` order.

    Three offsets or scales are in `colours` order too, as the network's own code lists them.
    The crop is aligned to the five-point template, scaled to `height` and centred in `width`.
    """

    colours: Literal["RGB", "BGR"]
    offset: PerChannel
    scale: PerChannel
    height: int = 112
    width: int = 112

    def __post_init__(self) -> None:
        # One spelling for each meaning, since the fields are part of every cache key.
        for name in ("offset", "scale"):
            values = tuple(convert(item, float, name) for item in as_sequence(getattr(self, name)))
            if len(values) not in (1, 3):
                raise InputError(f"{name} must be one number or three, not {len(values)}")
            object.__setattr__(self, name, values[0] if len(set(values)) == 1 else values)
        if not np.all(self.scale) or min(self.height, self.width) < 1:
            raise InputError("scale must not be 0, and height and width must be positive")

    def apply(self, crops: Any) -> Any:
        """uint8 RGB `[..., 3]`, in NumPy or JAX, to the network's float32 input."""
        ordered = crops[..., ::-1] if self.colours == "BGR" else crops
        offset, scale = (np.array(each, np.float32) for each in (self.offset, self.scale))
        return (ordered.astype("float32") - offset) / scale

    def to_json(self) -> dict[str, Any]:
        """The fields as JSON gives them back, so that a stored copy compares equal."""
        return json.loads(json.dumps(asdict(self)))


PRESETS = {
    "sface": Preprocessing("RGB", 0.0, 1.0),  # Its graph does its own scaling.
    "insightface": Preprocessing("RGB", 127.5, 127.5),
    "adaface": Preprocessing("BGR", 127.5, 127.5),
    "cvlface": Preprocessing("RGB", 127.5, 127.5),
    "sphereface": Preprocessing("BGR", 127.5, 128.0, width=96),
    # Oxford's MatConvNet and PyTorch releases. Its Caffe and Torch ones take BGR.
    "vggface": Preprocessing("RGB", (129.1863, 104.7624, 93.594), 1.0, 224, 224),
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
