"""What a worker asks of any trainer, and the making of the one that a strategy names."""

from typing import Protocol

import torch

from objectives import cache
from objectives.errors import describe
from objectives.training.hardware import device_name, is_out_of_memory, release_memory, take_workspaces
from objectives.training.packed.compiler import own_source
from objectives.training.packed.pack import Pack
from objectives.training.packed.rehearsal import Rehearsal
from objectives.training.plain import PlainTrainer
from objectives.training.run import Run
from objectives.training.setup import Listener, Setup
from objectives.training.strategy import Strategy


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
