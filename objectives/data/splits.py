"""From examples as they were read to fixed, stratified splits with their normalisation."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import torch
from torch import Tensor

from objectives.data.labels import IGNORED, Classes, classes_in, own_ids
from objectives.errors import TaskError

SPLIT_NAMES = {
    "train": ("train", "training"),
    "valid": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_VISIBLE = 1e-2
Labelled = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Examples:
    """What a reader found. Images are N × C × H × W; labels are integers or strings."""

    origin: str
    parts: dict[str, Labelled]  # by the keys of SPLIT_NAMES; only "train" is required
    has_test: bool  # whether the source has a test split, read or not
    class_names: Sequence[str] | None = None
    normalise: bool = True


class Split(NamedTuple):
    x: Tensor  # as stored, bytes where possible; a batch is normalised as it is used
    y: Tensor


@dataclass(frozen=True)
class Data:
    train: Split
    valid: Split
    test: Split | None
    mean: Tensor | None  # for each channel, or each feature of a vector
    std: Tensor | None
    class_names: list[str]  # of each score
    n_classes: int  # that occur in training
    has_ignored: bool  # whether any training example has no class
    fingerprint: str  # of the training and validation splits

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one example, as the model gets it."""
        stored = tuple(self.train.x.shape[1:])
        return stored if self.mean is None else np.broadcast_shapes(stored, tuple(self.mean.shape))

    def as_rgb(self) -> "Data":
        """Grey images, repeated over three channels by the normalisation's broadcast."""
        if self.mean is None or self.std is None or len(self.shape) != 3 or self.shape[0] != 1:
            return self
        return replace(self, mean=self.mean.repeat(3, 1, 1), std=self.std.repeat(3, 1, 1))

    def save(self, path: Path) -> None:
        torch.save({key: tuple(v) if isinstance(v, Split) else v for key, v in vars(self).items()}, path)

    @classmethod
    def load(cls, path: Path) -> "Data":
        """Memory-mapped, so that a machine's workers share one copy."""
        fields = torch.load(path, mmap=True, weights_only=True)
        return cls(**fields | {key: Split(*fields[key]) for key in SPLIT_NAMES if fields[key]})


def check_fits(origin: str, n_bytes: int) -> None:
    available = psutil.virtual_memory().available
    # Splitting holds the examples twice for a moment.
    if 2 * n_bytes > available:
        raise TaskError(
            f"{origin} takes {n_bytes / 1e9:,.1f} GB decoded, and twice that while it is split, but only "
            f"{available / 1e9:,.1f} GB of memory is free. Use fewer or smaller examples (--image-size)."
        )


def prepare(examples: Examples, test: bool, count_outputs: "Callable[[Data], int] | None" = None) -> Data:
    """`count_outputs` says how many scores the model gives. Ids that it has a score for are not renumbered."""
    _check(examples)
    origin, parts = examples.origin, _split(examples)
    if test and "test" not in parts:
        raise TaskError(f"{origin} has a validation split but no test split. Add one named 'test'.")
    occurring = classes_in(examples.parts["train"][1], examples.class_names, origin)
    x = {name: torch.from_numpy(np.require(part[0], None, ("C", "W"))) for name, part in parts.items()}
    mean, std = _moments(x["train"]) if examples.normalise else (None, None)

    def numbered(classes: Classes) -> Data:
        splits = {name: Split(x[name], torch.from_numpy(classes.index(y))) for name, (_, y) in parts.items()}
        train, valid, tested = splits["train"], splits["valid"], splits["test"] if test else None
        counts = len(occurring.labels), bool((train.y == IGNORED).any())
        return Data(train, valid, tested, mean, std, classes.names, *counts, fingerprint(train, valid))

    classes, data = occurring, numbered(occurring)
    if count_outputs and occurring.labels.dtype.kind in "iu" and occurring.labels[0] >= 0:
        highest, renumbered = int(occurring.labels[-1]), occurring.labels[-1] >= len(occurring.labels)
        unseen = any(len(occurring.unknown(y)) for _, y in parts.values())
        if (renumbered or unseen) and (outputs := count_outputs(data)) > highest:
            classes = own_ids(occurring, examples.class_names, outputs)
            data = numbered(classes)
    for name, (_, y) in parts.items():
        if len(unknown := classes.unknown(y)):
            raise TaskError(f"{origin}: class {unknown[0].item()!r} is in the {name} split but not in training")
    if not (data.valid.y != IGNORED).any():
        raise TaskError(f"{origin} has too few examples of each class to hold some out for validation")
    return data


