"""Our training under stock Optuna, beside the peer; and an own objective's overhead on our workers, beside stock's."""

import multiprocessing
import sys
import tempfile
from itertools import product

import optuna

from benchmarks.harness import arguments, hardware, measure, print_row, python, split_for_peer, table, work_folder

NAMES, TRIALS, WORKERS, EMPTY_TRIALS = ("sgd-sa", "sgd-g2"), 200, 2, 200


def work(url, optimizer, index, trials):
    import study

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    options = {"sampler": optuna.samplers.TPESampler(seed=index), "pruner": optuna.pruners.NopPruner()}
    optuna.load_study(study_name="a", storage=url, **options).optimize(study.objective(optimizer), trials // WORKERS)


def under_stock(optimizer, trials):
    """As the peer does it: spawned processes, SQLite, TPE and no pruning."""
    with tempfile.TemporaryDirectory() as folder:
        study = optuna.create_study(study_name="a", storage=(url := f"sqlite:///{folder}/a.db"))
        context = multiprocessing.get_context("spawn")
        workers = [context.Process(target=work, args=(url, optimizer, index, trials)) for index in range(WORKERS)]
        for step, worker in product(("start", "join"), workers):
            getattr(worker, step)()
        assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * trials


def training(args):
    split = split_for_peer("digits", None, work_folder(args))[1]
    table([["Optimizer", "The peer, s", "`study.objective`, s", "Ratio"]])
    for optimizer in NAMES:
        measure(python("benchmarks.ecosystem", "under-stock", optimizer, WORKERS))  # compiles, once on a machine
        flags = ("--split", split, "--epochs", 20, "--batch-size", 32, "--optimizer", optimizer, "--n-trials", TRIALS)
        peer = measure(python("benchmarks.stock_optuna", *flags, "--style", "tuned")).seconds
        ours = measure(python("benchmarks.ecosystem", "under-stock", optimizer, TRIALS)).seconds
        print_row([optimizer, f"{peer:.1f}", f"{ours:.1f}", f"{peer / ours:.2f}×"])


def empty(trial):
    """Five parameters and ten reports, with nothing to compute."""
    value = sum(trial.suggest_float(f"x{i}", 0, 1) / (i + 1) for i in range(5))
    for step in range(10):
        trial.report(value + 1 / (step + 1), step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return value


def overhead(args):
    from tests.launches import load
    from tests.postgres import Postgres

    def each(url, name):
        trials = load(url, name).trials
        return f"{1000 * (trials[-1].datetime_complete - trials[0].datetime_start).total_seconds() / len(trials):.1f}"

    table(
        [["Milliseconds a trial", "Stock: random, no pruner", "Stock: defaults", "Ours: no pruner", "Ours: defaults"]]
    )
    with Postgres() as server:
        for kind, url in (("SQLite", f"sqlite:///{work_folder(args)}/a.db"), ("PostgreSQL", server.new_database())):
            for name, pruner in (("unpruned", "none"), ("usual", "calibrated")):
                flags = ("--name", name, "--pruner", pruner, "--n-trials", EMPTY_TRIALS, "--workers", 1)
                measure(python("study.launch", "--objective", "benchmarks.ecosystem:empty", *flags), STUDY_STORAGE=url)
            storage = optuna.storages.RDBStorage(url.replace("postgres://", "postgresql+psycopg://"))
            cheapest = {"sampler": optuna.samplers.RandomSampler(), "pruner": optuna.pruners.NopPruner()}
            for name, options in (("random", cheapest), ("stock", {})):
                optuna.create_study(study_name=name, storage=storage, **options).optimize(empty, EMPTY_TRIALS)
            print_row([kind, *(each(url, name) for name in ("random", "stock", "unpruned", "usual"))])


def main():
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    if sys.argv[1:2] == ["under-stock"]:
        return under_stock(sys.argv[2], int(sys.argv[3]))
    parts = {"training": training, "overhead": overhead}
    parser = arguments(__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    args = parser.parse_args()
    print(hardware())
    for part in args.parts:
        parts[part](args)


if __name__ == "__main__":
    main()
