"""`--dry-run`: the time and the memory of a launch, from a short training of each optimizer."""

import multiprocessing
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from statistics import fmean

import psutil
import torch

from objectives.data import Data
from objectives.data.splits import sample_of
from objectives.errors import describe
from objectives.training.hardware import free_memory, usable_cores
from objectives.training.run import Run
from objectives.training.setup import Listener, Setup
from objectives.training.strategy import Strategy, within_memory
from objectives.training.timing import fastest
from objectives.training.trainer import make_trainer
from storage.database import Database
from study.planning.job import Placement
from study.planning.plan import Plan
from study.search.allocation import first_look
from study.search.sampling import Search
from study.workers.children import start_child
from study.workers.errors import LaunchError
from study.workers.stopping import end_with_parent, kill_family
from study.workers.worker import prepare_to_train

Ways = list[tuple[Setup, Strategy]]

MOST_STEPS, SECONDS = 100, 1.0  # of an epoch that is timed, and of timing for each optimizer
# Measured on digits: a trial's storage and its share of the surrogates, and a study's last analysis.
TRIAL_SECONDS, ANALYSIS_SECONDS = 0.02, 1.5


@dataclass(frozen=True)
class Estimate:
    seconds: float
    host_bytes: float
    gpu_bytes: float  # of each worker


@dataclass(frozen=True)
class _Measured:
    epochs: list[float]  # seconds for each trial, by search
    setting_up: float
    own_bytes: int
    gpu_bytes: int


def estimate(
    database: Database, plan: Plan, searches: list[tuple[Search, Strategy, int]], placements: list[Placement]
) -> Estimate:
    """Of each search, its strategy and how many trials are left. What is compiled here is kept for the launch."""
    start_up, size = time.time() - psutil.Process().create_time(), plan.task.batch_size
    short = replace(plan, data=_shortened(plan.data, size))
    scale = (plan.data.train.size // size) / (short.data.train.size // size)
    # Workers slow each other down, so as many are timed together as can really run at once.
    together = placements[: usable_cores() if plan.devices == ["cpu"] else len(plan.devices)]
    ways = [(search, strategy) for search, strategy, _ in searches]
    # In processes of their own, since what is done once on a machine takes time and memory that the launch does not.
    strategies, *_ = _in_workers(database, _settle, short, ways, together)
    ways = [(search, strategy) for (search, _), strategy in zip(ways, strategies, strict=True)]
    measured = _in_workers(database, _measure, short, ways, together)
    work = sum(
        left * (TRIAL_SECONDS + scale * fmean(one.epochs[index] for one in measured) * _mean_epochs(search, plan))
        for index, (search, _, left) in enumerate(searches)
    )
    seconds = start_up + fmean(one.setting_up for one in measured) + work / len(together) + ANALYSIS_SECONDS
    host = psutil.Process().memory_info().rss + len(placements) * fmean(one.own_bytes for one in measured)
    return Estimate(seconds, host, max(one.gpu_bytes for one in measured))


def _in_workers[T](
    database: Database,
    task: Callable[[Ways, Placement], T],
    plan: Plan,
    ways: list[tuple[Search, Strategy]],
    placements: list[Placement],
) -> list[T]:
    children = []
    for placement in placements:
        ours, theirs = multiprocessing.Pipe(duplex=False)
        children.append((start_child(database, _as_a_worker, task, plan, ways, placement, shared=(theirs,)), ours))
        theirs.close()
    try:
        replies = [pipe.recv() for _, pipe in children]
    except EOFError:
        replies = ["its process died"]
    finally:
        for process, _ in children:
            kill_family(process.pid or 0)
    if failure := next((reply for reply in replies if isinstance(reply, str)), None):
        raise LaunchError(f"the trial run failed: {failure}")
    return replies


def _as_a_worker(
    task: Callable[[Ways, Placement], object],
    plan: Plan,
    ways: list[tuple[Search, Strategy]],
    placement: Placement,
    launcher: Connection,
) -> None:
    def setup(search: Search) -> Setup:
        rule = plan.settings.entry_of(search.record.definition.optimizer).rule
        return Setup(plan.task, data, rule, search.example(), torch.device(placement.device))

    end_with_parent()
    try:
        data = prepare_to_train(placement, plan.data)
        launcher.send(task([(setup(search), strategy) for search, strategy in ways], placement))
    except Exception as error:
        launcher.send(describe(error))


def _settle(ways: Ways, placement: Placement) -> list[Strategy]:
    """Chooses the packs, and compiles their steps."""
    settled = []
    for setup, strategy in ways:
        if strategy.open:
            strategy = fastest(
                setup, within_memory(strategy, setup.task, free_memory(setup.device) / placement.sharing)
            )
        settled.append(make_trainer(setup, strategy, Listener(print))[1])
    return settled


def _measure(ways: Ways, placement: Placement) -> _Measured:
    epochs, setting_up, own = zip(*(_time(*way) for way in ways), strict=True)
    gpu_bytes = 0 if placement.device == "cpu" else torch.cuda.max_memory_reserved(placement.device)
    return _Measured(list(epochs), sum(setting_up), max(own), gpu_bytes)


def _shortened(data: Data, batch_size: int) -> Data:
    share = MOST_STEPS * batch_size / data.train.size
    if share >= 1 or data.is_streamed:
        return data
    valid = sample_of(data.valid, max(batch_size, round(share * data.valid.size)))
    return replace(data, train=sample_of(data.train, MOST_STEPS * batch_size), valid=valid)


def _time(setup: Setup, strategy: Strategy) -> tuple[float, float, int]:
    """Seconds for an epoch of one trial, seconds of setting up, and the memory that this process shares with none."""
    began, times = time.perf_counter(), [0.0]
    trainer, _ = make_trainer(setup, strategy, Listener(print))
    for seed in range(trainer.width):
        trainer.admit(Run(setup.task, setup.rule, (seed,), dict(setup.example)))
    while len(times) < 3 or sum(times[2:]) < SECONDS:  # the first epoch sets the libraries up
        before = time.perf_counter()
        trainer.train_epoch()
        trainer.record_epoch()
        times.append(time.perf_counter() - before)
    epoch = fmean(times[2:])
    setting_up = time.perf_counter() - began - epoch * (len(times) - 1)
    return epoch / trainer.width, setting_up, psutil.Process().memory_full_info().uss


def _mean_epochs(search: Search, plan: Plan) -> float:
    allocation, epochs = search.allocation, plan.task.epochs
    if plan.settings.pruner == "none" or not allocation.n_parameters:
        return epochs
    whole = min((allocation.whole + allocation.confirm) / allocation.n_trials, 1)
    return whole * epochs + (1 - whole) * first_look(epochs)
