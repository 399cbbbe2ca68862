"""How right, and how fast, the sensitivity analysis is: `python -m benchmarks.sensitivity [MODE]`."""

import argparse
import time
from collections.abc import Iterable

import numpy as np
import optuna

from benchmarks.sensitivity_problems import HARD, HELD_OUT, NOISE, TUNED_ON, Problem, run_study, true_indices
from study.analysis import Index, Sensitivity, analyse, sensitivity
from study.search.sampling import default_survey
from study.views.cards import publish

TRIALS = 200
DESIGNS = ("Sobol", "default", "default, pruned")


def draw(problem: Problem, design: str, seed: int, phases: bool = True) -> optuna.Study:
    survey = TRIALS if design == "Sobol" else default_survey(TRIALS, len(problem.space))
    return run_study(problem, seed, TRIALS, survey, prune=design.endswith("pruned"), phases=phases)


def _judge(index: Index, true: float) -> tuple[float, bool, float]:
    return abs(index.value - true), index.low <= true <= index.high, index.high - index.low


def score(problem: Problem, results: Iterable[Sensitivity]) -> np.ndarray:
    """Mean absolute error, coverage and width: a row for the total indices, and one for the first-order."""
    first, total = true_indices(problem)
    rows = [
        [_judge(found[name], true) for name, true in truth.items()]
        for result in results
        for found, truth in ((result.total, total), (result.first, first))
    ]
    return np.array(rows).reshape(-1, 2, len(total), 3).mean(axis=(0, 2))


def accuracy(names: list[str], seeds: range, phases: bool) -> None:
    print("| Function | Trials | Total: error | coverage | width | First-order: error | coverage | width |")
    print("|---" * 8 + "|")
    for name, problem in (TUNED_ON | HELD_OUT | HARD).items():
        for design in DESIGNS if name in names else ():
            figures = score(problem, (sensitivity(draw(problem, design, seed, phases)) for seed in seeds))
            cells = " | ".join(f"{error:.3f} | {covered:.0%} | {width:.3f}" for error, covered, width in figures)
            print(f"| {name} | {design} | {cells} |", flush=True)
    for design in DESIGNS if "noise" in names else ():
        alarms = sum(sensitivity(draw(NOISE, design, seed, phases)).detected for seed in seeds)
        print(f"\nPure noise, {design}: an effect was reported in {alarms} of {len(seeds)} studies.", flush=True)


def blocks(storage: str) -> None:
    """Real training has no known truth, so surveys of the default size are judged against the long one they make up."""
    for name in optuna.get_all_study_names(storage):
        study = optuna.load_study(study_name=name, storage=storage)
        whole, trials = sensitivity(study), study.trials
        size = default_survey(TRIALS, len(whole.total))
        rows, noises = [], []
        for start in range(0, len(trials) - size + 1, size):
            part = optuna.create_study(direction=study.direction)
            part.set_user_attr("definition", study.user_attrs.get("definition"))
            part.add_trials(trials[start : start + size])
            found = sensitivity(part)
            rows += [_judge(found.total[key], index.value) for key, index in whole.total.items()]
            noises.append(found.noise.value)
        error, covered, width = np.mean(rows, axis=0)
        print(f"{name}, {len(noises)} blocks of {size}: error {error:.3f}, coverage {covered:.0%}, width {width:.3f}")
        print(f"Noise share: {np.mean(noises):.0%} in the blocks, {whole.noise.value:.0%} in the whole survey")


def timing() -> None:
    print("| Function | Trials | `sensitivity` | `analyse` | `publish` |\n" + "|---" * 5 + "|")
    for name, problem in TUNED_ON.items():
        for n_trials in (200, 2000):
            study = run_study(problem, 0, n_trials, n_trials)
            cells = []
            for job in (sensitivity, analyse, publish):
                wall, cpu = time.perf_counter(), time.process_time()
                job(study)
                cells.append(f"{time.perf_counter() - wall:.2f} s ({time.process_time() - cpu:.2f} s CPU)")
            print(f"| {name} | {n_trials} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    everything = [*TUNED_ON, *HELD_OUT, *HARD, "noise"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", nargs="?", choices=("accuracy", "timing", "blocks"), default="accuracy")
    parser.add_argument("--functions", nargs="+", choices=everything, default=everything)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--no-phases", action="store_true", help="do not record which trials were the survey")
    parser.add_argument("--storage", help="for `blocks`: a database whose studies are long surveys")
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    if arguments.mode == "timing":
        timing()
    elif arguments.mode == "blocks":
        blocks(arguments.storage or parser.error("blocks needs --storage"))
    else:
        accuracy(arguments.functions, range(arguments.seeds), not arguments.no_phases)


if __name__ == "__main__":
    main()
