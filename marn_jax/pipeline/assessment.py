"""The protocols that an experiment is scored on, over all its datasets."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from marn_jax.errors import InputError, require_choice
from marn_jax.features.derived import DERIVED, all_pairs, derive_protocols
from marn_jax.features.media import SPLITS, Media
from marn_jax.features.protocols import AllPairs, Identification, Protocol, media_of, without
from marn_jax.features.roles import probe_to_gallery, roles_of
from marn_jax.pipeline.audit import Audit, TestSet
from marn_jax.pipeline.job import Job
from marn_jax.settings import DataSettings, EvaluateSettings


@dataclass(frozen=True, eq=False)
class Trial:
    """A protocol, and the data of its two sides: one dataset, or two twins with the same media."""

    protocol: Protocol
    probes: DataSettings
    gallery: DataSettings
    left_out: int  # People of the split who take no part.
    copies: int


def plan_trials(job: Job, audit: Audit) -> dict[str, Trial]:
    """By the names under which they are reported, the experiment's own data first."""
    settings, sections = job.experiment.evaluate, job.sections
    official = [name for test in audit.tests.values() for name in test.dataset.protocols]
    for name in settings.protocols:
        require_choice(
            "protocol", name, [*official, *DERIVED, "pairs", "own_pairs", "probe_to_gallery"]
        )
    trials = _trials(audit.tests[sections.own], sections.own, settings)
    if settings.qualities:
        media, plain, trials = audit.tests[sections.own].media, trials, {}
        for pair in settings.qualities:
            probes, gallery = (sections.twins[quality] for quality in pair.split("_to_"))
            for name, trial in _between_twins(plain, media, pair).items():
                trials[f"{pair}/{name}"] = replace(trial, probes=probes, gallery=gallery)
    for data in sections.also:
        others = _trials(audit.tests[data], data, replace(settings, pairs=""))
        trials |= {f"{data.name}/{name}": trial for name, trial in others.items()}
    return trials


def _trials(test: TestSet, data: DataSettings, settings: EvaluateSettings) -> dict[str, Trial]:
    media, split, wanted = test.usable, settings.split, settings.protocols
    own = _own_protocols(test, data, settings)
    protocols = {name: protocol for name, (protocol, _) in own.items()}
    rows = {name: listed for name, (_, listed) in own.items()}
    takes_others = wanted or not own
    if takes_others and test.dataset.protocols and split == "test":
        listed = {n: p for n, p in test.dataset.protocols.items() if not wanted or n in wanted}
        protocols |= {name: without(protocol, test.seen) for name, protocol in listed.items()}
        rows |= {name: media_of(protocol) for name, protocol in listed.items()}
    elif takes_others:
        derived = derive_protocols(media, split, data.closed_set, wanted)
        protocols |= derived
        rows |= dict.fromkeys(derived, np.flatnonzero(test.media.splits == split))
    trials = {
        name: Trial(
            protocol,
            data,
            data,
            _people(media, rows[name]) - _people(media, media_of(protocol)),
            int(test.copies.sum()),
        )
        for name, protocol in protocols.items()
        if protocol
    }
    if trials:
        return trials
    name = test.dataset.about["name"]
    if test.seen.any():
        raise InputError(
            f"a method has met {_people(media, test.seen):,} of the {split} people of {name} in "
            "training, and too few are left; score other people, or rename these if they are "
            "others with the same ids"
        )
    counts = ", ".join(f"{_people(media, media.splits == each)} {each}" for each in SPLITS)
    raise InputError(
        f"too few subjects in the {split} split of {name} (it has {counts}; evaluate.split "
        "chooses); it needs two, each with templates from two sources that are not copies, of the "
        "kinds that evaluate.protocols asks for"
    )


def _own_protocols(
    test: TestSet, data: DataSettings, settings: EvaluateSettings
) -> dict[str, tuple[Protocol | None, np.ndarray]]:
    """The user's own lists, less the people whom a method has met, and all the media listed."""
    media, own = test.media, {}
    barred = (
        test.met | (media.splits != "validation") if settings.split == "validation" else test.met
    )
    if settings.pairs:
        from marn_jax.datasets.pair_lists import read_own_pairs

        if data.closed_set:
            raise InputError("a closed set has no pairs; drop evaluate.pairs or data.closed_set")
        pairs = read_own_pairs(Path(settings.pairs).expanduser(), media)
        name = "own_pairs" if "pairs" in test.dataset.protocols else "pairs"
        own[name] = without(pairs, barred), media_of(pairs)
    is_wanted = "probe_to_gallery" in settings.protocols or not (
        settings.protocols or settings.split == "validation"
    )
    if (
        is_wanted
        and data.reader > 1
        and not data.closed_set
        and (roles := roles_of(media)) is not None
    ):
        own["probe_to_gallery"] = (
            probe_to_gallery(media, roles, ~(barred | test.copies)),
            np.flatnonzero(roles != ""),
        )
    for name, (protocol, rows) in own.items():
        if not protocol:
            needs = (
                "two people in the gallery, and a probe of one"
                if name == "probe_to_gallery"
                else "both kinds of pair"
            )
            lost = _people(media, rows[barred[rows]])
            why = (
                f", once {lost:,} people who were trained on or are of another split are left out"
                if lost
                else ""
            )
            raise InputError(f"{name} needs {needs}, which {test.dataset.about['name']} lacks{why}")
    return own


def _people(media: Media, rows: np.ndarray) -> int:
    return len(np.unique(media.subject_ids[rows]))


def _between_twins(trials: dict[str, Trial], media: Media, pair: str) -> dict[str, Trial]:
    """Stills have no twins, and must not be scored under a twin's name."""

    def of_videos(trial: Trial) -> Trial | None:
        protocol = trial.protocol
        if isinstance(protocol, AllPairs):
            rows = protocol.templates.media
            videos = all_pairs(media, rows[media.is_video[rows]])
            lost = _people(media, rows) - _people(media, rows[media.is_video[rows]])
            return (
                replace(trial, protocol=videos, left_out=trial.left_out + lost) if videos else None
            )
        if isinstance(protocol, Identification):
            sides = (protocol.probes, protocol.gallery)
        else:
            sides = (protocol.templates, protocol.templates)
        poor = [side for side, q in zip(sides, pair.split("_to_"), strict=True) if q != "sharp"]
        return trial if all(media.is_video[side.media].all() for side in poor) else None

    kept = {name: own for name, trial in trials.items() if (own := of_videos(trial))}
    if not kept:
        raise InputError(
            f"{pair} cannot be scored with {', '.join(trials)}, as "
            "stills have no twins; take it out of evaluate.qualities, or choose a protocol of clips"
        )
    return kept
