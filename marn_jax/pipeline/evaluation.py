"""The last stages: scoring each saved method, and reporting."""

from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from marn_jax.devices import is_leader, shared_folder, wait_for_hosts
from marn_jax.embedders.embedder import embedder_key
from marn_jax.errors import InputError
from marn_jax.evaluation.conventions import CONVENTIONS
from marn_jax.evaluation.details import with_details
from marn_jax.evaluation.outcome import Outcome
from marn_jax.evaluation.robustness import robustness_curves
from marn_jax.evaluation.scorer import Scorer
from marn_jax.features.protocols import Identification, digest
from marn_jax.features.store import FeatureStore
from marn_jax.files import fingerprint
from marn_jax.inference.saved import load_aggregator, weights_key
from marn_jax.inference.trained import Aggregator
from marn_jax.pipeline.assessment import Trial
from marn_jax.pipeline.audit import Audit, content_key
from marn_jax.pipeline.job import Job
from marn_jax.pipeline.methods import Method
from marn_jax.pipeline.training import Stores
from marn_jax.pipeline.unrecorded import is_unrecorded
from marn_jax.reporting.names import method_name
from marn_jax.reporting.results import Keys, Result, Rows, discard_report, write_results
from marn_jax.reporting.score_files import discard_scores, has_scores, unwritten_note, write_scores
from marn_jax.reporting.worst_pairs import packed_faces

_COUNTS = (
    "subjects",
    "probes",
    "gallery",
    "genuine",
    "impostor",
    "left_out",
    "unreadable",
    "copies",
)


def evaluate(job: Job, audit: Audit, trials: dict[str, Trial], stores: Stores) -> None:
    scored = {data: stores[data] for t in trials.values() for data in (t.probes, t.gallery)}
    about, inputs = _about(job, audit, scored), _inputs_key(job, audit, trials, scored)
    every_pair = job.experiment.evaluate.save_scores
    with shared_folder(job.workdir):
        waiting, has_changed = [], False
        for method in job.methods:
            aggregator = load_aggregator(method.folder)
            keys = Keys(inputs, weights_key(aggregator), job.scoring_key(method))
            stored = Result.current(method.folder, keys)
            has_changed |= not stored
            if not (stored and has_scores(method.folder, stored, every_pair)):
                waiting.append((method, aggregator, keys))
        wait_for_hosts()
        if has_changed and is_leader():
            _discard_stale(job, inputs)
        for method, aggregator, keys in waiting:
            result = _score(job, method, aggregator, audit, trials, scored, keys, about)
            if is_leader():
                result.save(method.folder)
        if is_leader():
            write_results(job.workdir, load_results(job))


def print_unwritten(job: Job) -> None:
    """Says how to ask for any scores that were too many to write, as a report does."""
    if is_leader() and (note := unwritten_note(own for [own] in load_results(job).values())):
        print(note)


def load_results(job: Job) -> Rows:
    """Refuses results that the config no longer describes."""
    job.require_same_config(may_carry_on=False)
    rows = {method.name: [Result.load(method.folder)] for method in job.methods}
    for method in job.methods:
        [result] = rows[method.name]
        is_other_split = result.about["split"] != job.experiment.evaluate.split
        if is_other_split or result.keys.settings not in (None, job.scoring_key(method)):
            raise InputError(
                f"the results in {method.folder} are of other settings or code; run `marn evaluate`"
            )
    if len({result.keys.inputs for [result] in rows.values()}) > 1:
        raise InputError(
            f"the methods in {job.workdir} were scored on different data; run `marn evaluate`"
        )
    return rows


def report(job: Job) -> None:
    from marn_jax.reporting.report import write_report

    if is_leader():
        print(write_report(job.workdir / "report", load_results(job), job.experiment.report))


def draw_examples(job: Job, audit: Audit, stores: Stores) -> None:
    """Each method's attention on a few clips, if their crops are still in the cache."""
    from marn_jax.reporting.attention import draw_attention, example_clips, shown_frames

    test, store = audit.tests[job.sections.own], stores[job.sections.own]
    pictures, path, clips = test.dataset.source, job.workdir / "report" / "attention.png", []
    if isinstance(pictures, FeatureStore):
        return
    has_crops = pictures.is_prepared()
    aggregators = {method_name(m.name): load_aggregator(m.folder) for m in job.methods}
    for row in example_clips(test.usable, job.experiment.evaluate.split) if has_crops else ():
        frames, first = store.frames(row), int(store.media.offsets[row])
        extras = {name: values[store.rows(row)] for name, values in store.extras.items()}
        weights = {
            name: each.attention(frames, extras=extras)
            for name, each in aggregators.items()
            if each.has_attention
        }
        clips.append(([pictures.read_crop(first + i) for i in shown_frames(len(frames))], weights))
    if clips and is_leader():
        draw_attention(path, clips, also_pdf=True)
    elif is_leader():
        path.unlink(missing_ok=True)
        path.with_suffix(".pdf").unlink(missing_ok=True)


def _discard_stale(job: Job, inputs: str) -> None:
    """The report, and the named scores of baselines that were dropped before the test changed."""
    discard_report(job.workdir / "report")
    for folder in set(job.workdir.glob("baselines/*")) - {method.folder for method in job.methods}:
        with suppress(InputError):
            if Result.load(folder).keys.inputs == inputs:
                continue
        discard_scores(folder)


