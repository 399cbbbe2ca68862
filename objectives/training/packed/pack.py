"""Trials that train side by side, each in its own place along the first axis of every tensor."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from objectives.data import Data
from objectives.errors import describe
from objectives.optimizers.rule import Rule, State, pick, scalars
from objectives.randomness import draw_epoch, initial_seed, seeded
from objectives.training.hardware import is_out_of_memory
from objectives.training.packed.compiler import compile_step
from objectives.training.packed.cuda_graph import capture
from objectives.training.packed.network import OUTCOME, FlatState, Network, buffers_of, flatten_snapshot
from objectives.training.packed.step import Step, make_step, over_pack
from objectives.training.run import Epoch, Run
from objectives.training.runner import FEW_EXAMPLES
from objectives.training.task import Task

# Minibatches are gathered, and validation is run, in pieces of about this size: a core's cache, or a GPU's fill.
_PIECE_BYTES = {"cpu": 2**21, "cuda": 2**27}


class Readings(NamedTuple):
    """What an epoch left, still on the device."""

    state: State
    scalars: State  # the rule's, as they were during the epoch's last step
    validation: Tensor


class Pack:
    def __init__(
        self, task: Task, data: Data, rule: Rule, example: Mapping[str, Any], width: int, device: torch.device
    ) -> None:
        """`example` is any valid set of hyperparameters; idle places train with it, and are never read."""
        self.task, self.data, self.rule, self.width, self.device = task, data, rule, width, device
        self.runner = task.runner(data, device)
        self.network, self.loss = Network(self.runner, vmapped=width > 1), self.runner.loss(task.loss)
        self.places: list[Run | None] = [None] * width
        self.readings: Readings | None = None
        first = self._initial_state((0,), example)
        self.state = {name: torch.stack([value.to(device)] * width) for name, value in first.items()}
        self._arguments = (*self.runner.scaling, *self.state.values())
        self._make_step = partial(make_step, task, self.network, self.loss, self.rule, list(self.state), width)
        self._step = self._make_step(pick if width == 1 and device.type == "cpu" else torch.where)
        self._piece_bytes = _PIECE_BYTES.get(device.type, _PIECE_BYTES["cpu"])

    def speed_up(self, compiled: bool, notice: Callable[[str], None]) -> None:
        """Compile the step if asked, and capture it on a GPU. Call this while the pack is empty."""
        graphed = self.device.type == "cuda"
        if not (compiled or graphed):
            return
        self.network.model.train()
        example = (*(t.clone() for t in next(self._batches())), *self._arguments)
        task = self.task
        own = (
            task.model_spec,
            task.precision,
            task.augment,
            self.rule.step.__module__,
            self.data.has_ignored,
            list(self.state),
        )
        identity = repr(own) if task.builtin else None

        def attempt(what: str, improve: Callable[[], Step]) -> None:
            try:
                self._step = improve()
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                notice(f"{what} failed, so training goes on without it ({describe(error)})")

        if compiled:
            attempt("Compilation", lambda: compile_step(self._make_step(torch.where), example, identity))
        if graphed:
            attempt("CUDA graph capture", lambda: capture(self._step, example))

    def _initial_state(self, seed: tuple[int, ...], hyperparameters: Mapping[str, Any]) -> State:
        state, values = self.network.initial_state(initial_seed(seed)), dict(hyperparameters)
        w = state["weights"]
        if "weight_decay" in values:
            state |= scalars(w, weight_decay=values.pop("weight_decay"))
        tallies = w.new_zeros(3 + sum(length for _, length in self.rule.tallies))
        return state | self.rule.start(w, **values) | {"tallies": tallies}

    def admit(self, run: Run) -> None:
        place = self.places.index(None)
        state = self._initial_state(run.seed, run.hyperparameters)
        if run.state:
            state = flatten_snapshot(self.network, self.rule, run.state.snapshot(), state)
        for name, values in self.state.items():
            values[place].copy_(state[name])
        self.places[place] = run

    def release(self, run: Run) -> None:
        self.places = [None if other is run else other for other in self.places]

    def train_epoch(self) -> None:
        """Queue one epoch for every place. Nothing here waits for the device."""
        self.state["tallies"].zero_()
        self.network.model.train()
        for batch in self._batches():
            self._step(*batch, *self._arguments)
        during = {k: v.clone() for k, v in self.state.items() if v.ndim == 1 and not k.startswith(OUTCOME)}
        finished = torch.tensor([run.epoch + 1 if run else 0 for run in self.places]).to(self.device, non_blocking=True)
        for name, value in self.rule.end_epoch(self.state, finished, self.task.epochs).items():
            self.state[name].copy_(value)
        state = {name: value.clone() for name, value in self.state.items()}
        self.readings = Readings(state, during, self._validate(state))

    def record_epoch(self) -> None:
        assert self.readings
        (state, scalars, validation), self.readings = self.readings, None
        steps = len(self.data.train.y) // self.task.batch_size
        during = {name: values.tolist() for name, values in scalars.items()}
        rows = zip(self.places, state["tallies"].tolist(), validation.tolist(), strict=True)
        for place, (run, (loss, correct, labelled, *counts), (val_loss, val_accuracy)) in enumerate(rows):
            if run is None:
                continue
            tallies = {}
            for name, length in self.rule.tallies:
                tallies[name], counts = counts[:length], counts[length:]
            own = {name: values[place] for name, values in during.items()}
            epoch = Epoch(loss / steps, correct / max(labelled, 1), val_loss, val_accuracy, own, tallies)
            run.record(epoch, FlatState(self.network, self.rule, {name: t[place] for name, t in state.items()}))

    def _batches(self) -> Iterator[tuple[Tensor, ...]]:
        (x, y), task = self.data.train, self.task
        drawn = [
            draw_epoch(run.seed if run else (0,), run.epoch + 1 if run else 1, len(y), task.batch_size, task.augment)
            for run in self.places
        ]
        rows, uniform, key, crops = (torch.from_numpy(np.stack(arrays, axis=1)) for arrays in zip(*drawn, strict=True))
        rows = rows.to(x.device, non_blocking=True)
        uniform = uniform.to(self.device, self.runner.dtype, non_blocking=True)
        crops = crops.to(self.device, non_blocking=True)
        key = key.to(self.device, non_blocking=True)
        steps = max(1, self._piece_bytes // (rows[0].numel() * x[0].nbytes))
        for piece, *draws in zip(*(t.split(steps) for t in (rows, uniform, key, crops)), strict=True):
            # Data that was too large for the device is gathered on the host, and streams from there.
            gathered = (t.index_select(0, piece.flatten()).unflatten(0, piece.shape) for t in (x, y))
            yield from zip(*(t.to(self.device, non_blocking=True) for t in gathered), *draws, strict=True)

    @torch.no_grad()
    def _validate(self, state: State) -> Tensor:
        self.network.model.eval()
        split, size = self.data.valid, self.task.batch_size
        if self.runner.handling.least_batch == FEW_EXAMPLES:
            most = max(size, self._piece_bytes // (self.width * self.task.traits.activations))
            size = max(2, math.ceil(len(split.y) / math.ceil(len(split.y) / most)))

        def score(w: Tensor, buffers: State) -> Tensor:
            return self.runner.score(partial(self.network.output, w, buffers), self.loss, split, size)

        with seeded(0):
            return over_pack(score, self.width)(state["weights"], buffers_of(state))
