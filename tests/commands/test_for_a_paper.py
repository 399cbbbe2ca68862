"""A fair verdict, and its files."""

import csv
import json
import re
import shutil
import subprocess
from pathlib import Path
from statistics import fmean

import optuna
import pytest

from objectives.metrics import METRICS
from study.comparison.statistics import Interval
from study.exporting.verdict import as_latex
from study.views.verdict_sections import show_interval
from tests.launches import USER_CODE, load, states
from tests.requirements import missing

NAME = r"50% of R&D_{x}^2 \input{no} $#~ é"
FLAGS = ("--name", NAME, "--epochs", 2, "--batch-size", 256, "--compile", "off")
FEW = ("--optimizer", "sgd-sa,sgd,adam", "--seeds", 3, "--top", 1, "--selection-seeds", 1)


def table(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_the_files_agree_with_the_verdict_and_the_table_compiles(command, sqlite_url):
    command("launch", *FLAGS, "--optimizer", "sgd-sa", "--n-trials", 12, "--metric", "accuracy")
    verdict = json.loads(command("compare", *FEW, "--json").out)
    assert {(pair["first"], pair["second"]) for pair in verdict["pairs"]} == {
        ("sgd-sa", "sgd"),
        ("sgd-sa", "adam"),
        ("sgd", "adam"),
    }
    command("export")
    runs = table("export/runs.csv")
    for printed, row in zip(verdict["optimizers"], table("export/verdict.csv"), strict=True):
        own = [
            float(run["test_loss"])
            for run in runs
            if (run["optimizer"], run["tuned"]) == (row["optimizer"], row["tuned"])
        ]
        assert len(own) == 3 and fmean(own) == pytest.approx(float(row["test_loss"])) == printed["test_loss"]
    assert {row["parameter"] for row in table("export/sgd/sensitivity.csv")} == load(
        sqlite_url, f"{NAME}-sgd"
    ).best_params.keys()

    command("launch", *FLAGS, "--optimizer", "sgd-sa", "--n-trials", 13, "--metric", "accuracy")
    assert "older than its studies" in command("export").out
    if not shutil.which("pdflatex"):
        missing("pdflatex is not on PATH")
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{export/verdict}\end{document}"
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "-no-shell-escape", "paper"], capture_output=True, text=True)
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout


def test_a_verdict_on_a_search_that_was_made_again_is_stale(command, sqlite_url):
    command("compare", *FLAGS, *FEW, "--optimizer", "sgd-sa,sgd", "--dataset", "digits", "--n-trials", 2)
    optuna.delete_study(study_name=f"{NAME}-sgd-sa", storage=sqlite_url)
    command("launch", *FLAGS, "--optimizer", "sgd-sa", "--n-trials", 2)
    assert "deleted and made again" in command("export").out


def test_json_is_alone_on_the_standard_output_when_time_runs_out(command):
    outcome = command("compare", *FLAGS, *FEW, "--dataset", "digits", "--n-trials", 2, "--json", "--timeout", 0.01)
    assert not outcome.out and "Out of time" in outcome.err


@pytest.mark.parametrize(
    ("mean", "half_width", "shown"), [(0.3, 0.01, "0.3000 ± 0.0100"), (3.2e-6, 4e-7, "0.0000032 ± 0.0000004")]
)
def test_a_small_loss_keeps_its_digits(mean, half_width, shown):
    assert show_interval(Interval(mean, half_width), METRICS["loss"]) == shown


def test_text_stays_text_in_latex():
    assert as_latex("[a]\n\n\\b--c") == r"{[}a{]} \textbackslash{}b-{}-c"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pdf", "svg"])
def test_figures_are_a_column_wide_and_named_after_their_study(command, kind):
    if not shutil.which("chromium"):
        missing("Chromium is not on PATH")
    command("launch", *FLAGS, "--name", "a", "--optimizer", "sgd-g2", "--n-trials", 24)
    command("export", "--figures", kind)
    content = Path(f"export/figures/a-sgd-g2-indices.{kind}").read_bytes()
    assert Path(f"export/figures/a-sgd-g2-learning-best.{kind}").exists()
    width, unit = (rb'<svg[^>]* width="([\d.]+)', 96) if kind == "svg" else (rb"/MediaBox \[0 0 ([\d.]+)", 72)
    assert float(re.search(width, content)[1]) / unit == pytest.approx(3.375, abs=0.03)


def test_baselines_inherit_the_survey_the_pruner_and_the_sampler(command, sqlite_url):
    flags = ("--epochs", 10, "--batch-size", 512, "--survey", 40, "--pruner", "none", "--n-trials", 40)
    command("launch", *FLAGS, *flags, "--optimizer", "sgd-sa", "--sampler", "random")
    command("compare", *FEW, "--optimizer", "sgd")
    trials = (study := load(sqlite_url, f"{NAME}-sgd")).trials
    assert study.user_attrs["budget"]["sampler"] == "random"
    assert {(trial.state.name, trial.user_attrs["phase"]) for trial in trials} == {("COMPLETE", "survey")}


@pytest.mark.slow
def test_a_comparison_during_a_larger_launch_gives_every_optimizer_that_budget(start, command, sqlite_url):
    task = (*FLAGS, "--name", "a", "--model", f"{USER_CODE}:Slow", "--pack", 1)
    launch = start(
        sqlite_url, *task, "--optimizer", "sgd-sa", "--n-trials", 14, "--workers", 1, environment={"PAUSE": "0.1"}
    )
    launch.until(lambda: "Study" in launch.output and "COMPLETE" in states(sqlite_url, "a-sgd-sa"))
    assert "Each optimizer had 14 trials" in command("compare", *task, *FEW, "--n-trials", 4).out
    assert len(states(sqlite_url, "a-sgd")) == 14
