"""The manual's examples run, and its names exist."""

import re
import shlex

import pytest

from marn_jax.cli.commands import COMMANDS
from marn_jax.cli.main import main
from marn_jax.pipeline.cells import cells_of
from marn_jax.pipeline.configs import bundled_configs, load_experiment
from marn_jax.pipeline.methods import methods_of
from tests.support import ROOT, marn

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(
        r"```(\w*)\n(.*?)```", (ROOT / page).read_text().replace("\\\n", ""), re.DOTALL
    )


def test_the_tutorial(tmp_path, monkeypatch, figures):
    monkeypatch.chdir(tmp_path)
    for language, code in blocks("docs/tutorial.md"):
        exec(code, {}) if language == "python" else main(shlex.split(code)[1:])
    assert (tmp_path / "runs/modes/report/modes.png").exists()


def test_the_example_sweep(tmp_path):
    (tmp_path / "mine.py").write_text(blocks("docs/configuration.md")[0][1])
    assert (
        len(cells_of(load_experiment(str(tmp_path / "mine.py"), None, {}), tmp_path))
        == (1 + 2 * 4) * 3
    )


@pytest.mark.parametrize("name", bundled_configs())
def test_every_cell_of_every_bundled_config_is_valid(name, tmp_path):
    assert cells_of(load_experiment(name, None, {}), tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_configs_fields_and_links_exist(page, tmp_path):
    text = page.read_text()
    assert set(re.findall(r"(?:^|`)marn (\w+)", text, re.MULTILINE)) <= COMMANDS.keys()
    assert set(re.findall(r"--config=(\w+)\b(?!\.py)", text)) <= set(bundled_configs())
    for field, value in re.findall(r'--config\.([\w.]+)=([^\s`"\]]+)', text):
        if field != "FIELD":
            methods_of(load_experiment("features", None, {field: value}), tmp_path)
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link


def test_the_quickstart_puts_marn_ahead_of_both_averages_and_marn_plus_ahead_of_it(tmp_path):
    results = marn("run", "quickstart", tmp_path, {"baselines": "avg_pool,avg_pool_raw,marn"})
    rank1 = {
        name: each["protocols"]["clip_to_still"]["rank1"]
        for name, each in results["methods"].items()
    }
    assert rank1["marn_plus"] > rank1["marn"] > max(rank1["avg_pool"], rank1["avg_pool_raw"]) + 0.03
    assert results["datasets"][0]["simulated"]
