"""Examples as a reader finds them, and the splits that are trained on."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from objectives.cache import digest
from objectives.data.labels import IGNORED
from objectives.data.streamed import Batch, Streamed, each_tensor
from objectives.data.targets import THIN
from objectives.errors import TaskError
from objectives.memory import available_bytes

SPLIT_NAMES = {
    "train": ("train", "training"),
    "valid": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_VISIBLE = 1e-2
_SAMPLE = 32
Labelled = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Examples:
    """What a reader found. Images are N × C × H × W; labels are numbers or strings."""

    origin: str
    parts: dict[str, Labelled]  # by the keys of SPLIT_NAMES; only "train" is required
    has_test: bool  # whether the source has a test split, read or not
    class_names: Sequence[str] | None = None
    normalise: bool = True
    features: Sequence[dict[str, Any]] = ()  # how each input was made from a table's columns
    left_out: Sequence[str] = ()  # a table's unused columns and rows, in words
    thin: float = THIN  # see `is_regression`


class Split(NamedTuple):
    x: Tensor  # as stored, bytes where possible; a batch is normalised as it is used
    y: Tensor

    @property
    def size(self) -> int:
        return len(self.y)

    def batches(self, rows: np.ndarray, seeds: Sequence[int], device: torch.device) -> Iterator[Batch]:
        for own in torch.from_numpy(rows).to(self.y.device):
            yield each_tensor(partial(torch.index_select, dim=0, index=own), self.x), self.y.index_select(0, own)

    def pieces(self, size: int, device: torch.device) -> Iterator[Batch]:
        """In order. The last inputs are filled up with repeats: many models cannot take a single example."""

        def filled(start: int, x: Tensor) -> Tensor:
            x = x[start : start + size]
            return x if len(x) == size else x[torch.arange(size, device=x.device) % len(x)]

        for start in range(0, self.size, size):
            yield each_tensor(partial(filled, start), self.x), self.y[start : start + size]


AnySplit = Split | Streamed


def sample_of(split: AnySplit, count: int) -> Split:
    """Labelled examples from all over a split."""
    if isinstance(split, Streamed):
        return Split(*split.take(np.linspace(0, split.size - 1, count).astype(int)))
    labelled = (split.y != IGNORED).reshape(split.size, -1).any(1).nonzero()[:, 0]
    rows = labelled[torch.linspace(0, len(labelled) - 1, count).long().clamp(max=len(labelled) - 1)]
    return Split(split.x[rows], split.y[rows])


def in_memory(split: AnySplit) -> Split:
    """For code that is never given a streamed one."""
    assert isinstance(split, Split)
    return split


@dataclass(frozen=True)
class Data:
    train: AnySplit
    valid: AnySplit
    test: AnySplit | None
    mean: Tensor | None  # for each channel, or each feature of a vector
    std: Tensor | None
    class_names: list[str]  # of each score
    n_classes: int  # that occur in training; or, in a regression, the numbers to predict for each example
    has_ignored: bool  # whether a training example may have no class
    fingerprint: str  # of the training and validation splits
    regression: bool = False
    target_scale: tuple[list[float], list[float]] | None = None  # the mean and deviation taken out of the targets
    features: Sequence[dict[str, Any]] = ()
    left_out: Sequence[str] = ()

    @property
    def is_streamed(self) -> bool:
        return isinstance(self.train, Streamed)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one example, as the model gets it; of the first tensor, if it gets several."""
        x = self.valid.x if isinstance(self.valid, Split) else sample_of(self.valid, 1).x
        stored = tuple(tree_leaves(x)[0].shape[1:])
        return stored if self.mean is None else np.broadcast_shapes(stored, tuple(self.mean.shape))

    def as_rgb(self) -> "Data":
        """Grey images, repeated over three channels by the normalisation's broadcast."""
        if self.mean is None or self.std is None or len(self.shape) != 3 or self.shape[0] != 1:
            return self
        return replace(self, mean=self.mean.repeat(3, 1, 1), std=self.std.repeat(3, 1, 1))

    def normalised_by(self, mean: Sequence[float], std: Sequence[float]) -> "Data":
        """A pretrained model's, for pixels from 0 to 1. Tensors that the user's Dataset has made are left alone."""
        if self.mean is None:
            return self
        x = sample_of(self.valid, 1).x
        if x.dtype != torch.uint8 or x.ndim != 4 or x.shape[1] not in (1, len(mean)):
            raise TaskError("a pretrained model's normalisation needs 8-bit images. Give --normalise data.")
        mean_, std_ = (255 * torch.tensor(values).view(-1, 1, 1) for values in (mean, std))
        return replace(self, mean=mean_, std=std_, fingerprint=digest(self.fingerprint, list(mean), list(std))[:16])

    def save(self, path: Path) -> None:
        torch.save({key: tuple(v) if isinstance(v, Split) else v for key, v in vars(self).items()}, path)

    @classmethod
    def load(cls, path: Path) -> "Data":
        """Memory-mapped, so that a machine's workers share one copy."""
        fields = torch.load(path, mmap=True, weights_only=True)
        return cls(**fields | {key: Split(*fields[key]) for key in SPLIT_NAMES if fields[key]})


def fits(n_bytes: int) -> bool:
    return 2 * n_bytes <= available_bytes()  # splitting holds the examples twice for a moment


def check_fits(origin: str, n_bytes: int) -> None:
    if not fits(n_bytes):
        available = available_bytes()
        raise TaskError(
            f"{origin} takes {n_bytes / 1e9:,.1f} GB decoded, and twice that while it is split, but only "
            f"{available / 1e9:,.1f} GB of memory is free. Use fewer or smaller examples (--image-size)."
        )


def fingerprint(*splits: AnySplit) -> str:
    """Of a streamed split, only the size and a sample count."""
    found = hashlib.sha256()
    for split in splits:
        parts = (torch.tensor([split.size]), *sample_of(split, _SAMPLE)) if isinstance(split, Streamed) else split
        for tensor in map(_as_compared, tree_leaves(tuple(parts))):
            found.update(f"{tuple(tensor.shape)}{tensor.dtype}".encode())
            found.update(tensor.contiguous().numpy().data)
    return found.hexdigest()[:16]


def _as_compared(tensor: Tensor) -> Tensor:
    """Doubles count as the singles nearest to them, unless that rounding hides a visible share of their spread."""
    if tensor.dtype != torch.float64 or len(tensor) < 2:
        return tensor
    spread, rounding = tensor.std(0), tensor.abs().amax(0) * torch.finfo(torch.float32).eps
    return tensor if ((rounding > _VISIBLE * spread) & (spread > 0)).any() else tensor.float()
