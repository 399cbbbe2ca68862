"""Splits of Datasets that are streamed. Their labels are read once, and kept only as far as they are needed."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from objectives.cache import digest
from objectives.data.labels import IGNORED
from objectives.data.preparing import moments, split_parts
from objectives.data.splits import Data, Examples, fingerprint, sample_of
from objectives.data.streamed import Streamed, as_pair
from objectives.data.targets import CLASSIFICATION, as_labels, is_one_hot, is_regression
from objectives.errors import TaskError
from objectives.randomness import seeded

_NORMALISING_EXAMPLES = 256


def stream(
    open_split: Callable[[str], Any], datasets: Mapping[str, Any], about: Examples, task: str | None, test: bool
) -> Data:
    """`about` has no parts. Class ids are taken as they are."""
    origin, (examples, names) = about.origin, (datasets["train"], about.class_names)
    first = np.asarray(Streamed(lambda: examples, np.arange(len(examples)), torch.as_tensor).take(_spread(examples))[1])
    one_each = (first := as_labels(first, f"{origin}: the labels")).ndim == 1
    labels = {name: _labels(dataset, one_each) for name, dataset in datasets.items() if test or name != "test"}
    regression = is_regression(
        labels["train"] if one_each else first, task or (CLASSIFICATION if names else None), origin
    )
    if not regression and is_one_hot(first):
        raise TaskError(f"{origin}: give each label as a class id, not as a one-hot row")
    highest = max(int(y.max()) for name, y in labels.items() if name != "test")
    if not regression and any(((y < 0) & (y != IGNORED)).any() for y in labels.values()):
        raise TaskError(f"{origin}: class ids cannot be negative, but for {IGNORED}")
    strata = {name: y if one_each and not regression else np.zeros(len(datasets[name])) for name, y in labels.items()}
    rows = split_parts(origin, {name: (np.arange(len(y)), y) for name, y in strata.items()}, about.has_test, test)
    finish = partial(_in_form, torch.float32 if regression else torch.int64)
    splits = {
        name: Streamed(partial(open_split, name if name in datasets else "train"), own, finish)
        for name, (own, _) in rows.items()
    }
    train, valid = splits["train"], splits["valid"]
    _refuse_unshifted(*sample_of(train, 2), origin)
    mean, std = moments(sample_of(train, _NORMALISING_EXAMPLES).x) if about.normalise else (None, None)
    outputs = int(np.prod(first.shape[1:])) if regression else max(highest + 1, len(names or ()), 2)
    names = [] if regression else [*(names or ()), *map(str, range(len(names or ()), outputs))]
    identity = digest(fingerprint(train, valid), [digest(labels[name].tobytes()) for name in labels if name != "test"])
    tested = splits["test"] if test else None
    return Data(train, valid, tested, mean, std, names, outputs, not regression, identity[:16], regression)


def _spread(dataset: Any) -> np.ndarray:
    return np.linspace(0, len(dataset) - 1, 16).astype(int)


def _labels(dataset: Any, one_each: bool) -> np.ndarray:
    """Each example's; or, where each has many, the least and the greatest of each."""
    if one_each and hasattr(dataset, "targets") and getattr(dataset, "target_transform", None) is None:
        return as_labels(np.asarray(dataset.targets), "the targets")  # torchvision's, which spares decoding every image
    with seeded(0):
        each = (np.asarray(as_pair(dataset[row])[1]) for row in range(len(dataset)))
        found = np.array([y.item() if one_each else (y[y != IGNORED].min(initial=0), y.max()) for y in each])
    return as_labels(found, "the labels")


def _in_form(dtype: torch.dtype, y: Tensor) -> Tensor:
    return (y[:, 0] if y.shape[1:] == (1,) else y).to(dtype)


def _refuse_unshifted(x: Any, y: Tensor, origin: str) -> None:
    ids = x.get("input_ids") if isinstance(x, dict) else None
    if ids is not None and ids.shape == y.shape and (y != IGNORED).any() and ((ids == y) | (y == IGNORED)).all():
        raise TaskError(f"{origin}: the labels equal input_ids. The model does not get them, so shift them yourself.")
