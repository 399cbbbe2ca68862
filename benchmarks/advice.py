"""Holds all that a default study of 200 trials says against fresh seeds, and its setting against stock TPE's.

--curves names a folder of long surveys, TASK-OPTIMIZER.npz, against whose total indices the studies' are judged too.
"""

import json
from pathlib import Path

import numpy as np
import optuna

from benchmarks.fresh import in_parallel, problem, trainer_for, true_value
from benchmarks.harness import arguments, hardware, measure, python, table, work_folder
from benchmarks.recorded import true_totals
from objectives.optimizers.table import OPTIMIZERS
from study.analysis import analyse
from study.comparison.statistics import mean_interval
from study.search.sampling import distribution_of

TRIALS, END_SEEDS, PRECISE_SEEDS = 200, 16, 96
NAMES = ("sgd-sa", "sgd-g2")


def stock_tpe(task, optimizer, seed, folder):
    """The true value of the best of 200 trials of TPE with a median pruner, on our trainer, a pack in flight."""
    if (path := folder / f"tpe-{task.name}-{optimizer}-{seed}.json").exists():
        return json.loads(path.read_text())
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    trainer, new_run = trainer_for(task, optimizer)
    space = {name: distribution_of(axis) for name, axis in OPTIMIZERS[optimizer].space.tuned.items()}
    study, flying, asked = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed)), [], 0
    while flying or asked < TRIALS:
        while asked < TRIALS and len(flying) < trainer.width:
            trial, asked = study.ask(space), asked + 1
            trainer.admit(run := new_run(trial.params, (seed, 0, trial.number)))
            flying.append((trial, run))
        trainer.train_epoch()
        trainer.record_epoch()
        for trial, run in list(flying):
            if not run.finished:
                trial.report(run.metric_curve[-1], run.epoch)
            if run.finished or trial.should_prune():
                study.tell(trial, *((run.value,) if run.finished else (None, optuna.trial.TrialState.PRUNED)))
                trainer.release(run)
                flying = [pair for pair in flying if pair[0] is not trial]
    path.write_text(json.dumps(value := true_value(task, optimizer, study.best_params, first=seed)))
    return value


def judge(task, optimizer, seed, folder, totals):
    url = f"sqlite:///{folder}/{task.name}-{seed}.db"
    study = optuna.load_study(study_name=f"a-{optimizer}", storage=url)
    found = analyse(study)
    best, expected = found.recommended, found.expected
    truth = true_value(task, optimizer, best, first=seed)
    # An interval is judged on other seeds, and so many that their own error hardly counts.
    precise = true_value(task, optimizer, best, PRECISE_SEEDS, first=1000 + seed)
    ends = [best | {name: end} for name, safe in found.safe.items() for end in safe or () if end != best[name]]
    held = [true_value(task, optimizer, end, END_SEEDS, seed) <= found.limit for end in ends]
    indices = found.details.sensitivity.total
    rates = found.safe.get("lr_max", (np.nan, np.nan)) or (1, 1)
    return {
        "epochs": sum(len(trial.intermediate_values) for trial in study.trials)
        / TRIALS
        / study.user_attrs["definition"]["epochs"],
        "true": truth,
        "tpe": stock_tpe(task, optimizer, seed, folder),
        "covered": expected.low <= precise <= expected.high,
        "reach": max(expected.high / expected.value - 1, 1 - expected.low / expected.value),
        "held": sum(held),
        "ends": len(held),
        "span": rates[1] / rates[0],
        "error": np.mean([abs(indices[name].value - total) for name, total in totals.items()] or np.nan),
        "coverage": np.mean(
            [indices[name].low <= total <= indices[name].high for name, total in totals.items()] or np.nan
        ),
    }


def summary(results):
    r = {key: np.array([result[key] for result in results], float) for key in results[0]}
    difference = mean_interval(r["true"] - r["tpe"])
    return [
        f"{r['epochs'].mean():.0%} ({r['epochs'].max():.0%})",
        f"{r['true'].mean():.4f} / {r['tpe'].mean():.4f}",
        f"{difference.mean:+.4f} ± {difference.half_width:.4f}",
        f"{r['covered'].sum():.0f} of {len(results)}",
        f"±{r['reach'].mean():.1%} (±{r['reach'].max():.1%})",
        f"{r['held'].sum():.0f} of {r['ends'].sum():.0f}",
        f"{np.median(r['span']):.1f} ({r['span'].min():.1f})",
        f"{r['error'].mean():.3f}",
        f"{r['coverage'].mean():.0%}",
    ]


def main():
    parser = arguments(__doc__)
    parser.add_argument("tasks", nargs="*", default=["digits", "small-fashion"])
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=range(401, 411), help="those below 400 shaped the method"
    )
    parser.add_argument("--curves", type=Path)
    args = parser.parse_args()
    folder = work_folder(args)
    print(hardware())
    header = ["Epochs (most)", "True loss: ours / TPE's", "Difference (95%)", "Interval holds", "Its reach (most)"]
    rows = [["Task", "Optimizer", *header, "Safe ends hold", "Span of lr_max (least)", "Index error", "Coverage"]]
    for task in (problem(name, args.data_dir, folder) for name in args.tasks):
        for seed in args.seeds:
            url = f"sqlite:///{folder}/{task.name}-{seed}.db"
            measure(python("study.launch", *task.flags, "--name", "a", "--seed", seed, "--storage", url))
        for optimizer in NAMES:
            path = args.curves and args.curves / f"{task.name}-{optimizer}.npz"
            totals = true_totals(path) if path and path.exists() else {}
            results = in_parallel(judge, [(task, optimizer, seed, folder, totals) for seed in args.seeds])
            (folder / f"{task.name}-{optimizer}.json").write_text(json.dumps(results))
            rows.append([task.name, optimizer, *summary(results)])
    table(rows)


if __name__ == "__main__":
    main()
