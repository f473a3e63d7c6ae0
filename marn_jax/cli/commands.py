"""What each command does. Its docstring is its line in `--help`."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from marn_jax.errors import InputError
from marn_jax.fields import as_sequence
from marn_jax.libraries import keep_compiled_programs
from marn_jax.pipeline.configs import bundled_configs, load_experiment
from marn_jax.pipeline.workdir import local_folder
from marn_jax.settings import Experiment

if TYPE_CHECKING:
    from marn_jax.features.store import FeatureStore
    from marn_jax.pipeline.job import Job

__all__ = ["COMMANDS", "Invocation", "bundled_configs"]


@dataclass(frozen=True)
class Invocation:
    operands: list[str]
    flags: flags.FlagValues
    overrides: dict[str, str]

    def experiment(self, default: str = "quickstart") -> tuple[Experiment, Path]:
        """The config with its overrides, and the workdir."""
        if self.operands:
            raise InputError(f"unexpected argument {self.operands[0]!r}; see marn --help")
        config, given = self.flags.config, self.flags.workdir
        workdir = local_folder(given or Path("runs", Path(config or default).stem))
        if self.flags.restart and self.flags.shard:
            raise InputError(
                "--restart would delete the other shards' work; restart without --shard"
            )
        experiment = load_experiment(config, workdir if given else None, self.overrides, default)
        set_up_jax()
        if self.flags.distributed or self.flags.coordinator:
            self._join_hosts()
        from marn_jax.pipeline.experiments import in_workdir

        return in_workdir(experiment, workdir, self.overrides, self.flags.restart), workdir

    def _join_hosts(self) -> None:
        import jax

        given = self.flags
        # We stop at a step's end on SIGTERM ourselves, with or without other hosts.
        jax.config.update("jax_enable_preemption_service", False)
        if not given.coordinator:
            try:
                jax.distributed.initialize()
            except ValueError as error:
                raise InputError(
                    "--distributed found no Slurm, MPI or TPU cluster; "
                    "give --coordinator and --host"
                ) from error
            return
        index, count = _share("--host", given.host or "")
        jax.distributed.initialize(
            given.coordinator,
            count,
            index,
            cluster_detection_method="deactivate",
            coordinator_bind_address=given.coordinator,  # The default is every interface.
        )

    def job(self, default: str = "quickstart") -> Job:
        experiment, workdir = self.experiment(default)
        from marn_jax.pipeline.cells import single_job

        return single_job(experiment, workdir)

    def shard(self) -> tuple[int, int] | None:
        return None if self.flags.shard is None else _share("--shard", self.flags.shard)


def _share(flag: str, text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise InputError(f"{flag} must be i/n with i from 0 to n-1, not {text!r}")
    return int(index), int(count)


def set_up_jax() -> None:
    from marn_jax.devices import keep_freed_memory

    keep_freed_memory()
    keep_compiled_programs()


def run(call: Invocation) -> None:
    """Every stage that is not done yet (the default)."""
    experiment, workdir = call.experiment()
    from marn_jax.pipeline.experiments import run_experiment

    run_experiment(experiment, workdir, call.shard())


def prepare(call: Invocation) -> None:
    """Decode, detect and align a dataset."""
    job = call.job()
    from marn_jax.pipeline.stages import prepare_only

    prepare_only(job, call.shard())


def embed(call: Invocation) -> None:
    """Turn the prepared crops into a feature store. With --out: write it, or FILE...'s, as .npz."""
    if call.operands or call.flags.out or call.flags.extras:
        _embed_out(call)
        return
    job = call.job()
    from marn_jax.pipeline.stages import run_stages

    for store in run_stages(job, "embed", call.shard()).stores.values():
        _announce(store)


def _embed_out(call: Invocation) -> None:
    given, out = call.flags, local_folder(call.flags.out or "")
    if out.suffix.lower() != ".npz" or out.is_dir() or given.shard:
        raise InputError("embed writes one .npz, with no --shard: marn embed [FILE...] --out=X.npz")
    if out.exists():
        raise InputError(f"{out} already exists; choose another --out, or delete it")
    if call.operands:
        flagged = {
            "data.detector": given.detector,
            "data.frame_step": given["frame_step"].present and given.frame_step,
        }
        overrides = {field: value for field, value in flagged.items() if value} | call.overrides
        job = replace(call, operands=[], overrides=overrides).job("folder")
    else:
        job = call.job()
    from marn_jax.devices import is_leader
    from marn_jax.features.exports import write_npz
    from marn_jax.pipeline.embeddings_out import dataset_features, file_features

    extras = as_sequence(given.extras or ())
    store = (
        file_features(job, call.operands, extras)
        if call.operands
        else dataset_features(job, extras)
    )
    _announce(store)
    if is_leader():
        write_npz(store, out)
        people, names = len(set(store.media.subjects)), ", ".join(sorted(store.extras)) or "none"
        print(f"wrote {out}: {len(store.media):,} media of {people:,} subjects; extras: {names}")


