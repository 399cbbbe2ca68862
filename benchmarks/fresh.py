"""The tasks that searches are judged on, and what a setting truly gives there: its geometric mean on fresh seeds."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from benchmarks.harness import small_fashion, split_for_peer
from objectives.optimizers.table import OPTIMIZERS
from objectives.training.hardware import has_fast_bfloat16, tune_process, usable_cores
from objectives.training.run import Run
from objectives.training.setup import Listener, Setup
from objectives.training.trainer import make_trainer
from study.config.settings import Settings
from study.planning.plan import make_plan

FRESH = 99  # a stream of seeds that no study draws from


@dataclass(frozen=True)
class Problem:
    name: str
    settings: tuple  # of a launch, as (key, value)
    peer_flags: tuple
    seeds: int  # that stand for the truth

    @property
    def flags(self):
        return [word for key, value in self.settings for word in (f"--{key.replace('_', '-')}", value)]


def problem(name, data_dir, folder):
    if name == "digits":
        split = split_for_peer("digits", None, folder)[1]
        return Problem(name, (), ("--split", split, "--epochs", 20, "--batch-size", 32), 48)
    if name == "small-fashion":  # for "digits", the peer builds the same narrow network
        small = str(small_fashion(data_dir, folder))
        return Problem(name, (("dataset", small), ("width", 64)), ("--split", small), 16)
    split = split_for_peer("fashion-mnist", data_dir, folder)[1]
    peer = ("--dataset", "fashion-mnist", "--split", split, "--style", "bf16" if has_fast_bfloat16("cpu") else "tuned")
    return Problem(name, (("dataset", "fashion-mnist"), ("data_dir", str(data_dir))), peer, 8)


@cache
def trainer_for(task, optimizer):
    """The one that a default launch would use, and a function that makes runs for it."""
    plan, entry = make_plan(Settings(**dict(task.settings)), None), OPTIMIZERS[optimizer]
    tune_process(1)
    example = entry.hyperparameters(entry.space, entry.space.at([0.5] * len(entry.space.tuned)))
    strategy = plan.strategy(optimizer, 200, example)
    trainer, _ = make_trainer(
        Setup(plan.task, plan.data, entry.rule, example, torch.device("cpu")), strategy, Listener(print)
    )
    return trainer, lambda params, seed: Run(plan.task, entry.rule, seed, entry.hyperparameters(entry.space, params))


def true_value(task, optimizer, params, seeds=None, first=0):
    trainer, new_run = trainer_for(task, optimizer)
    runs = [new_run(params, (FRESH, first, seed)) for seed in range(seeds or task.seeds)]
    for start in range(0, len(runs), trainer.width):
        for run in (training := runs[start : start + trainer.width]):
            trainer.admit(run)
        while training:
            trainer.train_epoch()
            trainer.record_epoch()
            for run in [run for run in training if run.finished]:
                trainer.release(run)
            training = [run for run in training if not run.finished]
    return float(np.exp(np.mean(np.log([run.value for run in runs]))))


def in_parallel(function, jobs):
    with ProcessPoolExecutor(usable_cores(), multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(function, *zip(*jobs, strict=True)))
