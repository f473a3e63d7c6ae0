"""The files that a run writes, and one report over several runs."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

from marn_jax import metrics
from marn_jax.cli.main import main
from marn_jax.reporting import plots, score_files
from marn_jax.reporting.published import published_figures
from marn_jax.reporting.report_figures import training_curves
from marn_jax.reporting.results import Result
from marn_jax.reporting.worst_pairs import draw_worst_pairs
from tests.support import marn, noise_tree, picture_fields, refusal, save_npz, synthetic_arrays


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(workdir, changes=(), arrays=None):
    Path("data", workdir).mkdir(parents=True, exist_ok=True)
    fields = {
        "data.path": save_npz(Path("data", workdir), arrays),
        "model.name": "avg_pool_raw",
        "baselines": "avg_pool",
        "evaluate.protocols": "clip_to_still,all_pairs",
        "report.resamples": 100,
    }
    return marn("run", "features", workdir, fields | dict(changes))


def read(path, **wanted):
    with Path(path).open() as file:
        return [line for line in csv.DictReader(file) if wanted.items() <= line.items()]


def column(lines, name):
    return np.array([float(line[name]) for line in lines])


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_the_written_scores_give_the_reported_metrics_and_curves():
    found = run("w")["methods"]["avg_pool"]["protocols"]
    for protocol in found:
        pairs = read(f"w/baselines/avg_pool/scores/{protocol}.pairs.csv")
        scores, same = column(pairs, "score"), column(pairs, "same") == 1
        assert found[protocol]["eer"] == pytest.approx(metrics.eer(scores[same], scores[~same]))
        roc = read(f"w/report/curves/{protocol}.roc.csv", method="avg_pool")
        accepted = scores[:, None] > column(roc, "threshold")
        np.testing.assert_allclose(accepted[same].mean(axis=0), column(roc, "tar"))
        assert np.all(accepted[~same].mean(axis=0) <= column(roc, "far"))
        errors = read("w/report/errors.csv", method="avg_pool", protocol=protocol, place="1")
        assert column(errors, "score").tolist() == [scores[~same].max(), scores[same].min()]
    probes = read("w/baselines/avg_pool/scores/clip_to_still.probes.csv")
    cmc = read("w/report/curves/clip_to_still.cmc.csv", method="avg_pool")
    within = column(probes, "rank")[:, None] <= column(cmc, "rank")
    np.testing.assert_allclose(within.mean(axis=0), column(cmc, "rate"))
    halves = read("w/report/curves/clip_to_still.open_set.csv", method="avg_pool")
    drawn = Result.load(Path("w/baselines/avg_pool")).outcomes["clip_to_still"].curves["open_set"]
    np.testing.assert_allclose(column(halves, "tpir").reshape(2, -1).mean(axis=0), drawn[1])

    eers = read("w/report/results.csv", protocol="all_pairs", metric="eer")
    assert np.all(column(eers, "low") < column(eers, "value"))
    low, high = (f"{100 * value:.2f}" for value in sorted(column(eers, "value")))
    page, latex = (Path("w/report", name).read_text() for name in ("report.md", "tables.tex"))
    assert f"**{low}**" in page and f" {high} [" in page
    assert rf"\textbf{{{low}}}" in latex and "\nAvgPool (raw) &" in latex
    assert Path("w/report/tables/all_pairs.tex").read_text() in latex


def test_many_scores_are_written_on_request_and_none_outlives_its_test(monkeypatch, capsys):
    monkeypatch.setattr(score_files, "MOST_PAIRS", 2000)
    before, large = run("w"), Path("w/scores/all_pairs.pairs.csv")
    assert "in all_pairs. For those, run again with --config.evaluate.save_scores" in (
        capsys.readouterr().out
    )
    assert not large.exists()
    assert marn("evaluate", None, "w", {"evaluate.save_scores": True}) == before
    assert len(read(large)) == 96 * 95 // 2
    assert Path("w/report/report.md").exists()

    whole = (small := Path("w/scores/clip_to_still.probes.csv")).read_text()
    small.write_text(whole[:100])
    marn("evaluate", None, "w", {})
    assert small.read_text() == whole

    Path("w/report/paper.pdf").touch()
    for name in ("old.png", "old.pdf"):
        Path("w/report", name).touch()
    marn("evaluate", None, "w", {"evaluate.protocols": "clip_to_clip", "baselines": ""})
    left = {path.name for path in contents("w") if {"scores", "report"} & set(path.parts)}
    assert left == {"clip_to_clip.probes.csv", "clip_to_clip.pairs.csv", "paper.pdf"}


def test_the_worst_pairs_keep_their_own_faces(tmp_path):
    for number, path in enumerate(sorted(noise_tree(tmp_path / "tree").rglob("*.pgm"))):
        path.write_bytes(b"P5 4 4 255 " + bytes([20 * number + 10] * 16))
    fields = picture_fields(tmp_path) | {"data.path": "tree", "evaluate.protocols": "all_pairs"}
    marn("train", "folder", "w", fields)
    marn("evaluate", "folder", "w", fields)
    worst, greys = Result.load(Path("w")).outcomes["all_pairs"].worst, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", lambda *_, **__: None)
        patch.setattr(
            "matplotlib.axes.Axes.imshow", lambda _, face, **__: greys.append(face.mean())
        )
        draw_worst_pairs(Path("errors.png"), "", worst)
    numbers = [3 * int(name[1]) + int(name[3]) for name in worst.names.T.ravel()]
    np.testing.assert_allclose(greys, 20 * np.array(numbers) + 10, atol=3)


@pytest.fixture
def drawn(monkeypatch):
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda f, *a, **k: figures.append(f) or save(f, *a, **k))
    return figures


def test_a_loss_in_the_hundreds_does_not_flatten_the_others(drawn):
    loss = {"a": [np.array([[1, 2], [2, 0.5]])], "b": [np.array([[1, 2], [-400, -600]])]}
    plots.draw_training(Path("t.png"), "", loss, {}, plots.line_styles("ab", "a"))
    [axes] = drawn[0].axes
    low, high = (axes.transData + axes.transAxes.inverted()).transform([(2, 0.5), (1, 2)])[:, 1]
    assert high - low > 0.1


def test_no_axis_passes_its_range_and_a_pdf_has_truetype_fonts(drawn):
    cmc = {"a": [np.array([[1, 2, 3], [0, 1, 1]])]}
    plots.draw_curves(Path("c.png"), "", {"cmc": cmc}, plots.line_styles("a", "a"))
    [axes] = drawn[0].axes
    assert (axes.get_ylim(), axes.get_xlim(), list(axes.get_xticks())) == (
        (0, 100),
        (1, 3),
        [1, 2, 3],
    )
    pdf = Path("c.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf


def test_training_curves_take_what_each_line_has():
    lines = [{"step": 0, "validation": 0.2}, {"step": 5, "loss": 3}, {"step": 5, "validation": 0.4}]
    Path("metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines) + '{"st')
    curves = training_curves(Result(None, {}, {}, {}, {}, folder=Path()))
    assert {name: curve.tolist() for name, curve in curves.items()} == {
        "loss": [[5], [3]],
        "validation": [[0, 5], [0.2, 0.4]],
    }


def test_cfans_published_figures_are_only_for_the_papers_protocols():
    def published(dataset, protocol):
        return published_figures({"datasets": [{"name": dataset}]}, {"name": "cfan"}, protocol)

    assert published("ytf", "pairs") == {"accuracy": 96.5}
    assert published("ijbs", "uav_to_booking")["rank5"] == 12.66
    assert published("pasc", "control") == published("lfw", "pairs") == {}


def test_separate_runs_are_paired_only_on_the_same_probes(capsys):
    run("a", {"evaluate.protocols": "clip_to_clip,clip_to_still"})
    run("b", {"model.name": "avg_pool_media", "sweep.seeds": "0,1"})
    arrays = synthetic_arrays()  # Other people, who are numbered alike.
    run("c", {"baselines": ""}, arrays | {"features": arrays["features"][::-1]})
    shutil.rmtree("data")
    before = [contents(name) for name in "abc"]
    main(["report", "c", "a", "b", "--config.report.resamples=100"])
    folder = Path(re.search("Tables and figures: (runs.*)", capsys.readouterr().out)[1])
    lines = read(folder / "results.csv", protocol="clip_to_still", metric="rank1")
    assert {line["method"]: bool(line["difference"]) for line in lines} == {
        "avg_pool_raw, c": False,
        "avg_pool": True,
        "avg_pool_raw, a": True,
        "avg_pool_media": False,
    }
    averages = read(folder / "results.csv", method="avg_pool")
    assert len({line["protocol"] for line in averages}) == 3  # Of two runs together.
    values = column(lines, "value")
    assert float(lines[1]["difference"]) == pytest.approx(values[1] - values[3])
    assert "textbf" not in (folder / "tables/clip_to_still.tex").read_text()  # Unlike tests.

    for command, message in (
        (["a", "b", "--workdir=a"], "another --workdir"),
        (["a", "--workdir=b"], "another --workdir"),
        (["a", "--workdir=a/baselines/avg_pool"], "another --workdir"),
        (["a", "absent"], "not a folder"),
        (["a", "runs"], "no results yet"),
        (["a", str(folder.parent)], "not the workdir of a run"),
        (["a", "--config.train.steps=1"], "give only"),
        (["a", "--config.report.reference=avg_pol"], "did you mean"),
    ):
        assert message in refusal("report", *command)
    assert [contents(name) for name in "abc"] == before

    for name in ("evaluation.json", "outcomes.npz"):
        shutil.copy(Path("c", name), "a")
    assert "partly scored anew" in refusal("report", "a", "b")