def _split(examples: Examples) -> dict[str, Labelled]:
    parts = dict(examples.parts)
    if "valid" not in parts and not examples.has_test:
        fifth = math.ceil(len(parts["train"][1]) / 5)
        parts["train"], parts["test"] = _hold_out(parts["train"], fifth)
        parts["train"], parts["valid"] = _hold_out(parts["train"], fifth)
    elif "valid" not in parts:
        parts["train"], parts["valid"] = _hold_out(parts["train"], math.ceil(len(parts["train"][1]) / 10))
    return parts


def fingerprint(*splits: Split) -> str:
    digest = hashlib.sha256()
    for tensor in (_as_compared(tensor) for split in splits for tensor in split):
        digest.update(f"{tuple(tensor.shape)}{tensor.dtype}".encode())
        digest.update(tensor.numpy().data)
    return digest.hexdigest()[:16]


def _as_compared(tensor: Tensor) -> Tensor:
    """Doubles count as the singles nearest to them, unless that rounding hides a visible share of their spread."""
    if tensor.dtype != torch.float64 or len(tensor) < 2:
        return tensor
    spread, rounding = tensor.std(0), tensor.abs().amax(0) * torch.finfo(torch.float32).eps
    return tensor if ((rounding > _VISIBLE * spread) & (spread > 0)).any() else tensor.float()


def _check(examples: Examples) -> None:
    shape = examples.parts["train"][0].shape[1:]
    for name, (x, y) in examples.parts.items():
        where = f"{examples.origin}, {name} split"
        if len(x) != len(y) or not x.size:
            raise TaskError(f"{where}: {len(x)} examples and {len(y)} labels")
        if x.shape[1:] != shape:
            raise TaskError(f"{where}: examples have shape {x.shape[1:]}, but the training ones {shape}")
        if x.dtype.kind in "fc" and not (finite := np.isfinite(x).reshape(len(x), -1).all(1)).all():
            raise TaskError(f"{where}: example {finite.argmin()} holds NaN or infinity")


def _hold_out(part: Labelled, count: int) -> tuple[Labelled, Labelled]:
    """Split off `count` examples, each class in proportion. Every class keeps at least one."""
    x, labels = part
    y = np.unique(labels, return_inverse=True)[1]
    # RandomState's stream is frozen, so the split is the same under every NumPy.
    order = np.random.RandomState(0).permutation(len(y))
    order = order[np.argsort(y[order], kind="stable")]
    sizes = np.bincount(y)
    rank = np.arange(len(y)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    size = sizes[y[order]]
    depth = np.where(rank == size - 1, np.inf, (rank + 0.5) / size)
    first = np.argsort(depth, kind="stable")[:count]
    held = np.zeros(len(y), bool)
    held[order[first[np.isfinite(depth[first])]]] = True
    return (x[~held], labels[~held]), (x[held], labels[held])


def _moments(x: Tensor) -> tuple[Tensor, Tensor]:
    axes = [0, *range(2, x.ndim)]
    count, chunks = x.numel() // x.shape[1], x.split(max(1, 2**18 // x[0].numel()))
    mean = sum(chunk.double().sum(axes, keepdim=True) for chunk in chunks) / count
    variance = sum((chunk - mean).square_().sum(axes, keepdim=True) for chunk in chunks) / count
    assert isinstance(mean, Tensor) and isinstance(variance, Tensor)
    dtype = torch.promote_types(x.dtype, torch.float32)
    return mean[0].to(dtype), torch.where(variance > 0, variance.sqrt(), 1.0)[0].to(dtype)