def _announce(store: FeatureStore) -> None:
    from marn_jax.devices import is_leader
    from marn_jax.features.store import dataset_label

    label, (frames, size) = dataset_label(store.provenance["dataset"]), store.features.shape
    if is_leader():
        print(f"{label}: {frames:,} features of {size} values")


def train(call: Invocation) -> None:
    """Train the aggregator and its baselines."""
    job = call.job()
    from marn_jax.pipeline.stages import run_stages

    run_stages(job, "train")


def evaluate(call: Invocation) -> None:
    """Score the protocols and write results.json."""
    job = call.job()
    from marn_jax.pipeline import evaluation, stages, training

    training.require_trained(job)
    evaluation.draw_examples(job, *stages.run_stages(job, "evaluate"))
    evaluation.print_unwritten(job)


def report(call: Invocation) -> None:
    """Write a workdir's tables and figures. With RUN RUN...: one report over those workdirs."""
    if call.operands:
        from marn_jax.pipeline.combined import report_runs

        given = call.flags
        print(report_runs(call.operands, given.workdir, given.config, call.overrides))
        return
    experiment, workdir = call.experiment()
    from marn_jax.pipeline import evaluation, job, sweeps

    if sweeps.is_sweep(experiment):
        sweeps.report_sweep(experiment, workdir)
    else:
        evaluation.report(job.job_of(experiment, workdir))


def sweep(call: Invocation) -> None:
    """Run a grid of configs and seeds, then one report."""
    experiment, workdir = call.experiment()
    from marn_jax.pipeline.sweeps import run_sweep

    run_sweep(experiment, workdir, call.shard())


def compare(call: Invocation) -> None:
    """A B: the people in two videos, pictures or folders of frames, and their similarities."""
    if len(call.operands) != 2 or call.overrides:
        raise InputError("compare takes two files and no config: marn compare A B")
    set_up_jax()
    from marn_jax.pipeline.compare import TemplateMaker
    from marn_jax.reporting.attention import figure_path

    given = call.flags
    figure = given.figure and figure_path(given.figure)  # Checked before the slow work.
    maker = TemplateMaker(
        given.aggregator or "sface",
        given.detector or "yunet",
        given.frame_step,
        trust_code=given.trust_code,
    )
    result = maker.compare(*call.operands)
    print(json.dumps(result.to_dict()) if given.json else result)
    if figure:
        result.draw(figure)


def detect(call: Invocation) -> None:
    """FILE...: print each face and its person as CSV. With true boxes: score detectors' AP."""
    if call.operands:
        set_up_jax()
        from marn_jax.pipeline.listing import write_faces

        write_faces(
            sys.stdout, call.operands, call.flags.detector or "yunet", call.flags.frame_step
        )
        return
    experiment, workdir = call.experiment("detect")
    from marn_jax.pipeline.detect import run_benchmark

    print(run_benchmark(experiment, workdir))


def stats(call: Invocation) -> None:
    """Draw a dataset's scale and blur histograms, average faces and face centres."""
    job = call.job()
    from marn_jax.pipeline.statistics import describe_dataset

    print(f"Statistics and figures: {describe_dataset(job)}")


def export(call: Invocation) -> None:
    """FOLDER: copy the workdir's aggregator there, as safetensors and JSON, to share."""
    if len(call.operands) != 1 or not call.flags.workdir:
        raise InputError(
            "export takes a trained workdir and a folder: marn export --workdir=W FOLDER"
        )
    from marn_jax.inference.saved import export_aggregator, locate_aggregator
    from marn_jax.pipeline.unrecorded import origin_in

    source, folder = locate_aggregator(Path(call.flags.workdir)), local_folder(call.operands[0])
    record = export_aggregator(source, folder, origin_in(source))
    if "class" in record:
        print(
            f"wrote {folder}; load it with marn_jax.load_aggregator(FOLDER, trust_code=True). Its "
            "aggregator_source.py is a copy of your file, so read it before you share it"
        )
    else:
        print(f"wrote {folder}; load it with marn_jax.load_aggregator")
    about = record["about"]
    if about.get("step") == 0 or "fallback" in about:
        kept = about.get("fallback", "the weights of step 0")
        print(f"It holds {kept}, which training did not beat on the validation people.")


def pack(call: Invocation) -> None:
    """Write a small anonymous .npz of a dataset's features, such as the quickstart's."""
    job = call.job()
    from marn_jax.features.media import with_splits
    from marn_jax.features.pack import write_pack
    from marn_jax.pipeline.stages import run_stages

    data = job.sections.own
    store = run_stages(job, "embed").stores[data]
    media = with_splits(store.media, data.split_seed or 0, data.closed_set)
    write_pack(replace(store, media=media), job.workdir / "pack.npz")
    print(f"wrote {job.workdir / 'pack.npz'}")


COMMANDS: dict[str, Callable[[Invocation], None]] = {
    command.__name__: command
    for command in (
        run,
        prepare,
        embed,
        train,
        evaluate,
        report,
        sweep,
        compare,
        detect,
        stats,
        export,
        pack,
    )
}
