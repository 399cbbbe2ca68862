"""What a model's output means beside the labels: its loss, and how much of it is right."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from objectives.data.labels import IGNORED

# Where an output keeps its classes: on its second axis or its last, or as one logit of two. Or it has none.
Layout = Literal["second", "last", "one logit", "numbers"]
_MAIN_KEYS = ("logits", "out")


def main_output(output: Any) -> Tensor:
    """A tensor; the logits of a dict or an object; or the first of a tuple."""
    if isinstance(output, dict):
        keys = [key for key in output if key in _MAIN_KEYS or len(output) == 1]
        found = output[keys[0]] if keys else None
    else:
        found = getattr(output, "logits", output[0] if isinstance(output, tuple | list) and output else output)
    if not isinstance(found, Tensor):
        wanted = "a tensor, a tuple that starts with one, or a dict with logits"
        raise TypeError(f"the model must return {wanted}, not this {type(output).__name__}")
    return found


def is_plain_output(output: Any) -> bool:
    """Whether the user's loss is given just the logits. Any other output it gets whole."""
    return isinstance(output, Tensor) or hasattr(output, "logits")


def layouts_that_fit(output: torch.Size, y: torch.Size, classes: int) -> list[Layout]:
    fits: dict[Layout, bool] = {
        "second": len(output) > 1 and output[:1] + output[2:] == y and output[1] >= classes,
        "last": len(y) > 1 and output[:-1] == y and output[-1] >= classes,
        "one logit": classes == 2 and output[:1] == y[:1] and output.numel() == y.numel(),
    }
    return [layout for layout, fit in fits.items() if fit]


@dataclass(frozen=True)
class Scoring:
    layout: Layout
    has_ignored: bool

    def by_class(self, logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """As `cross_entropy` takes them."""
        if self.layout == "one logit":
            return torch.stack([torch.zeros_like(flat := logits.flatten()), flat], 1), y.flatten()
        return (logits.flatten(0, -2), y.flatten()) if self.layout == "last" else (logits, y)

    def default_loss(self, logits: Tensor, y: Tensor) -> Tensor:
        if self.layout == "numbers":
            return nn.functional.mse_loss(logits, self.for_own_loss(logits, y))
        logits, y = self.by_class(logits, y)
        if not self.has_ignored:
            return nn.functional.cross_entropy(logits, y)
        # torch's mean would be NaN for a batch in which every label is ignored.
        return nn.functional.cross_entropy(logits, y, reduction="sum") / (y != IGNORED).sum().clamp(min=1)

    def for_own_loss(self, logits: Any, y: Tensor) -> Tensor:
        """Numbers take the output's type and shape: a column against a row would be broadcast to a square."""
        if self.layout in ("second", "last") or not isinstance(logits, Tensor):
            return y
        return (y.reshape(logits.shape) if y.numel() == logits.numel() else y).to(logits.dtype)

    def count_correct(self, logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """How many labels are met, and how many there are."""
        if self.layout == "numbers":
            return y.new_zeros((), dtype=torch.int64), y.new_full((), y.numel(), dtype=torch.int64)
        logits, y = self.by_class(logits, y)
        return (logits.argmax(1) == y).sum(), (y != IGNORED).sum()
