"""LFW's ten-fold verification protocol."""

from marn_jax.datasets.base import Medium
from marn_jax.datasets.lfw_photographs import LfwPhotographs
from marn_jax.datasets.pair_lists import read_lfw_pairs
from marn_jax.errors import InputError
from marn_jax.features.protocols import Protocol, named_pairs


class Lfw(LfwPhotographs):
    """Labeled Faces in the Wild: aligned photographs, and the 6,000 official pairs."""

    official_media = 13233

    def list_media(self) -> list[Medium]:
        return [
            Medium(path.stem, person, "still", (path,), split="test")
            for person, paths in self.photographs_by_person().items()
            for path in paths
        ]

    def protocols(self) -> dict[str, Protocol]:
        if not (path := self.find_beside("pairs.txt")):
            raise InputError(f"no pairs.txt in {self.root} or beside it; it comes with LFW")
        names = [medium.name for medium in self.listing]
        pairs = [(a, b, bool(same), int(fold)) for a, b, same, fold, _ in read_lfw_pairs(path)]
        return {"pairs": named_pairs(names, pairs, is_video=False)}
