"""The time to reach the best value of the peer with TPE and median pruning; and the best value with 1 and 8 workers."""

import json
import statistics
import time
from contextlib import suppress

import sqlalchemy as sa

from benchmarks.harness import arguments, measure, python, small_fashion, split_for_peer, table, work_folder
from objectives.training.hardware import has_fast_bfloat16
from storage import tables
from storage.errors import StorageError
from tests.launches import Launch, load, rows

BEST = sa.select(sa.func.min(tables.values.c.value)).where(
    tables.values.c.trial_id == tables.trials.c.trial_id, tables.trials.c.state == "COMPLETE"
)


def seconds_to(target, url, flags, limit, log):
    """None if the launch ends, or `limit` passes, first."""
    launch, began = Launch(url, flags, log), time.perf_counter()
    try:
        while True:
            ended, seconds = launch.process.poll() is not None, time.perf_counter() - began
            with suppress(StorageError):
                if any(best is not None and round(best, 4) <= target for (best,) in rows(url, BEST)):
                    return seconds
            if ended or seconds > limit:
                return None
            time.sleep(0.25)
    finally:
        launch.process.terminate()
        launch.process.wait()


def time_to_quality(args, folder):
    if args.full:
        task = ["--dataset", "fashion-mnist", "--data-dir", args.data_dir]
        peers = ["--dataset", "fashion-mnist", "--split", split_for_peer("fashion-mnist", args.data_dir, folder)[1]]
        peers += ["--style", "bf16" if has_fast_bfloat16("cpu") else "tuned"]
    else:  # for "digits", the peer builds the same narrow network
        small = small_fashion(args.data_dir, folder)
        task, peers = ["--dataset", small, "--width", 64], ["--dataset", "digits", "--split", small]
    found = [["Optimizer", "Seed", "Peer's best", "Peer, s", "--survey 12, s", "Default, s"]]
    for optimizer in ("sgd-sa", "sgd-g2"):
        warm_up = ["--optimizer", optimizer, "--n-trials", 16, "--compile", "on", "--epochs", 1]
        measure(python("study.launch", *task, *warm_up, "--storage", f"sqlite:///{folder}/warm.db"))
        for seed in args.seeds:
            same = ["--optimizer", optimizer, "--seed", seed]
            peer = measure(
                python("benchmarks.stock_optuna", *peers, *same, "--n-trials", args.trials, "--pruner", "median")
            )
            target, row = json.loads(peer.output.splitlines()[-1])["best_loss"], []
            for survey in (["--survey", 12], []):
                url = f"sqlite:///{folder}/{optimizer}-{seed}-{len(survey)}.db"
                flags = [*task, *same, *survey, "--n-trials", 2 * args.trials]
                seconds = seconds_to(target, url, flags, peer.seconds, folder / "launch.log")
                row.append("not reached" if seconds is None else f"{seconds:.0f}")
            found.append([optimizer, seed, target, f"{peer.seconds:.0f}", *row])
    table(found)


def by_workers(args, folder):
    found, url = [["Optimizer", "Workers", "Best validation loss, by seed", "Mean"]], f"sqlite:///{folder}/workers.db"
    for workers in (1, 8):
        names = {seed: f"w{workers}-{seed}" for seed in args.seeds}
        for seed, name in names.items():
            measure(python("study.launch", "--workers", workers, "--seed", seed, "--name", name, "--storage", url))
        for optimizer in ("sgd-sa", "sgd-g2"):
            bests = [load(url, f"{name}-{optimizer}").best_value for name in names.values()]
            found.append(
                [optimizer, workers, ", ".join(f"{best:.4f}" for best in bests), f"{statistics.mean(bests):.4f}"]
            )
    table(found)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("part", choices=["time", "workers"])
    parser.add_argument("--full", action="store_true", help="all of Fashion-MNIST, which takes hours on two cores")
    parser.add_argument("--trials", type=int, default=100, help="the peer's; a launch may use twice as many")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    given = parser.parse_args()
    {"time": time_to_quality, "workers": by_workers}[given.part](given, work_folder(given))
