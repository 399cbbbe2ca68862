"""One trial's progress: its curves, its best epoch, and the checkpoint that lets another worker go on."""

import json
import math
from dataclasses import dataclass, field
from typing import Any

import safetensors.torch
import torch

from objectives.metrics import METRICS
from objectives.optimizers.rule import Rule, State
from objectives.training.packed.network import OUTCOME
from objectives.training.task import Task


@dataclass
class Run:
    task: Task
    rule: Rule
    seed: tuple[int, ...]
    hyperparameters: dict[str, Any]
    curves: dict[str, list[float | None]] = field(default_factory=dict)  # None stands for NaN and infinity
    tallies: dict[str, list[float]] = field(default_factory=dict)
    best_epoch: int | None = None
    state: State = field(default_factory=dict)  # as at the end of the last whole epoch
    best: State = field(default_factory=dict)

    @property
    def epoch(self) -> int:
        return len(self.curves.get("val_loss", ()))

    @property
    def metric_curve(self) -> list[float | None]:
        return self.curves.get(self.task.metric.on_validation, [])

    @property
    def finished(self) -> bool:
        return self.epoch >= self.task.epochs or (self.epoch > 0 and self.curves["val_loss"][-1] is None)

    @property
    def diverged(self) -> bool:
        """Its loss stopped being a number; or it ended no better than guessing, having blown up or once learnt."""
        guess, validation = self.task.traits.guess_loss, self.curves["val_loss"]
        if validation[-1] is None:
            return True
        blew_up = any(loss is None or loss > guess + abs(guess) for loss in self.curves["train_loss"] + validation)
        learnt = any(loss is not None and loss < guess - 0.2 * abs(guess) for loss in validation)
        return validation[-1] >= guess - 0.02 * abs(guess) and (blew_up or learnt)

    @property
    def value(self) -> float:
        return self.task.metric.best([self.task.guess, *(value for value in self.metric_curve if value is not None)])

    def record(self, point: dict[str, float | None], tallies: dict[str, list[float]], state: State) -> None:
        if not math.isfinite(point["val_loss"] or 0):
            point = point | {"val_accuracy": None}
        for name, value in point.items():
            finite = value is not None and math.isfinite(value)
            self.curves.setdefault(name, []).append(float(f"{value:.7g}") if finite else None)
        for name, counts in tallies.items():
            self.tallies[name] = [a + b for a, b in zip(counts, self.tallies.get(name, [0] * len(counts)), strict=True)]
        self.state = state
        now, before = self.metric_curve[-1], self.metric_curve[self.best_epoch - 1] if self.best_epoch else None
        if now is not None and (before is None or self.task.metric.beats(now, before)):
            # A clone, since a view would keep the whole pack's state alive.
            self.best_epoch, self.best = self.epoch, {k: v.clone() for k, v in _outcome(state).items()}

    def figures(self) -> dict[str, Any]:
        """The validation figures of the best epoch, and the rule's own."""
        names = [metric.on_validation for metric in METRICS.values()]
        best = {name: self.curves[name][self.best_epoch - 1] for name in names} if self.best_epoch else {}
        return best | self.rule.summary(self.tallies, self.hyperparameters)

    def checkpoint(self) -> bytes:
        tensors = {f"now/{name}": value for name, value in self.state.items()}
        if self.best_epoch != self.epoch:
            tensors |= {f"best/{name}": value for name, value in self.best.items()}
        progress = json.dumps({"curves": self.curves, "tallies": self.tallies, "best_epoch": self.best_epoch})
        tensors["progress"] = torch.frombuffer(bytearray(progress.encode()), dtype=torch.uint8)
        return safetensors.torch.save({name: value.cpu().contiguous() for name, value in tensors.items()})

    def restore(self, checkpoint: bytes) -> None:
        tensors = safetensors.torch.load(checkpoint)
        progress = json.loads(tensors.pop("progress").numpy().tobytes())
        self.curves, self.tallies, self.best_epoch = progress["curves"], progress["tallies"], progress["best_epoch"]
        self.state, self.best = (
            {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}
            for prefix in ("now/", "best/")
        )
        if self.best_epoch == self.epoch:
            self.best = _outcome(self.state)


def _outcome(state: State) -> State:
    return {name: value for name, value in state.items() if name.startswith(OUTCOME)}
