"""What `marn prepare` says of a dataset."""

from typing import TYPE_CHECKING

from marn_jax.features.store import dataset_label

if TYPE_CHECKING:
    from marn_jax.datasets.base import FaceDataset

_NAMES_SHOWN = 20


def describe(dataset: FaceDataset) -> str:
    """What was found, against the official count, and the media that need a look."""
    found = dataset.summary()
    counts = [
        f"{found[unit]:,} {unit}" + (f" of the official {official:,}" if official else "")
        for unit, official in (("media", dataset.official_media), ("files", dataset.official_files))
    ]
    lines = [
        f"{dataset_label(found)}: {', '.join(counts)}, {found['subjects']:,} subjects, "
        f"{found['frames']:,} faces, {found['frames_without_face']:,} frames without one"
    ]
    lines += [f"  {name}: {why}" for name, whys in found["problems"].items() for why in whys]
    if not all(tally.frames for tally in dataset.tallies):
        lines.append("  Media with no face stay in the protocols, as misses.")
    if others := list(found["other_people"]):
        more = f" and {len(others) - _NAMES_SHOWN:,} more" if others[_NAMES_SHOWN:] else ""
        lines.append(
            f"  Another person was seen, and left out, in {', '.join(others[:_NAMES_SHOWN])}"
            f"{more}; results.json lists them, and `marn detect FILE` shows who is where."
        )
    if dataset.passed_over:
        kinds = ", ".join(f"{count:,} {suffix}" for suffix, count in dataset.passed_over.items())
        why = "do not match data.pattern" if dataset.settings.pattern else "are not media"
        lines.append(f"  Passed over files that {why}: {kinds}.")
    return "\n".join(lines)
