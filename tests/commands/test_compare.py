import itertools
import tomllib

import numpy as np
import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna_dashboard._custom_plot_data import get_plotly_graph_objects
from scipy import stats

from objectives.metrics import LOSS, METRICS
from storage.trials import Trial
from study.comparison.statistics import LEVEL, expected_best
from study.comparison.verdict import Entry, Verdict
from study.records.studies import Comparison
from study.records.trials import TrialRecord
from tests.launches import ROOT, USER_CODE, load, states
from tests.objectives.packs import digits
from tests.searches import make_record

TASK = ("--epochs", 2, "--batch-size", 256, "--weight-decay", 0.001)
FEW = ("--seeds", 3, "--top", 2, "--selection-seeds", 2)


def verdict_of(accuracies, losses):
    def runs(*figures):
        return [Trial(0, 0, "", TrialRecord(test_accuracy=a, test_loss=b)) for a, b in zip(*figures, strict=True)]

    names = ("sgd", "sgd-sa", "sgd-g2", "adam", "momentum")
    entries = [Entry(name, True, "", {}, runs(a, b)) for name, a, b in zip(names, accuracies, losses, strict=False)]
    comparison = Comparison(budget=1, seeds=len(losses[0]), test_examples=360, reference="sgd", choices={})
    return Verdict("", make_record().definition, comparison, entries, 1)


def any_clear(verdict):
    return any(verdict.difference(entry, metric).sign for entry in verdict.entries[1:] for metric in METRICS.values())


@pytest.mark.parametrize(("optimizers", "seeds"), [(2, 2), (2, 10), (5, 10)])
def test_identical_optimizers_are_called_different_no_more_often_than_the_level(optimizers, seeds):
    generator, repeats = np.random.default_rng(0), 1500

    def draw(edge=0.0):
        luck, shape = generator.normal(size=seeds), (optimizers, seeds)  # a seed's luck is shared
        losses = np.exp(-2 + 0.2 * luck + 0.2 * generator.normal(size=shape))
        losses[1] += edge
        return verdict_of(generator.binomial(360, 0.97 - 0.003 * luck, shape) / 360, losses)

    assert sum(any_clear(draw()) for _ in range(repeats)) <= stats.binom.ppf(0.95, repeats, LEVEL)
    assert seeds == 2 or sum(any_clear(draw(0.1)) for _ in range(50)) >= 45


def test_a_difference_is_a_corrected_paired_t_interval():
    accuracies, losses = np.random.default_rng(1).random((2, 3, 8))
    verdict = verdict_of(accuracies, losses)
    found, expected = verdict.difference(verdict.entries[2], LOSS), stats.ttest_rel(losses[2], losses[0])
    assert (found.mean - found.half_width, found.mean + found.half_width) == pytest.approx(
        expected.confidence_interval(1 - LEVEL / 4)
    )


@given(st.lists(st.floats(0, 3), min_size=4, max_size=8), st.integers(1, 4), st.booleans())
def test_the_expected_best_is_the_mean_over_all_subsets(values, budget, minimize):
    bests = [(min if minimize else max)(subset) for subset in itertools.combinations(values, budget)]
    assert expected_best(values, budget, minimize) == pytest.approx(np.mean(bests))


def test_compare_tunes_alike_chooses_on_validation_and_trains_nothing_twice(command, url, tmp_path):
    command("launch", "--storage", url, "--n-trials", 14, *TASK)
    first = command("compare", "--storage", url, *FEW).out
    assert "56 trials of tuning" in first and "sgd-g2 against" in first and "adam, untuned" in first
    seeds = set()
    for optimizer in ("sgd-sa", "sgd-g2", "sgd", "momentum", "adam", "adamw"):
        search, reruns = (load(url, f"digits-mlp-{optimizer}{end}") for end in ("", "-reruns"))
        assert len(search.trials) == 14 and search.trials[0].user_attrs["hyperparameters"]["weight_decay"] == 0.001
        runs = [(trial.value, trial.user_attrs) for trial in search.trials + reruns.trials]
        assert all(("test_loss" in attrs) == (attrs["phase"] == "verdict") for _, attrs in runs)
        selection = {}
        for value, attrs in runs:
            if attrs["phase"] == "selection":
                selection.setdefault(str(attrs["hyperparameters"]), []).append(value)
        winner = min(selection, key=lambda settings: sum(selection[settings]))
        final = [a for _, a in runs if a["phase"] == "verdict" and str(a["hyperparameters"]) == winner]
        assert len(final) == 3 and f"{100 * np.mean([a['test_accuracy'] for a in final]):.2f}±" in first
        assert not {tuple(a["seed"]) for a in final} & {tuple(a["seed"]) for _, a in runs if a["phase"] != "verdict"}
        seeds.add(str([a["seed"] for a in final]))
    assert len(seeds) == 1
    assert "comparison-1-differences" in get_plotly_graph_objects(
        search._storage.get_study_system_attrs(search._study_id)
    )

    counts = [summary.n_trials for summary in optuna.get_all_study_summaries(search._storage)]
    second = command("compare", "--storage", url, *FEW).out
    assert [summary.n_trials for summary in optuna.get_all_study_summaries(search._storage)] == counts
    assert second[second.index("digits-mlp: verdict") :] == first[first.index("digits-mlp: verdict") :]
    command("report", "--storage", url)
    assert "digits-mlp: verdict" in (tmp_path / "report.html").read_text()


def test_code_is_never_run_from_the_database(command, sqlite_url, tmp_path):
    flags = ("--name", "a", "--optimizer", "sgd-sa", "--n-trials", 1, "--model", f"{USER_CODE}:Plain")
    assert f"{USER_CODE}:Plain" in command("launch", *flags, *TASK).out.splitlines()[-1]
    assert "Give --model" in command("compare", status=2).err
    (tmp_path / "trap.py").write_text("open('sprung', 'w')")
    study = load(sqlite_url, "a-sgd-sa")
    study.set_user_attr("sources", study.user_attrs["sources"] | {"model": "trap.py:build"})
    assert "Give --model" in command("compare", status=2).err and not (tmp_path / "sprung").exists()


def test_reruns_of_another_definition_are_never_reused(command, sqlite_url):
    flags = ("--dataset", "digits", "--optimizer", "sgd-sa,sgd", "--n-trials", 1, "--seeds", 2, *TASK)
    command("compare", *flags)
    for optimizer in ("sgd-sa", "sgd"):
        optuna.delete_study(study_name=f"digits-mlp-{optimizer}", storage=sqlite_url)
    assert "-reruns, epochs is 2, not 3" in command("compare", *flags, "--epochs", 3, status=2).err


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("sgd-*.toml")), ids=lambda path: path.stem)
def test_each_papers_example_runs(command, sqlite_url, path):
    x, y = (tensor.numpy()[:60] for tensor in digits().train)
    np.savez("tiny.npz", x=x, y=y % 2)
    small = (
        "--dataset",
        "tiny.npz",
        "--width",
        2,
        "--epochs",
        1,
        "--batch-size",
        12,
        "--seeds",
        2,
        "--selection-seeds",
        1,
    )
    out, example = command("compare", "--config", path, *small).out, tomllib.loads(path.read_text())
    name = f"{example['name']}-{example['optimizer'][0]}-reruns"
    assert f"{example['optimizer'][0]} against" in out and states(sqlite_url, name) == ["COMPLETE"] * 2
    assert not load(sqlite_url, name).trials[0].user_attrs["hyperparameters"].get("safeguard")
