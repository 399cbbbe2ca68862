"""`--dry-run`: the time and the memory of a launch, from a short training of each optimizer."""

import time
from dataclasses import dataclass, replace

import psutil
import torch

from objectives.data import Data
from objectives.data.splits import sample_of
from objectives.training.hardware import free_memory, place_data, tune_process, usable_cores
from objectives.training.run import Run
from objectives.training.setup import Listener, Setup
from objectives.training.strategy import Strategy, within_memory
from objectives.training.timing import fastest
from objectives.training.trainer import make_trainer
from study.planning.job import Placement
from study.planning.plan import Plan
from study.search.allocation import first_look
from study.search.sampling import Search

MOST_STEPS, SECONDS = 100, 0.7  # of an epoch that is timed, and of timing for each optimizer
# Measured on the built-in tasks: a trial's storage and its share of the surrogates, and a study's last analysis.
TRIAL_SECONDS, ANALYSIS_SECONDS = 0.012, 1.0
WORKER_BYTES = 100e6  # that a worker does not share with the launcher, beside its trainer


@dataclass(frozen=True)
class Estimate:
    seconds: float
    host_bytes: float
    gpu_bytes: float  # of each worker


def estimate(
    plan: Plan, searches: list[tuple[Search, Strategy, int]], placements: list[Placement], listener: Listener
) -> Estimate:
    """Of each search, its strategy and how many trials are left. What is compiled here is kept for the launch."""
    me, device = psutil.Process(), torch.device(placements[0].device)
    start_up, before, most = time.time() - me.create_time(), me.memory_info().rss, 0
    tune_process(placements[0].threads)
    data, seconds = _shortened(plan.data, plan.task.batch_size), 0.0
    scale = (plan.data.train.size // plan.task.batch_size) / (data.train.size // plan.task.batch_size)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        data = place_data(data, device, free_memory(device) // 3)
    for search, strategy, left in searches:
        rule = plan.settings.entry_of(search.record.definition.optimizer).rule
        setup = Setup(plan.task, data, rule, search.example(), device)
        if strategy.open:
            strategy = fastest(setup, within_memory(strategy, plan.task, free_memory(device)))
        epoch, grown = _time_an_epoch(setup, strategy, listener)
        most = max(most, grown)
        seconds += left * (TRIAL_SECONDS + scale * epoch * _mean_epochs(search, plan))
    at_once = len(placements) if device.type == "cpu" else len({placement.device for placement in placements})
    if device.type == "cpu":
        at_once = min(at_once, usable_cores())
    on_gpu = torch.cuda.max_memory_reserved(device) if device.type == "cuda" else 0
    host = before + len(placements) * (WORKER_BYTES + most)
    return Estimate(start_up + seconds / at_once + ANALYSIS_SECONDS, host, on_gpu)


def _shortened(data: Data, batch_size: int) -> Data:
    share = MOST_STEPS * batch_size / data.train.size
    if share >= 1 or data.is_streamed:
        return data
    valid = sample_of(data.valid, max(batch_size, round(share * data.valid.size)))
    return replace(data, train=sample_of(data.train, MOST_STEPS * batch_size), valid=valid)


def _time_an_epoch(setup: Setup, strategy: Strategy, listener: Listener) -> tuple[float, int]:
    """Seconds for each trial, and the memory that training takes."""
    trainer, _ = make_trainer(setup, strategy, listener)
    me, times = psutil.Process(), [0.0]
    before = me.memory_info().rss
    for seed in range(trainer.width):
        trainer.admit(Run(setup.task, setup.rule, (seed,), dict(setup.example)))
    while len(times) < 3 or sum(times[2:]) < SECONDS:  # the first epoch sets the libraries up
        began = time.perf_counter()
        trainer.train_epoch()
        trainer.record_epoch()
        times.append(time.perf_counter() - began)
    return sum(times[2:]) / len(times[2:]) / trainer.width, me.memory_info().rss - before


def _mean_epochs(search: Search, plan: Plan) -> float:
    allocation, epochs = search.allocation, plan.task.epochs
    if plan.settings.pruner == "none" or not allocation.n_parameters:
        return epochs
    whole = min((allocation.whole + allocation.confirm) / allocation.n_trials, 1)
    return whole * epochs + (1 - whole) * first_look(epochs)
