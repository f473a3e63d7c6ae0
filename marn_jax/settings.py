"""Every field of a config, with its default. docs/configuration.md explains them."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from marn_jax.errors import InputError, require_choice

READER = 2  # The version of `faces/`. It goes up with any change to the crops that a file gives.
QUALITIES: dict[str, Any] = {"sharp": "", "small": "small", "approach": "approach"}  # -> degrade

Optimizer = Literal["adam", "adamw", "sgd", "rmsprop"]


def _require_at_least(section: Any, prefix: str, **least: float) -> None:
    for name, bound in least.items():
        value = getattr(section, name)
        if value is not None and value < bound:
            raise InputError(f"{prefix}{name} must be at least {bound}, not {value}")


def _require_at_most(section: Any, prefix: str, **most: float) -> None:
    for name, bound in most.items():
        if getattr(section, name) > bound:
            raise InputError(
                f"{prefix}{name} may be up to {bound:,}, not {getattr(section, name):,}"
            )


@dataclass(frozen=True)
class DataSettings:
    name: str = "features"
    path: str = ""
    closed_set: bool = False  # Classify the training people, instead of matching unseen ones.
    # Deals the splits where none are given. Unset, it is 0, or all are tested if nothing trains.
    split_seed: int | None = None
    pattern: str = ""  # Of a folder's paths, such as "{camera}/{subject}/{frame}.pgm".
    detector: str = "yunet"  # Or "mtcnn", or "mtcnn=FOLDER".
    cropped: bool = False  # Each picture is already a face's box, so there is no search.
    align: bool = True
    frame_step: int = 1
    degrade: Literal["", "small", "approach"] = ""  # Read each video's poor twin instead.
    reader: int = READER  # A workdir keeps to the one that it began with.
    columns: tuple[str, ...] = ()  # "NAME=position", where an official table differs from ours.

    @property
    def has_pictures(self) -> bool:
        return self.name not in ("features", "quickstart")

    def __post_init__(self) -> None:
        _require_at_least(self, "data.", frame_step=1, split_seed=0)


@dataclass(frozen=True)
class OtherData:
    """A further dataset. A field left unset follows the `data` section."""

    name: str  # "name=path" is short for both fields.
    path: str | None = None
    split_seed: int | None = None
    pattern: str | None = None
    detector: str | None = None
    cropped: bool | None = None
    align: bool | None = None
    frame_step: int | None = None
    degrade: Literal["", "small", "approach"] = ""
    columns: tuple[str, ...] | None = None

    def beside(self, own: DataSettings) -> DataSettings:
        if self.name != own.name and own.name in ("ijbs", "umdfaces"):
            own = replace(own, columns=())  # They name the columns of its own tables.
        given = {name: value for name, value in vars(self).items() if value is not None}
        return replace(own, closed_set=False, **given)

    @staticmethod
    def expand(section: dict[str, Any]) -> dict[str, Any]:
        name, _, path = str(section.get("name", "")).partition("=")
        return section | {"name": name, "path": section.get("path") or path or None}


@dataclass(frozen=True)
class EmbedderSettings:
    name: str = "sface"  # Or a file of weights, a trained workdir, or "hf://owner/repository/file".
    preset: str | None = None
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    flip: bool = False  # Average each crop's embedding with its mirror image's.


@dataclass(frozen=True)
class LoopSettings:
    steps: int = 300
    checkpoint_every: int = 100
    validate_every: int = 50


@dataclass(frozen=True)
class TrainSettings(LoopSettings):
    data: OtherData | None = None  # Another dataset to train on.
    subjects: int = 128
    templates: int = 3
    stills: int = 1
    loss_options: dict[str, Any] = field(default_factory=dict)  # The loss's own fields.
    group_rates: dict[str, float] = field(default_factory=dict)  # Beside the recipe's.
    # Left at None, these follow the method's own `Recipe`, which explains them.
    loss: str | None = None
    margin: float | None = None
    scale: float | None = None
    optimizer: Optimizer | None = None
    learning_rate: float | None = None
    projection_rate: float | None = None
    schedule: Literal["constant", "cosine"] | None = None
    warmup: int | None = None
    weight_decay: float | None = None
    clip_norm: float | None = None
    augment: tuple[Literal["lengths", "wrong_person", "stalls"], ...] | None = None
    frames: int | None = None
    fallback: bool | None = None  # Keep the average instead, unless it is clearly beaten.

    def __post_init__(self) -> None:
        _require_at_least(self, "train.", checkpoint_every=1, validate_every=1, frames=1)
        _require_at_least(self, "train.", steps=0, subjects=1, templates=1, stills=0)
        _require_at_least(self, "train.", margin=0, scale=0, learning_rate=0, projection_rate=0)
        _require_at_least(self, "train.", warmup=0, weight_decay=0, clip_norm=0)
        if negative := [name for name, rate in self.group_rates.items() if rate < 0]:
            raise InputError(f"train.group_rates.{negative[0]} must be at least 0")
        _require_at_most(self, "train.", templates=64, stills=64)


@dataclass(frozen=True)
class BackboneSettings(LoopSettings):
    """With a `name`, or with `fine_tune`, the experiment first trains its own embedder."""

    name: str = ""  # Such as "sphere64", "iresnet50" or "vgg16".
    fine_tune: bool = False  # Start from the `embedder` section's weights instead.
    width: float = 1.0  # Multiplies every layer's channels.
    dimension: int = 512
    data: OtherData | None = None  # Else the experiment's own.
    monitor: OtherData | None = None  # A verification set to log as it goes, such as "lfw=path".
    loss: str = "cosface"
    margin: float | None = None  # Of a built-in loss; its usual one unless given.
    scale: float = 64.0
    loss_options: dict[str, Any] = field(default_factory=dict)
    batch: int = 512
    optimizer: Optimizer = "sgd"
    learning_rate: float = 0.1
    weight_decay: float = 5e-4

    def __post_init__(self) -> None:
        _require_at_least(self, "backbone.", checkpoint_every=1, validate_every=1, steps=0)
        _require_at_least(self, "backbone.", batch=2, dimension=2, width=1 / 64, learning_rate=0)
        _require_at_most(self, "backbone.", batch=65_536, dimension=16_384, width=8)


@dataclass(frozen=True)
class EvaluateSettings:
    split: Literal["test", "validation"] = "test"
    protocols: tuple[str, ...] = ()  # Empty: the dataset's usual ones.
    pairs: str = ""  # A file that lists your own.
    also: tuple[OtherData, ...] = ()  # Other datasets to score.
    # Such as "small_to_sharp": which twins of the videos serve as probes, and as the gallery.
    qualities: tuple[str, ...] = ()
    convention: Literal["strict", "ijbs", "insightface"] = "strict"
    robustness: bool = False
    save_scores: bool = False  # Write every pair's score, even where there are millions.

    def __post_init__(self) -> None:
        choices = [f"{probes}_to_{gallery}" for probes in QUALITIES for gallery in QUALITIES]
        for pair in self.qualities:
            require_choice("evaluate.qualities", pair, choices)
        names = [other.name for other in self.also]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(
                f"evaluate.also names {twice[0]} twice; score the second in another run"
            )
        if self.qualities and self.robustness:
            raise InputError("evaluate.robustness takes one quality; choose it with data.degrade")


@dataclass(frozen=True)
class DetectSettings:
    detectors: tuple[str, ...] = ("yunet",)
    predictions: tuple[str, ...] = ()  # Other detectors' files, as "NAME=PATH".
    threshold: float = 0.05  # AP needs the weak detections too.
    # Variances of the Laplacian that part severe, high, medium and low blur. The paper's own
    # are unpublished.
    blur_thresholds: tuple[float, ...] = (25.0, 100.0, 400.0)

    def __post_init__(self) -> None:
        _require_at_least(self, "detect.", threshold=0)
        if len(self.blur_thresholds) != 3 or sorted(self.blur_thresholds) != list(
            self.blur_thresholds
        ):
            raise InputError("detect.blur_thresholds must be three numbers in rising order")


@dataclass(frozen=True)
class ReportSettings:
    reference: str = ""  # The row that the others are compared with; else the last.
    resamples: int = 1000

    def __post_init__(self) -> None:
        _require_at_least(self, "report.", resamples=100)
        _require_at_most(self, "report.", resamples=20_000)


@dataclass(frozen=True)
class SweepSettings:
    """Each variant is run at each point of the grid, with each seed."""

    variants: dict[str, Any] = field(default_factory=dict)  # label -> {field: value}
    grid: dict[str, Any] = field(default_factory=dict)  # field -> values
    seeds: tuple[int, ...] = ()


@dataclass(frozen=True)
class Experiment:
    seed: int = 0
    data: DataSettings = DataSettings()
    embedder: EmbedderSettings = EmbedderSettings()
    # The method's name, and any of its module's fields.
    model: dict[str, Any] = field(default_factory=lambda: {"name": "marn_plus"})
    baselines: tuple[str, ...] = ()  # Methods to train and report beside it.
    pretrained: str = ""  # "sface" or a workdir, whose method is loaded instead of the model.
    backbone: BackboneSettings = field(default_factory=BackboneSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    evaluate: EvaluateSettings = EvaluateSettings()
    detect: DetectSettings = DetectSettings()
    report: ReportSettings = ReportSettings()
    sweep: SweepSettings = field(default_factory=SweepSettings)

    @property
    def trains_embedder(self) -> bool:
        return bool(self.backbone.name or self.backbone.fine_tune)

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**31:
            raise InputError(f"seed must be from 0 to {2**31 - 1}, not {self.seed}")
