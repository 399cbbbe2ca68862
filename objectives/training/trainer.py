"""What a worker asks of any trainer, and the making of the one that a strategy names."""

import warnings
from dataclasses import replace
from typing import Any, Protocol

import torch

from objectives import cache
from objectives.data import Data
from objectives.data.splits import sample_of
from objectives.errors import describe
from objectives.optimizers.rule import Rule
from objectives.spaces import BATCH_SIZE
from objectives.training.checkpoint import save_checkpoint
from objectives.training.hardware import device_name, is_out_of_memory, release_memory, take_workspaces
from objectives.training.packed.compiler import own_source
from objectives.training.packed.pack import Pack
from objectives.training.packed.rehearsal import Rehearsal
from objectives.training.plain import PlainTrainer
from objectives.training.run import Run
from objectives.training.setup import Listener, Setup
from objectives.training.strategy import Strategy
from objectives.training.task import Task


class Trainer(Protocol):
    width: int  # how many runs it can hold

    def admit(self, run: Run) -> None:
        """The run starts from its seed, or goes on from its state, whichever trainer left that."""

    def release(self, run: Run) -> None: ...

    def train_epoch(self) -> None:
        """One epoch for every run. It may be interrupted, since no run changes until `record_epoch`."""

    def record_epoch(self) -> None: ...


def make_trainer(setup: Setup, strategy: Strategy, listener: Listener) -> tuple[Trainer, Strategy]:
    """And the strategy that it follows: what does not work on this device is given up, one thing at a time."""
    while strategy.packed:
        try:
            return _checked_pack(setup, strategy, listener), strategy
        except Exception as error:
            if is_out_of_memory(error) or isinstance(error, torch.AcceleratorError):
                raise
            strategy = give_way(
                strategy, setup.device, str(error) if isinstance(error, _Wrong) else describe(error), listener
            )
    return PlainTrainer(setup.task, setup.data, setup.device), strategy


def train_briefly(task: Task, data: Data, rule: Rule, hyperparameters: dict[str, Any]) -> None:
    """A step on the host, and a checkpoint of it."""
    size = task.traits.handling.least_batch
    few = replace(data, train=sample_of(data.train, size), valid=sample_of(data.valid, size))
    trainer = PlainTrainer(task := replace(task, batch_size=size), few, torch.device("cpu"))
    with warnings.catch_warnings(action="ignore"):
        trainer.admit(run := Run(task, rule, (0,), hyperparameters | {BATCH_SIZE: size}))
        trainer.train_epoch()
        trainer.record_epoch()
    save_checkpoint(run)


def give_way(strategy: Strategy, device: torch.device, cause: str, listener: Listener) -> Strategy:
    simpler = strategy.simpler(on_cpu=device.type == "cpu")
    listener.notice(f"The fast path failed ({cause}). The trials go on with {simpler}.")
    return simpler


class _Wrong(Exception):
    pass


def _checked_pack(setup: Setup, strategy: Strategy, listener: Listener) -> Pack:
    key = setup.identity, strategy, device_name(setup.device), own_source(), torch.__version__
    passed = cache.folder("checks") / f"{cache.digest(key)}.passed"
    known = setup.task.builtin and passed.exists()  # our own code gives the same answer every time
    with listener.busy("checking the fast path against a plain loop"):
        rehearsal = None if known else Rehearsal(setup)
    if setup.device.type == "cuda":
        release_memory()
        take_workspaces()
    pack = Pack(setup, strategy.width, strategy.stacked)
    if rehearsal:
        pack.idle_step()()  # so that a pack that cannot run at all is not taken for a failure to compile it
    pack.speed_up(strategy.compiled, listener)
    if rehearsal and (fault := rehearsal.disagreement(pack)):
        raise _Wrong(fault)
    if setup.task.builtin:
        passed.touch()
    return pack