def _about(job: Job, audit: Audit, scored: Stores) -> dict[str, Any]:
    settings, stores = job.experiment.evaluate, list(scored.values())
    notes = [note for data in job.sections.embedded for note in audit.datasets[data].notes]
    return {
        "split": settings.split,
        "embedder": stores[0].provenance["embedder"],
        "datasets": [store.provenance["dataset"] for store in stores],
        "conventions": {"name": settings.convention} | CONVENTIONS[settings.convention].described(),
        "notes": notes + [note for test in audit.tests.values() for note in test.notes],
    }


def _inputs_key(job: Job, audit: Audit, trials: dict[str, Trial], scored: Stores) -> str:
    """Of all that is scored and how it is labelled. Automatic precision is recorded, not keyed."""
    datasets = []
    for data, store in scored.items():
        dataset, made_by = audit.datasets[data], store.provenance["embedder"]
        content = content_key(dataset, dataset.media, np.ones(len(dataset.media), bool))
        columns = {name: values.tolist() for name, values in dataset.media.columns.items()}
        datasets.append([content, columns, dataset.about, embedder_key(made_by), made_by["name"]])
    protocols = [[name, digest(t.protocol), t.left_out, t.copies] for name, t in trials.items()]
    settings = asdict(replace(job.experiment.evaluate, also=()))
    del settings["save_scores"]  # It changes no result.
    return fingerprint([datasets, protocols, settings, job.experiment.embedder.precision])


def _test_key(trial: Trial, audit: Audit) -> str:
    """Of who and what is compared, whatever then crops, degrades or embeds them."""
    media, protocol = audit.datasets[trial.probes].media, trial.protocol
    if isinstance(protocol, Identification):
        rows = np.concatenate([protocol.probes.media, protocol.gallery.media])
    else:
        rows = protocol.templates.media
    _, first, sources = np.unique(media.source_ids[rows], return_index=True, return_inverse=True)
    columns = (media.contents[rows], media.subjects[rows], first[sources])
    return fingerprint([digest(protocol), *(column.tolist() for column in columns)])


def _with_faces(outcome: Outcome, trial: Trial, audit: Audit, stores: Stores) -> Outcome:
    """Adds the middle frame of each of the worst pairs' media, if the crops are in the cache."""
    if not (outcome.worst and outcome.worst.scores.size):
        return outcome
    sides = []
    for data, rows in zip((trial.probes, trial.gallery), outcome.worst.media, strict=True):
        pictures, media = audit.datasets[data].source, stores[data].media
        if isinstance(pictures, FeatureStore) or not pictures.is_prepared():
            return outcome
        frames = media.offsets[rows] + media.lengths[rows] // 2
        sides.append([pictures.read_crop(frame) for frame in frames.tolist()])
    return replace(outcome, worst=replace(outcome.worst, faces=packed_faces(sides)))


def _score(
    job: Job,
    method: Method,
    aggregator: Aggregator,
    audit: Audit,
    trials: dict[str, Trial],
    stores: Stores,
    keys: Keys,
    about: dict[str, Any],
) -> Result:
    settings = job.experiment.evaluate
    for store in stores.values():
        aggregator.require_suitable(store)
    if is_leader():
        if not Result.current(method.folder, keys):  # It must not vouch for the new scores.
            Result.discard(method.folder)
        discard_scores(method.folder)
    convention = CONVENTIONS[settings.convention]
    scorers = {data: Scorer(aggregator, store, convention) for data, store in stores.items()}
    outcomes, counts = {}, {}
    files: dict[str, int] = {}
    for name, trial in trials.items():
        scorer, twin = scorers[trial.probes], scorers[trial.gallery]
        outcome, comparisons = (
            scorer.score(trial.protocol, twin),
            scorer.comparisons(trial.protocol, twin),
        )
        outcomes[name] = _with_faces(with_details(outcome, comparisons), trial, audit, stores)
        if is_leader():
            files |= write_scores(method.folder, name, outcome, comparisons, settings.save_scores)
        found = outcomes[name].counts | {"left_out": trial.left_out, "copies": trial.copies}
        counts[name] = {count: found[count] for count in _COUNTS}
    first, robustness = next(iter(trials.values())), {}
    if settings.robustness and isinstance(first.protocol, Identification):
        robustness = robustness_curves(aggregator, stores[first.probes], first.protocol)

    notes = list(about["notes"])
    if collapsed := any(scorer.has_collapsed() for scorer in scorers.values()):
        notes.append(f"{method.name} has collapsed: all its templates are nearly one vector.")
    if is_unrecorded(aggregator):
        notes.append(
            f"The weights of {method.name} are from release 0.1.0, "
            "which kept no record of whom they met."
        )
    if average := aggregator.about.get("fallback"):
        notes.append(
            f"{method.name} did not clearly beat {average} on the validation people, so that "
            "average stands in for it; train.fallback=false keeps the trained model."
        )
    if aggregator.about.get("step") == 0:
        notes.append(
            f"No step of {method.name} beat its start on the validation people, so it has the "
            "weights of step 0."
        )
    training = {
        "model": method.model,
        "seed": job.experiment.seed,
        "parameters": aggregator.parameter_count,
    }
    recorded = ("dataset", "step", "validation", "fallback")
    training |= {name: aggregator.about[name] for name in recorded if name in aggregator.about}
    about = about | {"counts": counts, "notes": notes}
    training |= {"collapsed": collapsed}
    tests = {name: _test_key(trial, audit) for name, trial in trials.items()}
    return Result(keys, about, training, outcomes, robustness, tests, files)
