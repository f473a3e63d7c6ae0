"""Wildest Faces (Yucel et al. 2018). Its release's layout is unknown, so it takes our manifest."""

from marn_jax.datasets.base import FaceDataset, Medium
from marn_jax.datasets.headers import PLURALS
from marn_jax.datasets.manifest import media_of_rows
from marn_jax.datasets.spreadsheet import read_rows


class WildestFaces(FaceDataset):
    """Closed-set recognition of shots. No video spans two splits."""

    signature = "manifest.csv"
    instructions = (
        "request it at ycbilge.github.io/wildestFaces.html, and set data.path to a folder with a "
        "manifest.csv of path, frame, box, subject, clip (the shot), source (its video) and split"
    )
    official_media = 2186
    is_typed_by_hand = True

    def list_media(self) -> list[Medium]:
        path = self.root / self.signature
        # Faces with no subject are the paper's non-targets, which serve detection only.
        rows = [row for row in read_rows(path, ("path",), PLURALS) if row["subject"]]
        for row in rows:
            if not (row["clip"] and row["source"]):
                raise row.error("a target needs its clip (the shot) and its source (the video)")
        media = media_of_rows(rows, path)
        return [medium for medium in media if any(file.exists() for file in medium.files)]
