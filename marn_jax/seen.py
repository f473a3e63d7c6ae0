"""Whom and what a model met in training. It is saved with the weights, as hashes."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Seen:
    """Each set holds hashes of people's names and of media's content alike."""

    train: frozenset[str] = frozenset()
    validation: frozenset[str] = frozenset()

    def __or__(self, other: Seen) -> Seen:
        return Seen(self.train | other.train, self.validation | other.validation)

    def barred_from(self, split: str) -> frozenset[str]:
        """Validation people chose the weights, so they cannot test them."""
        return self.train if split == "validation" else self.train | self.validation

    def to_json(self) -> dict[str, str]:
        return {split: " ".join(sorted(hashes)) for split, hashes in vars(self).items()}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Seen:
        return cls(**{split: frozenset(text.split()) for split, text in record.items()})
