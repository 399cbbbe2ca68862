"""From examples as they were read to fixed, stratified splits with their normalisation."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import torch
from torch import Tensor

from objectives.errors import TaskError

SPLIT_NAMES = {
    "train": ("train", "training"),
    "valid": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
MAX_CLASSES = 100_000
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
    class_names: list[str]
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


def prepare(examples: Examples, test: bool) -> Data:
    _check(examples)
    parts, class_names = _number_classes(examples)
    if "valid" not in parts and not examples.has_test:
        fifth = math.ceil(len(parts["train"][1]) / 5)
        parts["train"], parts["test"] = _hold_out(parts["train"], fifth)
        parts["train"], parts["valid"] = _hold_out(parts["train"], fifth)
    elif "valid" not in parts:
        parts["train"], parts["valid"] = _hold_out(parts["train"], math.ceil(len(parts["train"][1]) / 10))
    if not len(parts["valid"][1]):
        raise TaskError(f"{examples.origin} has too few examples of each class to hold some out for validation")
    if test and "test" not in parts:
        raise TaskError(f"{examples.origin} has a validation split but no test split. Add one named 'test'.")
    splits = {
        name: Split(*(torch.from_numpy(np.require(a, None, ("C", "W"))) for a in part)) for name, part in parts.items()
    }
    mean, std = _moments(splits["train"].x) if examples.normalise else (None, None)
    train, valid = splits["train"], splits["valid"]
    return Data(train, valid, splits["test"] if test else None, mean, std, class_names, fingerprint(train, valid))


def fingerprint(*splits: Split) -> str:
    digest = hashlib.sha256()
    for tensor in (tensor for split in splits for tensor in split):
        digest.update(f"{tuple(tensor.shape)}{tensor.dtype}".encode())
        digest.update(tensor.numpy().data)
    return digest.hexdigest()[:16]


def _check(examples: Examples) -> None:
    shape = examples.parts["train"][0].shape[1:]
    for name, (x, y) in examples.parts.items():
        where = f"{examples.origin}, {name} split"
        if len(x) != len(y) or not x.size:
            raise TaskError(f"{where}: {len(x)} examples and {len(y)} labels")
        if x.shape[1:] != shape:
            raise TaskError(f"{where}: examples have shape {x.shape[1:]}, but the training ones {shape}")
        if x.dtype.kind == "f" and not (finite := np.isfinite(x).reshape(len(x), -1).all(1)).all():
            raise TaskError(f"{where}: example {finite.argmin()} holds NaN or infinity")


def _number_classes(examples: Examples) -> tuple[dict[str, Labelled], list[str]]:
    classes = np.unique(examples.parts["train"][1])
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise TaskError(f"{examples.origin} has {len(classes):,} classes to train on; 2 to {MAX_CLASSES:,} are needed")
    for name, (_, y) in examples.parts.items():
        if len(unseen := y[~np.isin(y, classes)]):
            raise TaskError(f"{examples.origin}: class {unseen[0].item()!r} is in the {name} split but not in training")
    names, given = [str(c) for c in classes], examples.class_names
    if given is not None and classes.dtype.kind in "iu":
        if len(given) == len(classes):
            names = list(given)
        elif classes[0] >= 0 and classes[-1] < len(given):
            names = [given[c] for c in classes]
        else:
            raise TaskError(f"{examples.origin} has {len(given)} class names for {len(classes)} classes")
    return {name: (x, np.searchsorted(classes, y)) for name, (x, y) in examples.parts.items()}, names


def _hold_out(part: Labelled, count: int) -> tuple[Labelled, Labelled]:
    """Split off `count` examples, each class in proportion. Every class keeps at least one."""
    x, y = part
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
    return (x[~held], y[~held]), (x[held], y[held])


def _moments(x: Tensor) -> tuple[Tensor, Tensor]:
    axes = [0, *range(2, x.ndim)]
    count, chunks = x.numel() // x.shape[1], x.split(max(1, 2**18 // x[0].numel()))
    mean = sum(chunk.double().sum(axes, keepdim=True) for chunk in chunks) / count
    variance = sum((chunk - mean).square_().sum(axes, keepdim=True) for chunk in chunks) / count
    assert isinstance(mean, Tensor) and isinstance(variance, Tensor)
    return mean[0].float(), torch.where(variance > 0, variance.sqrt(), 1.0)[0].float()
