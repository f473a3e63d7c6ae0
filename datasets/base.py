"""The base of every dataset: list the media, cut their crops in parallel, pack them with TFDS.

TFDS reuses prepared data by name and cannot resume. So a dataset's folder is keyed by a
hash of its files' content and its preprocessing, and the slow work goes first into one atomic file
for each medium, which TFDS then packs.
"""

import abc
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout
from functools import cached_property, partial
from itertools import batched, islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils
from tqdm import tqdm

from marn_jax.datasets import cache_entries
from marn_jax.datasets.cutting import CutMedia
from marn_jax.datasets.medium import Medium
from marn_jax.devices import usable_cores
from marn_jax.digests import file_digest, file_digests
from marn_jax.errors import DamagedError, InputError, require_choice
from marn_jax.faces.reader import FaceReader, Tally
from marn_jax.faces.stills import decode_jpeg
from marn_jax.features.media import KINDS, SPLITS, Media
from marn_jax.features.protocols import Protocol
from marn_jax.files import (
    atomic_write,
    bucket_path,
    cache_folder,
    exclusive,
    fingerprint,
    read_json,
    write_json,
    writing_in,
)
from marn_jax.settings import DataSettings

FORMAT = 1


class FaceDataset(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """A TFDS builder of aligned crops. Most subclasses need only give `list_media`."""

    VERSION = tfds.core.Version("1.0.0")
    code: ClassVar[str] = ""  # The hash of a user's builder, if it cuts crops its own way.
    signature: ClassVar[str] = ""  # A path pattern that every copy has below its root.
    # Where to get the data, and the layout expected.
    instructions: ClassVar[str] = "set data.path to its folder"
    simulated: ClassVar[bool] = False
    official_media: ClassVar[int | None] = None  # How many a whole copy has.
    official_files: ClassVar[int | None] = None  # Where only this count is published.
    is_typed_by_hand: ClassVar[bool] = False  # Whether one person's name may be spelt two ways.
    shares_files: ClassVar[bool] = False  # Whether its media all lie in the same few files.
    frames_per_record: ClassVar[int] = 256  # 1 suits data that is read a frame at a time.

    def __init_subclass__(cls, **options: Any) -> None:
        # TFDS's own registry would refuse a config file that is read twice.
        super().__init_subclass__(skip_registration=True)

    def __init__(self, settings: DataSettings, crop_size: tuple[int, int]):
        _stay_offline()
        self.settings, self.crop_size = settings, crop_size
        # An aligned 112x96 crop is the middle of the 112x112 one, so one prepared copy serves both.
        self._columns = slice(None)
        if settings.align and crop_size == (112, 96):
            self.crop_size, self._columns = (112, 112), slice(8, 104)
        self.passed_over: dict[str, int] = {}  # Files that a scan did not take, by suffix.
        self.root = self.find_root(Path(settings.path).expanduser() if settings.path else None)
        self.listing = self.list_media()
        _require_sound(self.listing, self.name)
        if not self.listing:
            raise InputError(
                f"{self.root} holds none of the media that it lists; {self.instructions}"
            )
        if settings.degrade and (self.simulated or all(m.kind != "video" for m in self.listing)):
            raise InputError(
                f"{self.name} has no real video to make a poor twin of; "
                "drop data.degrade and evaluate.qualities"
            )
        self._digests = file_digests([f for m in self.listing for f in m.files], self.root)
        self.contents = list(map(self._content, self.listing))
        self.key = cache_entries.key_of(self)
        self.folder = cache_folder() / "prepared" / self.key
        self._cut_media = CutMedia(self.folder / "crops")
        cache_entries.discard_if_damaged(self.folder, settings.reader == 1)
        super().__init__(
            data_dir=bucket_path("prepared", self.key) or self.folder, file_format="array_record"
        )

    @abc.abstractmethod
    def list_media(self) -> list[Medium]:
        """Every medium, in a fixed order, without opening any."""

    def find_root(self, path: Path | None) -> Path:
        """The folder that holds `signature`: `data.path`, or one just below it."""
        if path and not self.signature and path.exists():
            return path
        for pattern in (self.signature, f"*/{self.signature}") if path and self.signature else ():
            assert path is not None
            if found := min(path.glob(pattern), default=None):
                return found.parents[self.signature.count("/")]
        where = f"found no {self.name} in {path}" if path else f"{self.name} needs data.path"
        raise InputError(f"{where}; {self.instructions}")

    def crops(self, medium: Medium, tally: Tally) -> Iterable[bytes]:
        """A medium's crops as JPEG, in time order. Called from several threads."""
        return self.reader.crops(medium.files, tally, medium.marks)

    def preprocessing(self) -> dict[str, Any]:
        """All that decides the crops, beyond the source files and the crop size."""
        return self.reader.identity

    def recipe(self) -> dict[str, Any]:
        """All that decides the crops, beyond the source files."""
        return {
            "version": str(self.VERSION),
            "crop_size": self.crop_size,
            "preprocessing": self.preprocessing(),
        } | ({"code": self.code} if self.code else {})

    @cached_property
    def reader(self) -> FaceReader:
        return FaceReader(self.settings, self.crop_size)

    def protocols(self) -> dict[str, Protocol]:
        """The official protocols, over rows of `listing`. Without any, they follow the splits."""
        return {}

    def notes(self) -> list[str]:
        """What a reader of results on this copy should know."""
        return []

    def find_beside(self, name: str) -> Path | None:
        """A protocol file in the root, in `meta_data` below it, or just above it."""
        folders = (self.root, self.root / "meta_data", self.root.parent)
        return next((folder / name for folder in folders if (folder / name).is_file()), None)

    def is_prepared(self) -> bool:
        return (self.folder / "tallies.json").exists() and super().is_prepared()

    def prepare(self, shard: tuple[int, int] = (0, 1)) -> bool:
        """Cuts the i-th of n shares. Once all are cut, packs them and returns true."""
        if shard[1] > 1 and not self.is_prepared():
            self._cut_all(range(shard[0], len(self.listing), shard[1]))
            if not all(map(self._cut_media.has_record, range(len(self.listing)))):
                return self.is_prepared()
        with exclusive(self.folder):
            if not self.is_prepared():
                self._pack(self._cut_all(range(len(self.listing))))
                cache_entries.vouch_for(self.folder)
            shutil.rmtree(self._cut_media.folder, ignore_errors=True)
        return True

    @cached_property
    def tallies(self) -> list[Tally]:
        return [
            Tally(**{k: v for k, v in each.items() if k != "weights"}) for each in self._record()
        ]

    @cached_property
    def cues(self) -> dict[str, np.ndarray]:
        """Each frame's, from the reader. The crops of release 0.1.0 have none."""
        if not (self.folder / "cues.npz").exists():
            return {}
        with np.load(self.folder / "cues.npz") as arrays:
            return dict(arrays)

    def media(self, lengths: np.ndarray | None = None) -> Media:
        """`lengths`, each medium's usable frames, are otherwise those of the prepared crops."""

        def column(name: str) -> np.ndarray:
            return np.array([getattr(medium, name) for medium in self.listing])

        extras = dict.fromkeys(name for medium in self.listing for name in medium.columns)
        return Media(
            names=column("name"),
            lengths=np.array([t.frames for t in self.tallies]) if lengths is None else lengths,
            subjects=column("subject"),
            kinds=column("kind"),
            sources=np.array([medium.source or medium.name for medium in self.listing]),
            splits=column("split"),
            columns={
                name: np.array([medium.columns.get(name, "") for medium in self.listing])
                for name in extras
            },
            contents=np.array(self.contents),
        )

    def summary(self) -> dict[str, Any]:
        """What results should say of this dataset."""
        pairs = list(zip(self.listing, self.tallies, strict=True))
        files = sum(len(medium.files) for medium in self.listing)
        return {
            "name": self.name,
            "degrade": self.settings.degrade,
            "version": str(self.VERSION),
            "fingerprint": self.key,
            "preprocessing": self.preprocessing(),
            "simulated": self.simulated,
            "partial": len(self.listing) < (self.official_media or 0)
            or files < (self.official_files or 0),
            "subjects": len({medium.subject for medium in self.listing}),
            "media": len(self.listing),
            "files": files,
            "frames": sum(tally.frames for tally in self.tallies),
            "frames_without_face": sum(tally.frames_without_face for tally in self.tallies),
            "media_with_other_faces": sum(tally.other_tracks > 0 for tally in self.tallies),
            "other_people": {m.name: t.other_tracks for m, t in pairs if t.other_tracks},
            "problems": {
                m.name: t.errors or ["no face"] for m, t in pairs if t.errors or not t.frames
            },
        }

    def read_jpegs(self, first: int = 0) -> Iterator[bytes]:
        """The crops from frame `first` on, in the order of the media table."""
        source, starts = self._packed
        record = int(np.searchsorted(starts, first, side="right")) - 1
        frames = (jpeg for i in range(record, len(starts) - 1) for jpeg in source[i]["frames"])
        with self._failing_clearly():
            yield from islice(frames, first - starts[record], None)

    def read_crops(self, first: int = 0) -> Iterator[np.ndarray]:
        return map(self._decode, self.read_jpegs(first))

    def read_crop(self, frame: int) -> np.ndarray:
        return next(self.read_crops(frame))

    def _decode(self, jpeg: bytes) -> np.ndarray:
        return decode_jpeg(jpeg)[:, self._columns]

    def format_1_weights(self) -> np.ndarray | None:
        """Release 0.1.0 multiplied IJB's embeddings by these, and its workdirs count on that."""
        weights = [weight for tally in self._record() for weight in tally.get("weights", ())]
        return np.array(weights, np.float32) if weights else None

    def _record(self) -> list[dict[str, Any]]:
        return read_json(self.folder / "tallies.json", FORMAT, "tallies")["tallies"]

    @cached_property
    def _packed(self) -> tuple[Any, np.ndarray]:
        """The TFDS records, and the number of each one's first frame."""
        sizes = [
            min(self.frames_per_record, tally.frames - start)
            for tally in self.tallies
            for start in range(0, tally.frames, self.frames_per_record)
        ]
        # Read afresh, since another process may have packed it after this builder was made.
        with self._failing_clearly():
            source = tfds.builder_from_directory(self.data_dir).as_data_source(split="media")
        return source, np.cumsum([0, *sizes])

    @contextmanager
    def _failing_clearly(self) -> Iterator[None]:
        """For the packs that have no hashes beside them: a bucket's, and release 0.1.0's."""
        try:
            yield
        except (RuntimeError, OSError, IndexError, ValueError) as error:
            raise DamagedError(
                f"cannot read {self.data_dir} ({str(error)[:60]}); if that lasts, delete it"
            ) from error

    def _content(self, medium: Medium) -> str:
        """Alike for copies and links, in any dataset."""
        parts = [
            [self._digests[f] for f in medium.files],
            cache_entries.marks_digests(medium.marks),
        ]
        if self.shares_files or (self.simulated and medium.kind == "video"):
            parts.append([self.name, medium.name])
        return fingerprint(parts)

    def _cut_all(self, rows: range) -> list[dict[str, Any]]:
        pool = ThreadPoolExecutor(usable_cores())
        try:
            return list(tqdm(pool.map(self._cut, rows), "prepare", len(rows), disable=None))
        finally:
            pool.shutdown(cancel_futures=True)

    def _cut(self, row: int) -> dict[str, Any]:
        medium = self.listing[row]

        def require_unchanged() -> None:
            for file in () if self.shares_files else medium.files:
                if file_digest(file) != self._digests[file]:
                    raise InputError(f"{file} changed or went away while it was read; run again")

        read = partial(self.crops, medium)
        return self._cut_media.tally(row) or self._cut_media.cut(row, read, require_unchanged)

    def _pack(self, tallies: list[dict[str, Any]]) -> None:
        if not any(tally["frames"] for tally in tallies):
            shutil.rmtree(self._cut_media.folder)
            reason = next(iter(tallies[0]["errors"]), f"no face in {self.listing[0].name}")
            raise InputError(f"nothing usable in {self.root}; for example, {reason}")
        write_json(self.folder / "tallies.json", {"format": FORMAT, "tallies": tallies})
        with atomic_write(self.folder / "cues.npz") as file:
            cues = self._cut_media.cues([tally["frames"] for tally in tallies])
            np.savez(file, allow_pickle=False, **cues)
        # TFDS would announce a download that it does not make.
        with redirect_stdout(None), writing_in(self.folder):
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            self.download_and_prepare(download_config=config)

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "medium": tfds.features.Text(),
            "subject": tfds.features.Text(),
            "frames": tfds.features.Sequence(tfds.features.Tensor(shape=(), dtype=np.str_)),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {"media": self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[int, dict[str, Any]]]:
        return enumerate(self._records())

    def _records(self) -> Iterator[dict[str, Any]]:
        for row, (medium, tally) in enumerate(zip(self.listing, self.tallies, strict=True)):
            if not tally.frames:
                continue
            for frames in batched(self._cut_media.crops(row), self.frames_per_record):
                yield {"medium": medium.name, "subject": medium.subject, "frames": list(frames)}


def _require_sound(listing: list[Medium], dataset: str) -> None:
    """A builder may be a user's."""
    if not isinstance(listing, list) or not all(isinstance(each, Medium) for each in listing):
        raise InputError(f"list_media of {dataset} must return a list of Medium")
    for medium in listing:
        require_choice(f"kind of {medium.name}", medium.kind, KINDS)
        require_choice(f"split of {medium.name}", medium.split or "test", SPLITS)
        files = medium.files if isinstance(medium.files, tuple | list) else ()
        if not (files and isinstance(files[0], Path) and isinstance(medium.subject, str)):
            raise InputError(
                f"{dataset}: {medium.name} needs a tuple of Path as files, and text as subject"
            )


def held_out(subjects: list[str], share: float) -> set[str]:
    """The subjects that a training set keeps for validation: two at least, chosen by a hash."""
    distinct = sorted(set(subjects), key=fingerprint)
    return set(distinct[: max(round(share * len(distinct)), 2)] if len(distinct) >= 4 else [])


def _stay_offline() -> None:
    """TFDS would otherwise look datasets up in cloud buckets and community catalogues."""
    gcs_utils._is_gcs_disabled = True
    tfds.core.visibility.set_availables([tfds.core.visibility.DatasetType.TFDS_PUBLIC])
    tfds.disable_progress_bar()
