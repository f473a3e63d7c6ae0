"""InsightFace's RecordIO packs (MS1MV2, MS1MV3, Glint360K, WebFace4M), read without MXNet."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import IO, Any

import numpy as np

from marn_jax.datasets.base import FaceDataset, Medium, held_out
from marn_jax.errors import InputError, UnreadableError
from marn_jax.faces.reader import Tally
from marn_jax.faces.stills import encode_jpeg, read_still

_MAGIC = struct.pack("<I", 0xCED7230A)


class Recordio(FaceDataset):
    """Aligned 112x112 stills for training an embedder. Each identity is one medium."""

    signature = "train.rec"
    instructions = (
        "InsightFace lists its packs, for non-commercial research, under recognition/_datasets_ "
        "at github.com/deepinsight/insightface; give the folder with train.rec and train.idx"
    )
    frames_per_record = 1
    shares_files = True

    def list_media(self) -> list[Medium]:
        files = (self.root / "train.rec", self.root / "train.idx")
        validation = held_out(list(self._offsets), share=0.005)
        return [
            Medium(name, name, "still", files, "validation" if name in validation else "train")
            for name in self._offsets
        ]

    def preprocessing(self) -> dict[str, Any]:
        return {"aligned": "by the pack's makers"}

    def crops(self, medium: Medium, tally: Tally) -> Iterator[bytes]:
        with medium.files[0].open("rb") as file:
            for offset in self._offsets[medium.name]:
                try:
                    encoded = read_record(file, offset)[1]
                    picture = read_still(medium.files[0], encoded)
                except UnreadableError as error:
                    tally.errors.append(f"at byte {offset}: {error}")
                    continue
                if picture.shape[:2] != self.crop_size:
                    raise InputError(
                        f"{file.name} holds crops of {picture.shape[:2]}, "
                        f"and the embedder takes {self.crop_size}"
                    )
                yield encoded if encoded.startswith(b"\xff\xd8") else encode_jpeg(picture)

    @cached_property
    def _offsets(self) -> dict[str, Any]:
        """Where each identity's pictures start. Record 0 may point to a table of identities."""
        index = self.root / "train.idx"
        try:
            keys, places = np.loadtxt(index, np.int64, ndmin=2).T
            offsets = np.full(keys.max() + 1, -1)
            offsets[keys] = places
        except ValueError as error:
            raise InputError(
                f"{index} must hold a key and an offset on each line; restore it"
            ) from error
        groups = defaultdict(list)
        with (self.root / "train.rec").open("rb") as file:
            labels, picture = read_record(file, offsets[0]) if offsets[0] >= 0 else ((), b"none")
            has_table = not picture and len(labels) == 2 and labels[0] < labels[1]
            # The table is float32, so beyond 2**24 keys only the pictures' own labels are exact.
            if has_table and labels[1] <= len(offsets) <= 2**24:
                ranges = (read_record(file, offsets[key])[0] for key in range(*map(int, labels)))
                runs = [offsets[int(first) : int(stop)] for first, stop in ranges]
                return {str(int(read_record(file, run[0])[0][0])): run for run in runs if len(run)}
            for offset in offsets[offsets >= 0]:
                labels, picture = read_record(file, offset)
                if picture:
                    groups[str(int(labels[0]))].append(offset)
        return dict(groups)


def read_record(file: IO[bytes], offset: int) -> tuple[tuple[float, ...], bytes]:
    """A record's labels and encoded picture. It was cut wherever it held the magic number."""
    pieces, code = [], 1
    try:
        if offset < 0:
            raise ValueError("no such key")
        file.seek(offset)
        while code in (1, 2):
            magic, word = struct.unpack("<4sI", file.read(8))
            code, length = word >> 29, word & (1 << 29) - 1
            pieces.append(file.read(length + -length % 4)[:length])
            if magic != _MAGIC or len(pieces[-1]) != length:
                raise struct.error("bad framing")
        payload = _MAGIC.join(pieces)
        count, label, _, _ = struct.unpack_from("<IfQQ", payload)
        return struct.unpack_from(f"<{count}f", payload, 24) or (label,), payload[24 + 4 * count :]
    except (struct.error, ValueError) as error:
        raise UnreadableError(
            f"{getattr(file, 'name', 'the pack')} is damaged at byte {offset}"
        ) from error
