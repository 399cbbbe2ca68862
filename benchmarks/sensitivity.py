"""How right, and how fast, the sensitivity analysis is: `python -m benchmarks.sensitivity [MODE]`."""

import argparse
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import optuna

from benchmarks.recorded import read_curves, small_study, sweep_study, totals_of, true_totals
from benchmarks.sensitivity_problems import HARD, HELD_OUT, NOISE, TUNED_ON, Problem, run_study, true_indices
from study.analysis import Index, Sensitivity, analyse, sensitivity
from study.views.cards import draw_cards

TRIALS, SURVEY, BLOCK = 200, 112, 128
DESIGNS = ("Sobol", "TPE, pruned")


def draw(problem: Problem, design: str, seed: int, phases: bool = True) -> optuna.Study:
    survey = TRIALS if design == "Sobol" else SURVEY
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


def sweeps(folder: Path) -> None:
    """Real random searches have no known truth, so pruned blocks are judged against the whole, unpruned."""
    print("| Sweep | Blocks | Stopped | Total: error (largest) | coverage | width |\n" + "|---" * 6 + "|")
    for path in sorted(folder.glob("*.json.gz")):
        whole = sweep_study(path)
        truth, rows, stopped = totals_of(whole), [], []
        for start in range(0, len(whole.trials), BLOCK):
            block = sweep_study(path, slice(start, start + BLOCK), optuna.pruners.MedianPruner())
            found = sensitivity(block).total
            rows.append(np.mean([_judge(found[name], true) for name, true in truth.items()], axis=0))
            stopped += [trial.state.name == "PRUNED" for trial in block.trials]
        error, covered, width = np.mean(rows, axis=0)
        cells = f"{error:.3f} ({np.max(rows, axis=0)[0]:.3f}) | {covered:.0%} | {width:.3f}"
        print(f"| {path.name.split('.')[0]} | {len(rows)} | {np.mean(stopped):.0%} | {cells} |", flush=True)


def named(study: optuna.Study) -> str | None:
    """The parameter that the findings call the most important."""
    found = analyse(study)
    labels = {axis.label: axis.name for axis in found.details.sample.axes}
    return next((labels[s.split()[0]] for s in found.findings if " has the largest effect" in s), None)


def small(folder: Path) -> None:
    """Studies of 30 trials, from blocks of a long survey; and from the same curves dealt to other settings."""
    print("| Survey | Studies | The dominant one is named | Something is named in pure noise |\n" + "|---" * 4 + "|")
    for path in sorted(folder.glob("*.npz")):
        (record, settings, losses), dominant = read_curves(path), next(iter(true_totals(path)))
        blocks = [(start, seed) for seed in range(losses.shape[1]) for start in range(0, len(settings), 32)][:40]
        shuffled = np.random.default_rng(0).permutation(losses)
        real, noise = (
            [named(small_study(record, settings[start:], curves[start:, seed], 30)) for start, seed in blocks]
            for curves in (losses, shuffled)
        )
        print(
            f"| {path.stem} | {len(blocks)} | {real.count(dominant)} | {len(noise) - noise.count(None)} |", flush=True
        )


def timing() -> None:
    print("| Function | Trials | `sensitivity` | `analyse` | With the cards |\n" + "|---" * 5 + "|")
    for name, problem in TUNED_ON.items():
        for n_trials in (200, 2000):
            study = run_study(problem, 0, n_trials, n_trials)
            cells = []
            for job in (sensitivity, analyse, lambda study: draw_cards(study, analyse(study), len(study.trials))):
                wall, cpu = time.perf_counter(), time.process_time()
                job(study)
                cells.append(f"{time.perf_counter() - wall:.2f} s ({time.process_time() - cpu:.2f} s CPU)")
            print(f"| {name} | {n_trials} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    everything = [*TUNED_ON, *HELD_OUT, *HARD, "noise"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", nargs="?", choices=("accuracy", "timing", "sweeps", "small"), default="accuracy")
    parser.add_argument("--functions", nargs="+", choices=everything, default=everything)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--no-phases", action="store_true", help="do not record which trials were the survey")
    parser.add_argument("--folder", type=Path, help="for `sweeps`, their .json.gz files; for `small`, surveys as .npz")
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    if arguments.mode == "timing":
        timing()
    elif arguments.mode in ("sweeps", "small"):
        {"sweeps": sweeps, "small": small}[arguments.mode](arguments.folder or parser.error("it needs --folder"))
    else:
        accuracy(arguments.functions, range(arguments.seeds), not arguments.no_phases)


if __name__ == "__main__":
    main()
