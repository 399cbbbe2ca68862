"""From examples as they were read to fixed, stratified splits with their normalisation."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from objectives.data.labels import IGNORED, Classes, classes_in, own_ids
from objectives.data.splits import Data, Examples, Labelled, Split, fingerprint, in_memory
from objectives.data.targets import CLASSIFICATION, as_classes, is_one_hot, is_regression
from objectives.errors import TaskError


def prepare(
    examples: Examples,
    test: bool,
    count_outputs: "Callable[[Data], int] | None" = None,
    task: str | None = None,
    scale_targets: bool = False,
) -> Data:
    """`count_outputs` says how many scores the model gives. Ids that it has a score for are not renumbered."""
    _check(examples)
    origin, labels = examples.origin, examples.parts["train"][1]
    regression = is_regression(
        labels, task or (CLASSIFICATION if examples.class_names else None), origin, examples.thin
    )
    in_form = (
        (lambda y: y.astype(float)) if regression else partial(as_classes, one_hot=is_one_hot(labels), origin=origin)
    )
    whole = {name: (x, in_form(y)) for name, (x, y) in examples.parts.items()}
    parts = split_parts(origin, whole, examples.has_test, test)
    x = {name: torch.from_numpy(np.require(part[0], None, ("C", "W"))) for name, part in parts.items()}
    mean, std = moments(x["train"]) if examples.normalise else (None, None)

    def labelled(y: dict[str, np.ndarray], names: list[str], outputs: int, **more: Any) -> Data:
        splits = {name: Split(x[name], torch.from_numpy(y[name])) for name in parts}
        train, valid, tested = splits["train"], splits["valid"], splits["test"] if test else None
        has_ignored, identity = not regression and bool((train.y == IGNORED).any()), fingerprint(train, valid)
        return Data(
            train,
            valid,
            tested,
            mean,
            std,
            names,
            outputs,
            has_ignored,
            identity,
            features=examples.features,
            left_out=examples.left_out,
            **more,
        )

    if regression:
        y = parts["train"][1]
        centre, spread = (y.mean(0), np.where(y.std(0) > 0, y.std(0), 1)) if scale_targets else (0, 1)
        scale = (np.ravel(centre).tolist(), np.ravel(spread).tolist()) if scale_targets else None
        scaled = {name: (own - centre) / spread for name, (_, own) in parts.items()}
        return labelled(scaled, [], y[0].size, regression=True, target_scale=scale)
    if whole["train"][1].ndim > 1:  # a label for each position: the ids may be those of the inputs too
        if any(((y < 0) & (y != IGNORED)).any() for _, y in parts.values()):
            raise TaskError(f"{origin}: class ids cannot be negative, but for {IGNORED}")
        names = list(examples.class_names or ())
        outputs = max(len(names), 2, *(int(y.max()) + 1 for name, (_, y) in parts.items() if name != "test"))
        return labelled(
            {name: y for name, (_, y) in parts.items()}, [*names, *map(str, range(len(names), outputs))], outputs
        )
    occurring = classes_in(whole["train"][1], examples.class_names, origin)

    def numbered(classes: Classes) -> Data:
        return labelled(
            {name: classes.index(y) for name, (_, y) in parts.items()}, classes.names, len(occurring.labels)
        )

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
    if not (in_memory(data.valid).y != IGNORED).any():
        raise TaskError(f"{origin} has too few examples of each class to hold some out for validation")
    return data


def split_parts(origin: str, given: dict[str, Labelled], has_test: bool, needs_test: bool) -> dict[str, Labelled]:
    parts = dict(given)
    if "valid" not in parts and not has_test:
        fifth = math.ceil(len(parts["train"][1]) / 5)
        parts["train"], parts["test"] = _hold_out(parts["train"], fifth)
        parts["train"], parts["valid"] = _hold_out(parts["train"], fifth)
    elif "valid" not in parts:
        parts["train"], parts["valid"] = _hold_out(parts["train"], math.ceil(len(parts["train"][1]) / 10))
    if needs_test and "test" not in parts:
        raise TaskError(f"{origin} has a validation split but no test split. Add one named 'test'.")
    if not len(parts["valid"][1]):
        raise TaskError(f"{origin} has too few examples of each class to hold some out for validation")
    return parts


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
    has_strata = labels.ndim == 1 and labels.dtype.kind != "f"
    y = np.unique(labels, return_inverse=True)[1] if has_strata else np.zeros(len(labels), int)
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


def moments(x: Tensor) -> tuple[Tensor, Tensor]:
    axes = [0, *range(2, x.ndim)]
    count, chunks = x.numel() // x.shape[1], x.split(max(1, 2**18 // x[0].numel()))
    mean = sum(chunk.double().sum(axes, keepdim=True) for chunk in chunks) / count
    variance = sum((chunk - mean).square_().sum(axes, keepdim=True) for chunk in chunks) / count
    assert isinstance(mean, Tensor) and isinstance(variance, Tensor)
    dtype = torch.promote_types(x.dtype, torch.float32)
    return mean[0].to(dtype), torch.where(variance > 0, variance.sqrt(), 1.0)[0].to(dtype)
