"""MS-Celeb-1M (Guo et al. 2016) from its TSV and a clean list. Microsoft withdrew it in 2019."""

import base64
import binascii
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
from tqdm import tqdm

from marn_jax.datasets.base import FaceDataset, Medium, held_out
from marn_jax.digests import file_digests
from marn_jax.errors import InputError, UnreadableError
from marn_jax.faces.footage import Frame
from marn_jax.faces.reader import Tally
from marn_jax.faces.stills import read_still
from marn_jax.files import atomic_write, cache_folder, fingerprint, is_whole_archive

# A MID may hold underscores itself, so the greedy first group leaves only the last.
_LISTED = re.compile(
    r"(?:(?P<label>\S+?)[\s/])?(?P<mid>m\.\w+)[/_](?P<rank>\d+)[-_](?P<face>FaceId-\d+)"
)


class MsCeleb(FaceDataset):
    """Stills for training an embedder. Each identity is one medium."""

    signature = "*.tsv"
    instructions = (
        "Microsoft has withdrawn it; if you hold a copy, "
        "give the folder with its one .tsv of faces "
        "and a clean list, such as MS-Celeb-1M_clean_list.txt or the WashList that MARN used"
    )
    frames_per_record = 1
    shares_files = True

    def list_media(self) -> list[Medium]:
        files = (self._table, *self._lists)
        validation = held_out(list(self._offsets), share=0.005)
        return [
            Medium(name, name, "still", files, "validation" if name in validation else "train")
            for name in self._offsets
            if name not in self._in_lfw
        ]

    def crops(self, medium: Medium, tally: Tally) -> Iterator[bytes]:
        def pictures() -> Iterator[Frame]:
            with self._table.open("rb") as file:
                for number, offset in enumerate(self._offsets[medium.name]):
                    file.seek(offset)
                    try:
                        encoded = base64.b64decode(file.readline().rpartition(b"\t")[2])
                        yield Frame(number, 0, read_still(self._table, encoded))
                    except (UnreadableError, binascii.Error) as error:
                        tally.errors.append(f"at byte {offset}: {error}")

        return self.reader.cut(pictures(), tally)

    @cached_property
    def _table(self) -> Path:
        first, *others = sorted(self.root.glob("[!.]*.tsv"))
        if others:
            raise InputError(
                f"{self.root} holds both {first.name} and {others[0].name}; keep one there"
            )
        return first

    @cached_property
    def _lists(self) -> list[Path]:
        def is_list(path: Path) -> bool:
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                return bool(_LISTED.match(file.readline(1000)))

        if not (lists := list(filter(is_list, sorted(self.root.glob("[!.]*.txt"))))):
            raise InputError(f"no clean list in {self.root}; {self.instructions}")
        return lists

    @cached_property
    def _in_lfw(self) -> set[str]:
        """WashList's identities that are also in LFW, which are left out."""
        path = self.root / "msceleb1m_lfw_overlaplist.txt"
        return set(path.read_text("utf-8-sig").split()) if path.exists() else set()

    @cached_property
    def _offsets(self) -> dict[str, np.ndarray]:
        """Where each identity's lines start. Finding out reads the whole table, so it is cached."""
        files = (self._table, *self._lists)
        digests = sorted(file_digests(files, self.root).values())
        cached = cache_folder() / "indexes" / f"ms_celeb-{fingerprint(digests)}.npz"
        if not is_whole_archive(cached):
            groups = self._scan()
            with atomic_write(cached) as file:
                sizes = [len(offsets) for offsets in groups.values()]
                np.savez(
                    file,
                    names=list(groups),
                    sizes=sizes,
                    offsets=np.concatenate(list(groups.values())),
                )
        with np.load(cached) as index:
            parts = np.split(index["offsets"], np.cumsum(index["sizes"])[:-1])
            return dict(zip(index["names"].tolist(), parts, strict=True))

    def _scan(self) -> dict[str, list[int]]:
        labels: dict[bytes, str] = {}
        for path in self._lists:
            for key, label in read_clean_list(path):
                if labels.setdefault(key, label) != label:
                    raise InputError(
                        f"{path} labels a face differently from another list; keep one list"
                    )
        groups, offset = defaultdict(list), 0
        with self._table.open("rb") as file:
            for line in tqdm(file, "index", unit=" faces", disable=None):
                cells = line.split(b"\t", 5)
                if len(cells) == 6 and (
                    found := labels.get(b" ".join((cells[0], cells[1], cells[4])))
                ):
                    groups[found].append(offset)
                offset += len(line)
        if not groups:
            raise InputError(
                f"{self._table} has none of the faces in {self._lists[0].name}; "
                "it needs seven columns"
            )
        return groups


def read_clean_list(path: Path) -> Iterator[tuple[bytes, str]]:
    """Each face's "MID rank FaceId", and its identity: the label before it, else its MID."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            if listed := _LISTED.match(line.strip()):
                yield (
                    " ".join(listed.group("mid", "rank", "face")).encode(),
                    listed["label"] or listed["mid"],
                )
            elif line.strip():
                raise InputError(
                    f"{path}, line {number}: expected a path such as m.03g19n/82-FaceId-0.jpg"
                )
