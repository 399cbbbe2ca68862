"""Replays the pruner, and a median rule like Optuna's, on real unpruned 200-trial studies."""

import numpy as np
import optuna

from benchmarks.harness import arguments, measure, python, small_fashion, table, work_folder
from storage.trials import Trial
from study.search.pruning import Pruner

IN_FLIGHT = 12  # a trial starts before this many of the latest have finished


def best_so_far(study):
    definition = study.user_attrs["definition"]
    guess, epochs = definition["guess"], range(1, definition["epochs"] + 1)
    curves = [[min(guess, trial.intermediate_values.get(epoch, guess)) for epoch in epochs] for trial in study.trials]
    return np.minimum.accumulate(curves, axis=1)


def replay(study, calibrated):
    """The share of the search's true top five that survives, and the share of its epochs that is saved."""
    curves, pruner = best_so_far(study), Pruner(study.user_attrs["definition"])
    last, history, stops = curves.shape[1], [], {}
    for trial, curve in zip(study.trials, curves, strict=True):
        stop, phase = last, trial.user_attrs["phase"]
        if phase == "search":
            known = [t for t in history if t.attrs["phase"] == "survey" or t.number < trial.number - IN_FLIGHT]
            pruner.learn(known)
            median = np.median([list(t.curve.values()) for t in known if t.state == "COMPLETE"], axis=0)
            stops_at = pruner.should_stop if calibrated else lambda epoch, value, m=median: value > m[epoch - 1]
            stop = stops[trial.number] = next((e for e in range(1, last) if stops_at(e, curve[e - 1])), last)
        raw = {epoch: trial.intermediate_values.get(epoch, pruner.guess) for epoch in range(1, stop + 1)}
        state = "COMPLETE" if stop == last else "PRUNED"
        history.append(Trial(0, trial.number, state, attrs={"phase": phase}, value=curve[stop - 1], curve=raw))
    top = sorted(stops, key=lambda number: curves[number, -1])[:5]
    return np.mean([stops[number] == last for number in top]), 1 - np.mean(list(stops.values())) / last


def main():
    parser = arguments(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[*range(21, 27)])  # the rule was tuned on 1 to 12
    args = parser.parse_args()
    folder = work_folder(args)
    tasks = {"digits": [], "small": ["--dataset", small_fashion(args.data_dir, folder), "--width", 64]}
    rows = [["Data", "Optimizer", "Top five kept", "Epochs saved", "Median pruner: kept", "saved"]]
    for task, flags in tasks.items():
        url, names = f"sqlite:///{folder}/{task}.db", {seed: f"{task}{seed}" for seed in args.seeds}
        for seed, name in names.items():
            measure(python("study.launch", *flags, "--pruner=none", "--seed", seed, "--name", name, "--storage", url))
        for optimizer in ("sgd-sa", "sgd-g2"):
            studies = [optuna.load_study(study_name=f"{name}-{optimizer}", storage=url) for name in names.values()]
            shares = np.mean([[*replay(study, True), *replay(study, False)] for study in studies], axis=0)
            rows.append([task, optimizer, *(f"{share:.0%}" for share in shares)])
    table(rows)


if __name__ == "__main__":
    main()
