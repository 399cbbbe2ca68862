"""Holds a finished pack against the plain trainer for one step, on the device and in the precision that it will use."""

import math
import warnings
from dataclasses import replace

import torch
from torch import Tensor

from objectives.data import Split
from objectives.data.splits import in_memory
from objectives.training.packed.check import train_in_a_pack, train_plainly
from objectives.training.packed.pack import Pack
from objectives.training.run import Run
from objectives.training.setup import Setup
from objectives.training.snapshot import Snapshot

# A pack may be this many times as far from the host's result as the plain trainer is on the same device,
ROUNDING_FACTOR = 3
# and this much further. Both are shares of the loss, or of the length of the step.
TOLERANCE = 0.05
# When rounding alone moves the plain trainer's step by more, a single step cannot tell a fault from it.
MOST_ROUNDING = 0.5


class Rehearsal:
    """Make it before the pack, so that the device need not hold both trainers at once."""

    def __init__(self, setup: Setup) -> None:
        whole, task = setup.data, setup.task
        train = Split(*(t[: task.batch_size].cpu() for t in in_memory(whole.train)))
        valid = Split(*(t[: task.traits.handling.least_batch].cpu() for t in in_memory(whole.valid)))
        self.data = replace(whole, train=train, valid=valid)
        here = replace(setup, data=self.data)
        precise = replace(task, precision="float32") if task.precision == "bfloat16" else task
        with warnings.catch_warnings(action="ignore"):
            self.start, self.exact = train_plainly(replace(here, task=precise, device=torch.device("cpu")))
            self.rounding = _errors(self.start, self.exact, train_plainly(here, self.start)[1])

    def disagreement(self, pack: Pack) -> str | None:
        """None if there is none. The pack must be empty."""
        whole = pack.data
        pack.switch_to(self.data)
        try:
            errors = _errors(self.start, self.exact, train_in_a_pack(pack, self.start))
        finally:
            pack.switch_to(whole)
        if not all(error <= MOST_ROUNDING for error in self.rounding.values()):
            return None
        allowed = {what: ROUNDING_FACTOR * error + TOLERANCE for what, error in self.rounding.items()}
        wrong = (what for what, error in errors.items() if not error <= allowed[what])
        return next((f"it gives other {what} than a plain loop" for what in wrong), None)


def _errors(start: Snapshot, exact: Run, other: Run) -> dict[str, float]:
    """Steps are compared by direction, since a rule may take their length from a small, noisy difference."""
    assert exact.state and other.state
    wanted, found = exact.state.snapshot().model, other.state.snapshot().model
    names = [name for name, value in start.model.items() if isinstance(value, Tensor) and name in found]

    def direction(model: dict[str, Tensor], of: list[str]) -> Tensor:
        moves = [(model[name].cpu().float() - start.model[name].float()).nan_to_num(0, 0, 0).flatten() for name in of]
        return torch.nn.functional.normalize(torch.cat([torch.zeros(1), *moves]), dim=0)

    statistics = [name for name in names if name.rpartition(".")[2].startswith("running_")]
    weights = [name for name in names if name not in statistics and start.model[name].is_floating_point()]
    errors = {
        what: torch.dist(direction(wanted, among), direction(found, among)).item()
        for what, among in (("weights", weights), ("running statistics", statistics))
    }
    (a,), (b,) = exact.curves["train_loss"], other.curves["train_loss"]
    return errors | {"losses": abs(a - b) / abs(a) if a and b is not None else math.inf}
