"""`--dry-run`: the time and the memory of a launch, from a short training of each optimizer."""

import multiprocessing
import time
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from statistics import fmean

import psutil
import torch

from objectives.data import Data
from objectives.data.splits import sample_of
from objectives.errors import describe
from objectives.training.hardware import free_memory, place_data, tune_process, usable_cores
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
    measured, shared_bytes = _measure_together(database, short, [pair[:2] for pair in searches], together)
    work = sum(
        left * (TRIAL_SECONDS + scale * fmean(one.epochs[index] for one in measured) * _mean_epochs(search, plan))
        for index, (search, _, left) in enumerate(searches)
    )
    seconds = start_up + fmean(one.setting_up for one in measured) + work / len(together) + ANALYSIS_SECONDS
    host = shared_bytes + len(placements) * fmean(one.own_bytes for one in measured)
    return Estimate(seconds, host, max(one.gpu_bytes for one in measured))


def _measure_together(
    database: Database, plan: Plan, searches: list[tuple[Search, Strategy]], placements: list[Placement]
) -> tuple[list[_Measured], int]:
    """And the memory that the workers share with the launcher."""
    children = []
    for placement in placements:
        ours, theirs = multiprocessing.Pipe(duplex=False)
        children.append((start_child(database, _measure, plan, searches, placement, shared=(theirs,)), ours))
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
    return replies, psutil.Process().memory_info().rss


def _measure(plan: Plan, searches: list[tuple[Search, Strategy]], placement: Placement, launcher: Connection) -> None:
    end_with_parent()
    try:
        tune_process(placement.threads)
        data, device = plan.data, torch.device(placement.device)
        if on_gpu := device.type == "cuda":
            torch.cuda.set_device(device)
            data = place_data(data, device, free_memory(device) // 3)
        timings = []
        for search, strategy in searches:
            rule = plan.settings.entry_of(search.record.definition.optimizer).rule
            timings.append(_time(Setup(plan.task, data, rule, search.example(), device), strategy))
        epochs, setting_up, own = zip(*timings, strict=True)
        gpu_bytes = torch.cuda.max_memory_reserved(device) if on_gpu else 0
        launcher.send(_Measured(list(epochs), sum(setting_up), max(own), gpu_bytes))
    except Exception as error:
        launcher.send(describe(error))


def _shortened(data: Data, batch_size: int) -> Data:
    share = MOST_STEPS * batch_size / data.train.size
    if share >= 1 or data.is_streamed:
        return data
    valid = sample_of(data.valid, max(batch_size, round(share * data.valid.size)))
    return replace(data, train=sample_of(data.train, MOST_STEPS * batch_size), valid=valid)


def _time(setup: Setup, strategy: Strategy) -> tuple[float, float, int]:
    """Seconds for an epoch of one trial, seconds of setting up, and the memory that this process shares with none."""
    if strategy.open:
        strategy = fastest(setup, within_memory(strategy, setup.task, free_memory(setup.device)))
    make_trainer(setup, strategy, Listener(print))  # so that what is done once on a machine is not timed
    began, times = time.perf_counter(), [0.0]
    trainer, _ = make_trainer(setup, strategy, Listener(lambda _: None))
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
