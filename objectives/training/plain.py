"""The reference: the user's own module under a `torch.optim` optimizer, one trial at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from objectives.data import Data
from objectives.data.splits import AnySplit
from objectives.data.streamed import Batch, each_tensor
from objectives.optimizers.outside import set_mode
from objectives.optimizers.rule import State
from objectives.optimizers.schedules import follow_schedule, timing_of
from objectives.randomness import draw_epoch, initial_seed, seed_generators, seeded
from objectives.training import averaging
from objectives.training.augmentation import crop_and_flip
from objectives.training.hardware import take_workspaces
from objectives.training.run import Epoch, Run
from objectives.training.runner import Loss
from objectives.training.scoring import main_output
from objectives.training.snapshot import restore_model, restore_optimizer, take_snapshot, whole_state
from objectives.training.task import Task

_UNSUMMED = 16  # steps' figures. Each small tensor that stays splits a free block that a batch could have used
STATISTICS_BATCHES = 50  # as Schedule-Free's authors advise


@dataclass(frozen=True)
class _Training:
    run: Run
    model: nn.Module
    loss: Loss
    optimizer: torch.optim.Optimizer
    average: dict[str, Tensor]


class PlainTrainer:
    width = 1

    def __init__(self, task: Task, data: Data, device: torch.device) -> None:
        self._usual, self.data, self.device = task, data, device
        self.task, self.runner = task, task.runner(data, device)
        self._now: _Training | None = None
        self._epoch: Epoch | None = None
        if device.type == "cuda":
            take_workspaces()

    def take_on(self, hyperparameters: Mapping[str, Any]) -> None:
        if (task := self._usual.for_trial(hyperparameters)) is not self.task:
            self.task, self.runner = task, task.runner(self.data, self.device)

    def build(self, seed: Sequence[int]) -> nn.Module:
        return self.runner.place(self.runner.build(initial_seed(seed)))

    def admit(self, run: Run) -> None:
        self.take_on(run.hyperparameters)
        model = self.build(run.seed)
        optimizer = run.rule.build(model, **run.arguments)
        if run.state:
            snapshot = run.state.snapshot()
            restore_optimizer(optimizer, restore_model(model, snapshot, self.device), snapshot)
        average = {}
        if self.task.average:
            kept = run.state.snapshot().average if run.state else {}
            # A mask that holds infinities has no average.
            names = kept or [name for name, tensor in _averaged(model).items() if tensor.isfinite().all()]
            current = _averaged(model)
            average = {name: torch.empty_like(current[name]).copy_((kept or current)[name]) for name in names}
        if timing := timing_of(run.hyperparameters):
            steps = self.data.train.size // self.task.batch_size
            follow_schedule(optimizer, self.task.epochs * steps, first=run.epoch * steps, **timing)
        self._now = _Training(run, model, self.runner.loss(self.task.loss), optimizer, average)

    def release(self, run: Run) -> None:
        self._now = self._epoch = None

    def train_epoch(self) -> None:
        now = self._now
        assert now
        task, rule, split = self.task, now.run.rule, self.data.train
        draws = draw_epoch(now.run.seed, now.run.epoch + 1, split.size, task.batch_size, task.augment)
        rows, crops = draws.rows, torch.from_numpy(draws.crops).to(self.device)
        shares = averaging.updates(now.run.epoch, len(rows)) if task.average else {}

        def batches(count: int) -> Iterator[Batch]:
            # Other seeds than the model's, or a transform and a dropout layer would draw the same numbers.
            for step, (x, y) in enumerate(split.batches(rows[:count], (draws.key ^ 1).tolist(), self.device)):
                x = self.runner.inputs(each_tensor(self.runner.send, x))
                yield crop_and_flip(x, crops[step]) if task.augment else x, self.runner.send(y)

        now.model.train()
        set_mode(now.optimizer, "train")
        figures: list[Sequence[Tensor]] = []
        events = []
        steps = zip(batches(len(rows)), draws.uniform.tolist(), draws.key.tolist(), strict=True)
        for step, ((x, y), uniform, key) in enumerate(steps):
            seed_generators(key)
            first, happened = self._step(now, x, y, uniform)
            figures = [*figures, first] if len(figures) < _UNSUMMED else [_summed([*figures, first])]
            events.append(happened)
            if step in shares:
                current = _averaged(now.model)
                torch._foreach_lerp_(list(now.average.values()), [current[name] for name in now.average], shares[step])
        if set_mode(now.optimizer, "eval") and any(isinstance(layer, _BatchNorm) for layer in now.model.modules()):
            with torch.no_grad():  # its statistics are of the other weights
                for x, _ in batches(STATISTICS_BATCHES):
                    self.runner.call(now.model, x)
        loss, correct, labelled = (total.item() for total in _summed(figures))
        group = now.optimizer.param_groups[0]
        scalars = {name: group[key] for name, key in rule.in_group.items()}
        _swap(now.model, now.average)
        validation = self.evaluate(now.model, now.loss, self.data.valid)
        _swap(now.model, now.average)
        self._epoch = Epoch(
            loss / len(rows), correct / max(labelled, 1), validation, scalars, _tallies(now.run, events)
        )
        changes = _end_epoch(now.run, scalars)
        group.update({rule.in_group[name]: value.item() for name, value in changes.items()})

    def record_epoch(self) -> None:
        now = self._now
        assert now and self._epoch
        if now.run.rule.is_outside:
            snapshot = replace(take_snapshot(now.model), whole_optimizer=whole_state(now.optimizer))
        else:
            snapshot = take_snapshot(now.model, now.optimizer)
        average = {name: tensor.to("cpu", copy=True) for name, tensor in now.average.items()}
        now.run.record(self._epoch, replace(snapshot, average=average))

    def _step(self, now: _Training, x: Any, y: Tensor, uniform: list[float]) -> tuple[Sequence[Tensor], State]:
        """The first evaluation's loss and counts, and the rule's events."""
        first: list[Tensor] = []

        def loss_fn() -> Tensor:
            # Copies, since a rule may evaluate twice and the user's code may write into them.
            with self.runner.training_precision():
                output = self.runner.call(now.model, each_tensor(Tensor.clone, x))
            counts = () if first else self.runner.scoring.count_correct(main_output(output), y)
            loss = now.loss(output, y.clone())
            if not first:
                first.extend([loss.detach(), *counts])
            return loss

        def closure() -> Tensor:
            now.optimizer.zero_grad()
            (loss := loss_fn()).backward()
            for parameter in now.model.parameters() if self.task.traits.sparse else ():
                if parameter.grad is not None:  # Adam and weight decay take dense gradients only
                    parameter.grad = parameter.grad.to_dense()
            return loss

        return first, now.run.rule.drive(now.optimizer, closure, loss_fn, uniform)

    @torch.no_grad()
    def evaluate(self, model: nn.Module, loss: Loss, split: AnySplit) -> list[float]:
        model.eval()
        with seeded(0):
            return self.runner.score(model, loss, split, self.task.batch_size, self.task.metric_source).tolist()


def _summed(rows: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    return [torch.stack(column).double().sum() for column in zip(*rows, strict=True)]


def _averaged(model: nn.Module) -> dict[str, Tensor]:
    entries = (*model.named_parameters(), *model.named_buffers())
    inexact = ((name, t) for name, t in entries if t.is_floating_point() or t.is_complex())
    return {name: t.detach() for name, t in inexact if t.layout == torch.strided}


def _swap(model: nn.Module, average: dict[str, Tensor]) -> None:
    current = _averaged(model) if average else {}
    for name, other in average.items():
        if not torch.equal(current[name], other):  # a constant may be an expanded view, which cannot be written to
            average[name] = current[name].clone()
            current[name].copy_(other)


def _tallies(run: Run, events: list[State]) -> dict[str, list[float]]:
    if not run.rule.tallies:
        return {}
    stacked = {name: torch.from_numpy(np.array([step[name] for step in events])) for name in events[0]}
    return {
        name: each.sum(0).double().reshape(-1).tolist() for name, each in torch.vmap(run.rule.tally)(stacked).items()
    }


def _end_epoch(run: Run, scalars: dict[str, float]) -> State:
    """The rule's own schedule, applied to the optimizer's current values."""
    like = torch.zeros(1, dtype=torch.float64)
    given = {name: value for name, value in run.arguments.items() if name != "weight_decay"}
    state = run.rule.start(like, **given) | {name: like.new_tensor(value) for name, value in scalars.items()}
    return run.rule.end_epoch(state, torch.tensor(run.epoch + 1), run.task.epochs)
