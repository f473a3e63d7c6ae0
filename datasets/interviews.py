"""Real video to test on: any tree of `subject/video`, such as VoxCeleb's."""

import re
from dataclasses import replace

from marn_jax.datasets.base import Medium
from marn_jax.datasets.folder import Folder
from marn_jax.faces.formats import by_number


class Interviews(Folder):
    """Half the people are for validation and half for the test. Nobody is for training."""

    instructions = (
        "set data.path to a folder of subject/video.mp4 or subject/recording/video.mp4; "
        "docs/datasets.md says where to find one"
    )

    def list_media(self) -> list[Medium]:
        media = super().list_media()
        splits = _halves(sorted({medium.subject for medium in media}, key=by_number))
        return [
            replace(
                medium, split=medium.split or splits[medium.subject], source=self._source(medium)
            )
            for medium in media
        ]

    def _source(self, medium: Medium) -> str:
        """Clips in one folder below their subject's are cuts of one recording, and never pair."""
        if medium.source or self.settings.pattern:
            return medium.source
        folder = medium.name.rpartition("/")[0]
        return folder if folder.count("/") > bool(medium.split) else ""


def _halves(subjects: list[str]) -> dict[str, str]:
    """Odd numbers are for validation. People who have no numbers are dealt in turn."""
    endings = [re.search(r"\d$", subject) for subject in subjects]
    numbers = [int(ending[0]) for ending in endings if ending]
    if len(numbers) < len(subjects):
        numbers = list(range(1, len(subjects) + 1))
    return {s: "validation" if n % 2 else "test" for s, n in zip(subjects, numbers, strict=True)}
