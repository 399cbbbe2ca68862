"""Trials that train side by side, each in its own place along the first axis of every tensor."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from objectives.data import Data
from objectives.data.splits import in_memory
from objectives.errors import describe
from objectives.optimizers.rule import State, pick, scalars
from objectives.optimizers.schedules import factor, rule_arguments, timing_of
from objectives.randomness import draw_epoch, initial_seed, seeded
from objectives.training import averaging
from objectives.training.hardware import is_out_of_memory
from objectives.training.packed.compiler import compile_step
from objectives.training.packed.cuda_graph import capture
from objectives.training.packed.network import (
    AVERAGE,
    OUTCOME,
    FlatState,
    Network,
    averages_of,
    buffers_of,
    flatten_snapshot,
    validated,
)
from objectives.training.packed.step import Step, make_step, over_pack
from objectives.training.run import Epoch, Run
from objectives.training.runner import FEW_EXAMPLES
from objectives.training.setup import Listener, Setup

# Minibatches are gathered, and validation is run, in pieces of about this size: a core's cache, or a GPU's fill.
_PIECE_BYTES = {"cpu": 2**21, "cuda": 2**27}
_ALIGNMENT = 16
_IDLE = (0,), 1  # the seed and the epoch of an idle place


class Readings(NamedTuple):
    """What an epoch left, still on the device."""

    state: State
    scalars: State  # the rule's, as they were during the epoch's last step
    validation: Tensor


class Pack:
    """Stacked, its trials are one vmapped step. Otherwise each has a lane: a step and a stream of its own."""

    def __init__(self, setup: Setup, width: int, stacked: bool = True) -> None:
        """Idle places train with the setup's example, and are never read."""
        self.setup, self.width = setup, width
        self.task, self.data, self.rule, self.device = setup.task, setup.data, setup.rule, setup.device
        self.stack = width if stacked else 1
        self.runner = self.task.runner(self.data, self.device)
        self.network, self.loss = Network(self.runner, vmapped=self.stack > 1), self.runner.loss(self.task.loss)
        self.places: list[Run | None] = [None] * width
        self.readings: Readings | None = None
        self._piece_bytes = _PIECE_BYTES.get(self.device.type, _PIECE_BYTES["cpu"])
        self._drawn_ahead: dict[tuple[tuple[int, ...], int], list[Tensor]] = {}
        first = self._initial_state((0,), setup.example)
        self.state = {name: self._for_each_place(value) for name, value in first.items()}
        self._stepped = {name: value for name, value in self.state.items() if not name.startswith(AVERAGE)}
        self._make_step = partial(
            make_step, self.task, self.network, self.loss, self.rule, list(self._stepped), self.stack
        )
        self._use(self._make_step(pick if self.stack == 1 and self.device.type == "cpu" else torch.where))

    def speed_up(self, compiled: bool, listener: Listener) -> None:
        """Compile the step if asked, and capture it on a GPU. Call this while the pack is empty."""
        graphed = self.device.type == "cuda"
        if not (compiled or graphed):
            return
        self.network.model.train()
        batch = [self._for_each_place(t[0]) for t in next(self._batches())]
        lanes = self._lanes(batch)

        def compile_it() -> None:
            identity = self.setup.identity if self.task.builtin else None
            self._use(compile_step(self._make_step(torch.where), lanes[0], identity, listener))

        def capture_it() -> None:
            replay = capture(self._lane_step, lanes)

            def step(*minibatch: Tensor) -> None:
                for kept, new in zip(batch, minibatch, strict=True):
                    kept.copy_(new)
                replay()

            self._step = step

        for what, wanted, improve in (
            ("Compilation", compiled, compile_it),
            ("CUDA graph capture", graphed, capture_it),
        ):
            try:
                if wanted:
                    improve()
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                listener.notice(f"{what} failed, so training goes on without it ({describe(error)})")

    def idle_step(self) -> Callable[[], None]:
        """A step of the empty pack, to try it or to time it."""
        self.network.model.train()
        return partial(self._step, *next(self._batches()))

    def switch_to(self, data: Data) -> None:
        """Other examples of the same kind."""
        self.data, self._drawn_ahead = data, {}

    def _for_each_place(self, value: Tensor) -> Tensor:
        """Each lane starts at an address that compiled kernels can assume to be aligned."""
        size = value.numel()
        padded = size if self.stack == self.width else math.ceil(size / _ALIGNMENT) * _ALIGNMENT
        rows = torch.empty(self.width, padded, dtype=value.dtype, device=self.device)
        return rows[:, :size].view(self.width, *value.shape).copy_(value.to(self.device))

    def _lanes(self, batch: Sequence[Tensor]) -> list[tuple[Tensor, ...]]:
        """The arguments of each lane's step."""
        if self.stack == self.width:
            return [(*batch, *self.runner.scaling, *self._stepped.values())]
        return [
            (*(t[lane, None] for t in batch), *self.runner.scaling, *(t[lane, None] for t in self._stepped.values()))
            for lane in range(self.width)
        ]

    def _use(self, lane_step: Step) -> None:
        def step(*batch: Tensor) -> None:
            for lane in self._lanes(batch):
                lane_step(*lane)

        self._lane_step, self._step = lane_step, step

    def _initial_state(self, seed: tuple[int, ...], hyperparameters: Mapping[str, Any]) -> State:
        state, values = self.network.initial_state(initial_seed(seed)), rule_arguments(hyperparameters)
        w = state["weights"]
        if self.task.average:
            state |= {
                AVERAGE + name: value
                for name, value in state.items()
                if value.is_floating_point() and value.isfinite().all()
            }
        if "weight_decay" in values and not self.rule.decays_itself:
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
        rates, shares = self._scheduled_rates(), self._averaging_shares()
        for step, batch in enumerate(self._batches()):
            if rates is not None:
                self.state["lr"].copy_(rates[step])
            self._step(*batch)
            for name, average in averages_of(self.state).items() if step in shares else ():
                average.lerp_(self.state[name], shares[step].view(-1, *[1] * (average.ndim - 1)))
        if rates is not None:
            self.state["lr"].copy_(rates[-1])
        during = {k: v.clone() for k, v in self.state.items() if v.ndim == 1 and not k.startswith((*OUTCOME, AVERAGE))}
        finished = self.runner.send(torch.tensor([run.epoch + 1 if run else 0 for run in self.places]))
        for name, value in self.rule.end_epoch(self.state, finished, self.task.epochs).items():
            self.state[name].copy_(value)
        state = {name: value.clone() for name, value in self.state.items()}
        self.readings = Readings(state, during, self._validate(validated(state)))
        if self.device.type == "cuda":  # while it is busy
            going_on = [(run.seed, run.epoch + 2) for run in self.places if run and run.epoch + 1 < self.task.epochs]
            self._drawn_ahead = {key: self._draw(*key) for key in (_IDLE, *going_on)}

    def record_epoch(self) -> None:
        assert self.readings
        (state, scalars, validation), self.readings = self.readings, None
        during = {name: values.tolist() for name, values in scalars.items()}
        rows = zip(self.places, state["tallies"].tolist(), validation.tolist(), strict=True)
        for place, (run, (loss, correct, labelled, *counts), validated_figures) in enumerate(rows):
            if run is None:
                continue
            tallies = {}
            for name, length in self.rule.tallies:
                tallies[name], counts = counts[:length], counts[length:]
            own = {name: values[place] for name, values in during.items()}
            epoch = Epoch(loss / self._steps, correct / max(labelled, 1), validated_figures, own, tallies)
            run.record(epoch, FlatState(self.network, self.rule, {name: t[place] for name, t in state.items()}))

    @property
    def _steps(self) -> int:
        return self.data.train.size // self.task.batch_size

    def _scheduled_rates(self) -> Tensor | None:
        """A row for each step of the epoch, and a last one with the rates as they are."""
        timings = [(run.epoch, timing_of(run.hyperparameters)) if run else (0, {}) for run in self.places]
        if not any(timing for _, timing in timings):
            return None
        steps, total = self._steps, self.task.epochs * self._steps
        rows = [[factor(epoch * steps + step, total, **timing) for epoch, timing in timings] for step in range(steps)]
        return self.state["lr"] * self.runner.send(torch.tensor([*rows, [1] * self.width], dtype=self.runner.dtype))

    def _averaging_shares(self) -> dict[int, Tensor]:
        if not self.task.average:
            return {}
        each = [averaging.updates(run.epoch if run else 0, self._steps) for run in self.places]
        shares = torch.tensor([list(own.values()) for own in each], dtype=self.runner.dtype)
        return dict(zip(each[0], self.runner.send(shares).T, strict=True))

    def _draw(self, seed: tuple[int, ...], epoch: int) -> list[Tensor]:
        if ready := self._drawn_ahead.get((seed, epoch)):
            return ready
        task, x = self.task, in_memory(self.data.train).x
        rows, uniform, key, crops = map(
            torch.from_numpy, draw_epoch(seed, epoch, len(x), task.batch_size, task.augment)
        )
        send = self.runner.send
        return [rows if x.is_cpu else send(rows), send(uniform.to(self.runner.dtype)), send(key), send(crops)]

    def _batches(self) -> Iterator[tuple[Tensor, ...]]:
        x, y = in_memory(self.data.train)
        keys = [(run.seed, run.epoch + 1) if run else _IDLE for run in self.places]
        drawn = {key: self._draw(*key) for key in set(keys)}
        rows, uniform, key, crops = (torch.stack(each, 1) for each in zip(*map(drawn.get, keys), strict=True))
        steps = max(1, self._piece_bytes // (rows[0].numel() * x[0].nbytes))
        for piece, *draws in zip(*(t.split(steps) for t in (rows, uniform, key, crops)), strict=True):
            # Data that was too large for the device is gathered on the host, and streams from there.
            gathered = (t.index_select(0, piece.flatten()).unflatten(0, piece.shape) for t in (x, y))
            yield from zip(*map(self.runner.send, gathered), *draws, strict=True)

    @torch.no_grad()
    def _validate(self, state: State) -> Tensor:
        self.network.model.eval()
        split, size = self.data.valid, self.task.batch_size
        if self.runner.handling.least_batch == FEW_EXAMPLES:
            most = max(size, self._piece_bytes // (self.stack * self.task.traits.activations))
            size = max(2, math.ceil(split.size / math.ceil(split.size / most)))

        def score(w: Tensor, buffers: State) -> Tensor:
            return self.runner.score(partial(self.network.output, w, buffers), self.loss, split, size)

        def of_stack(first: int) -> Tensor:
            stack = {name: value[first : first + self.stack] for name, value in state.items()}
            with seeded(0):
                return over_pack(score, self.stack)(stack["weights"], buffers_of(stack))

        # Idle lanes cost nothing here.
        idle = state["weights"].new_zeros(1, 2, dtype=torch.float64)
        starts = range(0, self.width, self.stack)
        return torch.cat([idle if self.stack == 1 and not self.places[at] else of_stack(at) for at in starts])
