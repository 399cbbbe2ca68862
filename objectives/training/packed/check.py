"""Holds the fast path against the plain trainer, on this model and loss, on the host, before any trial."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from objectives import cache
from objectives.data import Data
from objectives.data.splits import sample_of
from objectives.errors import describe
from objectives.optimizers.schedules import rule_arguments
from objectives.optimizers.table import OPTIMIZERS
from objectives.training.hardware import is_out_of_memory
from objectives.training.packed.compiler import own_source
from objectives.training.packed.dropout import key_dropout
from objectives.training.packed.pack import Pack
from objectives.training.plain import PlainTrainer
from objectives.training.probe import perturb
from objectives.training.run import Run
from objectives.training.setup import Setup
from objectives.training.snapshot import Snapshot, take_snapshot
from objectives.training.task import Task

STEPS = 3
# Relative to how far a tensor moved: well above rounding, and well below any difference in what is computed.
TOLERANCES = {"float64": 1e-5, "float32": 1e-2}
_GRADIENTS = ("sgd", {"lr": 0.01})  # whose steps are the gradients themselves
_SEEDS = ((1,), (2,))  # the template that a pack borrows constants from has another
_CPU = torch.device("cpu")


def why_not_packed(
    task: Task, data: Data, optimizer: str, hyperparameters: Mapping[str, Any], stacked: bool
) -> str | None:
    """None if the two agree."""
    if task.traits.obstacle:
        return task.traits.obstacle
    check = partial(_check, task, data, optimizer, hyperparameters, stacked)
    key = (task.model_spec, task.augment, task.average, optimizer, hyperparameters, stacked, data.fingerprint)
    try:
        return _remembered(key, check) if task.builtin else check()
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        return "checking a pack ran out of memory"


def _remembered(key: object, check: Callable[[], str | None]) -> str | None:
    """Our own code gives the same answer every time, and finding it takes longer than many trials."""
    path = cache.folder("checks") / f"{cache.digest(key, own_source(), torch.__version__)}.txt"
    cache.made_once(path, lambda new: new.write_text(check() or "", encoding="utf-8"))
    return path.read_text(encoding="utf-8") or None


class _KeyedReference(PlainTrainer):
    """The plain trainer, given the pack's dropout masks, since torch's own cannot be drawn under vmap."""

    def build(self, seed: Any) -> torch.nn.Module:
        model = super().build(seed)
        keys = key_dropout(model)
        # Each step seeds torch with its key.
        model.register_forward_pre_hook(lambda *_: keys.start(torch.tensor(torch.initial_seed())))
        return model


def _check(task: Task, data: Data, optimizer: str, hyperparameters: Mapping[str, Any], stacked: bool) -> str | None:
    size = task.traits.handling.least_batch
    few = replace(data, train=sample_of(data.train, STEPS * size), valid=sample_of(data.valid, 2 * size + 1))

    def setup(name: str, settings: Mapping[str, Any], precision: str) -> Setup:
        return Setup(replace(task, batch_size=size, precision=precision), few, OPTIMIZERS[name].rule, settings, _CPU)

    with warnings.catch_warnings(action="ignore"):
        try:
            train_plainly(setup(*_GRADIENTS, precision := "float64"))
        except Exception:  # many models name float32 in their own code
            precision = "float32"
        try:
            for each in (setup(*_GRADIENTS, precision), setup(optimizer, hyperparameters, precision)):
                start, plain = train_plainly(each)
                if difference := _difference(start, plain, train_in_a_pack(Pack(each, len(_SEEDS), stacked), start)):
                    return f"a pack gives other {difference} than a plain loop"
        except Exception as error:
            if is_out_of_memory(error):  # which may pass, and so is not to be remembered
                raise
            return f"it cannot run in a pack: {describe(error)[:100]}"
    return None


def train_plainly(setup: Setup, start: Snapshot | None = None) -> tuple[Snapshot, Run]:
    """One epoch, by default from weights at which no layer hides another."""
    trainer = _KeyedReference(setup.task, setup.data, setup.device)
    if start is None:
        model = perturb(trainer.build(_SEEDS[0]))
        start = take_snapshot(model, setup.rule.build(model, **rule_arguments(setup.example)))
    trainer.admit(run := Run(setup.task, setup.rule, _SEEDS[0], dict(setup.example), state=start))
    trainer.train_epoch()
    trainer.record_epoch()
    return start, run


def train_in_a_pack(pack: Pack, start: Snapshot) -> Run:
    """The same epoch, beside another trial if there is room. The pack is left empty."""
    example = dict(pack.setup.example)
    runs = [Run(pack.task, pack.rule, _SEEDS[1], example), Run(pack.task, pack.rule, _SEEDS[0], example, state=start)]
    for run in runs[-pack.width :]:
        pack.admit(run)
    pack.train_epoch()
    pack.record_epoch()
    for run in runs:
        pack.release(run)
    return runs[-1]


def _difference(start: Snapshot, plain: Run, packed: Run) -> str | None:
    assert plain.state and packed.state
    tolerance, wanted, found = TOLERANCES[plain.task.precision], plain.state.snapshot(), packed.state.snapshot()
    names = [name for name, value in start.model.items() if isinstance(value, Tensor) and name in found.model]

    def distance(name: str, other: Snapshot) -> float:
        a, b = wanted.model[name].double(), other.model[name].double()
        return torch.where(a == b, 0, a - b).norm().item()  # a mask may hold infinities

    moved = {name: distance(name, start) for name in names}
    if not all(map(math.isfinite, moved.values())):
        return "losses"
    # Some gradients, such as that of a bias before BatchNorm, are rounding alone.
    floor = 1e-3 * max(moved.values())
    if wrong := next((name for name in names if not distance(name, found) <= tolerance * (moved[name] + floor)), None):
        return f"values of {wrong}"
    for curve in ("train_loss", "val_loss"):
        (a,), (b,) = plain.curves[curve], packed.curves[curve]
        if a is None or b is None or not math.isclose(a, b, rel_tol=tolerance):
            return "losses"
    return None
