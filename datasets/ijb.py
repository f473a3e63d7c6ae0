"""IJB-B (Whitelam et al. 2017) and IJB-C (Maze et al. 2018), as InsightFace packages them."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from marn_jax.datasets.base import FaceDataset, Medium
from marn_jax.datasets.official_files import read_columns
from marn_jax.errors import InputError
from marn_jax.faces.footage import Marks
from marn_jax.features.protocols import Identification, MediaGroups, Protocol, Verification


class Ijbb(FaceDataset):
    """Template verification (1:1) and identification (1:N). A medium is a template's media id."""

    signature = "meta/ijbb_face_tid_mid.txt"
    instructions = (
        "NIST stopped distributing it in 2023; if you hold InsightFace's package, "
        "set data.path to its folder with loose_crop and meta"
    )
    official_files = 227_630

    def list_media(self) -> list[Medium]:
        names, templates, media_ids = self._table("face_tid_mid.txt", str).T
        points = self._table("name_5pts_score.txt", float, range(1, 12))
        if len(points) != len(names):
            raise InputError(
                f"the two lists of faces in {self.root / 'meta'} differ in length; restore them"
            )
        groups = defaultdict(list)
        for row, (name, template, media_id) in enumerate(
            zip(names, templates, media_ids, strict=True)
        ):
            if (self.root / "loose_crop" / name).exists():
                groups[int(template), media_id].append(row)
        subjects = {
            template: subject for table in self._lists for template, subject in table.items()
        }
        return [
            Medium(
                f"{template}:{media_id}",
                subjects.get(template, f"template {template}"),
                "video" if len(rows) > 1 else "still",
                tuple(self.root / "loose_crop" / names[row] for row in rows),
                "test",
                marks=Marks(
                    np.arange(len(rows)),
                    None,
                    points[rows, :10].reshape(-1, 5, 2),
                    points[rows, 10],
                ),
            )
            for (template, media_id), rows in groups.items()
        ]

    def protocols(self) -> dict[str, Protocol]:
        members = defaultdict(list)
        for row, medium in enumerate(self.listing):
            members[int(medium.name.partition(":")[0])].append(row)

        def templates(ids: Any) -> MediaGroups:
            groups = [members[template] for template in ids]
            return MediaGroups.of(
                groups, [any(self.listing[r].kind == "video" for r in g) for g in groups]
            )

        table = self._table("template_pair_label.txt", np.int32)
        places = np.full(max(table[:, :2].max(), *members) + 1, -1, np.int32)
        places[list(members)] = np.arange(len(members))
        pairs = places[table[:, :2]]
        present = (pairs[:, 0] >= 0) & (pairs[:, 1] >= 0)
        protocols: dict[str, Protocol] = {}
        if len(np.unique(table[present, 2])) == 2:
            protocols["verification"] = Verification(
                templates(members), pairs[present], table[present, 2] == 1
            )
        if self._lists:
            probes, first, second = ([t for t in listed if t in members] for listed in self._lists)
            parts = np.repeat([0, 1], [len(first), len(second)])
            if probes and len(parts):
                protocols["identification"] = Identification(
                    templates(probes), templates(first + second), parts
                )
        return protocols

    @cached_property
    def _lists(self) -> list[dict[int, str]]:
        """Template to subject, for the probes and the two galleries; or nothing, without them."""
        meta = self.root / "meta"
        paths = [
            *meta.glob(f"{self.name}_1N_probe_mixed.csv"),
            *sorted(meta.glob(f"{self.name}_1N_gallery_[SG][12].csv")),
        ]
        columns: Any = {"TEMPLATE_ID": (0, int), "SUBJECT_ID": (1, str)}
        return (
            [dict(map(tuple, read_columns(path, columns))) for path in paths]
            if len(paths) == 3
            else []
        )

    def _table(self, name: str, dtype: Any, columns: Any = range(3)) -> np.ndarray:
        path: Path = self.root / "meta" / f"{self.name}_{name}"
        try:
            return np.loadtxt(path, dtype, usecols=columns, ndmin=2)
        except (ValueError, FileNotFoundError) as error:
            raise InputError(f"{path} is missing or damaged ({error}); restore it") from error


class Ijbc(Ijbb):
    """Template verification (1:1) and identification (1:N). A medium is a template's media id."""

    signature = "meta/ijbc_face_tid_mid.txt"
    official_files = 469_375
