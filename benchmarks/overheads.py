"""Everything else that users wait for: storage, the sampler, checkpoints, the optimizer classes and the commands."""

import copy
import random
import statistics
import time
from argparse import Namespace
from types import SimpleNamespace

import optuna
import torch
from torch.nn.functional import cross_entropy

from benchmarks import stock_optuna
from benchmarks.harness import arguments, hardware, measure, python, table, work_folder
from objectives.models import ModelSpec
from objectives.optimizers import SGDG2, SGDSA, SRK
from objectives.optimizers.table import OPTIMIZERS
from objectives.training.checkpoint import restore_checkpoint, save_checkpoint
from objectives.training.run import Run
from objectives.training.snapshot import Snapshot
from storage import leases, schema, studies
from storage.database import Database
from storage.trial_queue import Results, TrialQueue
from storage.trials import Ending
from storage.urls import parse_url
from study.records.trials import CLAIM, TrialRecord
from study.search.allocation import default_survey
from study.search.sampling import Search
from tests.postgres import Postgres
from tests.searches import make_record

RECORD = make_record(OPTIMIZERS["sgd-sa"].space, optimizer="sgd-sa", epochs=20)


class TimedSearch(Search):
    seconds = learning = longest = 0.0

    def propose(self, history, count):
        began = time.perf_counter()
        proposed = super().propose(history, count)
        self.seconds += (took := time.perf_counter() - began)
        self.longest = max(self.longest, took)
        return proposed

    def learn(self, history):
        began = time.perf_counter()
        super().learn(history)
        self.learning += time.perf_counter() - began


def queues(url, name, count):
    schema.create(database := Database(parse_url(url)))
    with database.writing() as connection:
        study = studies.create(connection, name, True, {"definition": {}})
    return [TrialQueue(database, study, leases.Worker.this_process("cpu", []), 600, CLAIM) for _ in range(count)]


def storage_cost(url, n_trials):
    """Milliseconds a trial in storage and in fitting, and the longest choice under the lock.

    8 workers take turns with 8 trials of 20 epochs.
    """
    search = TimedSearch(RECORD, n_trials, default_survey(n_trials))
    workers = {queue: [] for queue in queues(url, f"cost{n_trials}", 8)}
    began = time.perf_counter()
    while not any(search.is_done(queue.history) for queue in workers):
        for queue, held in workers.items():
            curves = {trial.number: {epoch: random.random() for epoch in range(1, 21)} for trial in held}
            attrs = {
                number: TrialRecord(curves={name: [*curve.values()] for name in "abcdef"})
                for number, curve in curves.items()
            }
            endings = {number: Ending("COMPLETE", min(curves[number].values()), attrs[number]) for number in curves}
            held[:] = queue.exchange(Results(curves, endings), (), 8, search).new
            search.learn(queue.history)
    storage = time.perf_counter() - began - search.seconds - search.learning
    return [f"{1000 * s:.1f}" for s in (storage / n_trials, search.learning / n_trials, search.longest)]


def checkpoint_cost(url):
    """Seconds to save and to load a model of 100 MB whose best epoch is not its last."""
    [queue] = queues(url, "large", 1)
    queue.exchange(Results(), (), 1, Search(RECORD, 1, 1))
    state, best = (Snapshot({"weight": torch.randn(25_000_000)}) for _ in range(2))
    run, again = (
        Run(None, OPTIMIZERS["sgd"].rule, (0,), {}, {"val_loss": [1, 2]}, {}, 1, state, best),
        Run(None, None, (0,), {}),
    )
    began = time.perf_counter()
    queue.save_checkpoint(0, save_checkpoint(run))
    saved = time.perf_counter()
    restore_checkpoint(again, queue.load_checkpoint(0), None)
    loaded = time.perf_counter()
    torch.testing.assert_close([again.best.model, again.state.model], [best.model, state.model], rtol=0, atol=0)
    return f"{saved - began:.1f}", f"{loaded - saved:.1f}"


class PlainSRK:
    def step(self, weights, loss):
        first = torch.autograd.grad(loss(), weights)
        with torch.no_grad():
            torch._foreach_add_(weights, first, alpha=-0.01)
        second = torch.autograd.grad(loss(), weights)
        with torch.no_grad():
            torch._foreach_add_(weights, torch._foreach_sub(first, second), alpha=0.005)


def class_cost(model, shape, batch, width, steps):
    """Each class's time for a step, over that of the peer's hand-written loop."""
    template = ModelSpec(model, shape, 10, width).build()
    data = [(torch.randn(batch, *shape), torch.randint(10, (batch,))) for _ in range(steps)]
    middle = SimpleNamespace(suggest_float=lambda _, low, high, **k: (low * high) ** 0.5, suggest_int=lambda *_, **k: 4)
    pairs = [
        (stock_optuna.Annealing(middle), lambda p: SGDSA(p, [0.17, 0.06, 0.02, 0.008], t0=0.3)),
        (stock_optuna.Adaptive(middle), lambda p: SGDG2(p, h0=1e-3, beta=0.97)),
        (PlainSRK(), lambda p: SRK(p, lr=0.01)),
    ]
    ratios = []
    for plain, build in pairs:
        theirs, ours = copy.deepcopy(template), copy.deepcopy(template)
        now = Namespace(optimizer=build(ours.parameters()), weights=list(theirs.parameters()), ours=ours, theirs=theirs)

        def loss_fn(now=now):
            return cross_entropy(now.ours(now.x), now.y)

        def closure(now=now, loss_fn=loss_fn):
            now.optimizer.zero_grad()
            (loss := loss_fn()).backward()
            return loss

        each = []
        for now.x, now.y in data:
            began = time.perf_counter()
            plain.step(now.weights, lambda now=now: cross_entropy(now.theirs(now.x), now.y))
            between = time.perf_counter()
            now.optimizer.step(closure, loss_fn)
            each.append((time.perf_counter() - between) / (between - began))
        ratios.append(f"{statistics.median(each):.2f}×")
    return ratios


def main():
    args = arguments(__doc__).parse_args()
    folder = work_folder(args)
    torch.set_num_threads(1)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    print(hardware())
    rows = [
        [
            "Database",
            *(f"{cost}, {n}" for n in (200, 2000) for cost in ("Storage", "Fitting", "Lock")),
            "Save 100 MB, s",
            "Load, s",
        ]
    ]
    with Postgres() as server:
        for name, url in (("SQLite", f"sqlite:///{folder}/costs.db"), ("PostgreSQL", server.new_database())):
            rows.append([name, *storage_cost(url, 200), *storage_cost(url, 2000), *checkpoint_cost(url)])
    table(rows)

    models = {
        "digits mlp, batch 32": ("mlp", (1, 8, 8), 32, None, 1500),
        "Fashion mlp, batch 128": ("mlp", (1, 28, 28), 128, None, 400),
        "CIFAR-sized cnn, batch 128": ("cnn", (3, 32, 32), 128, None, 9),
        "CIFAR-sized vgg16 of width 16, batch 64": ("vgg16", (3, 32, 32), 64, 16, 7),
    }
    table([["Model", "SGDSA", "SGDG2", "SRK"], *([name, *class_cost(*model)] for name, model in models.items())])

    rows = [["Trials", "Epochs", "launch, s", "ms a trial", "status, s", "report, s", "export, s"]]
    warm_up = ("--optimizer", "sgd-sa", "--n-trials", 16, "--epochs", 1, "--compile", "on")
    measure(python("study.launch", *warm_up, "--storage", f"sqlite:///{folder}/warm.db"))
    for trials, epochs in ((200, 20), (2000, 20), (48, 100)):
        same = ("--storage", f"sqlite:///{folder}/{trials}.db")
        flags = ("--n-trials", trials, "--epochs", epochs, "--optimizer", "sgd-sa", "--pruner", "none")
        launch = measure(python("study.launch", *same, *flags)).seconds
        others = (("status",), ("report", "--out", folder / "report.html"), ("export", "--out", folder / f"{trials}"))
        seconds = [f"{measure(python(f'study.{name}', *same, *more)).seconds:.2f}" for name, *more in others]
        rows.append([trials, epochs, f"{launch:.1f}", f"{1000 * launch / trials:.0f}", *seconds])
    table(rows)
    print(
        f"launch --help: {statistics.median(measure(python('study.launch', '--help')).seconds for _ in range(5)):.2f} s"
    )


if __name__ == "__main__":
    main()
