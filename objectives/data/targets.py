"""Whether labels are classes or numbers to predict."""

import numpy as np

from objectives.data.labels import IGNORED
from objectives.errors import TaskError

CLASSIFICATION, REGRESSION = "classification", "regression"
# Whole numbers that take more values than this, with fewer examples of each, are as likely to be amounts as classes.
FEW_CLASSES, THIN = 20, 5


def as_labels(y: np.ndarray, origin: str) -> np.ndarray:
    """Integers, floats or strings. A single column becomes a vector."""
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if y.dtype.kind in "SU" and y.ndim == 1:
        return np.strings.strip(np.strings.decode(y, "utf-8") if y.dtype.kind == "S" else y)
    if y.dtype.kind not in "buif" or not y.ndim or not np.isfinite(y).all():
        raise TaskError(f"{origin} must be finite numbers, or one string for each example")
    return y if y.dtype.kind == "f" else y.astype(np.int64)


def is_one_hot(y: np.ndarray) -> bool:
    return y.ndim == 2 and bool(np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all())


def is_regression(y: np.ndarray, task: str | None, origin: str, thin: float = THIN) -> bool:
    """`task` is the user's word on it, if any."""
    if y.dtype.kind == "U":
        if task == REGRESSION:
            raise TaskError(f"{origin}: --task regression needs numbers to predict, not text such as {str(y[0])!r}")
        return False
    whole = y.dtype.kind == "i" or bool((y == np.floor(y)).all())
    if task == CLASSIFICATION and not whole:
        raise TaskError(f"{origin}: classes must be whole numbers or strings")
    if task or not whole:
        return task != CLASSIFICATION
    if y.ndim > 1:
        return y.dtype.kind == "f" and not is_one_hot(y)
    values = len(np.unique(labelled := y[y != IGNORED]))
    if values > FEW_CLASSES and len(labelled) < thin * values:
        raise TaskError(
            f"{origin} has {values:,} different whole numbers as the labels of {len(labelled):,} examples. "
            "Say whether they are amounts, with --task regression, or classes, with --task classification."
        )
    return False


def as_classes(y: np.ndarray, one_hot: bool, origin: str) -> np.ndarray:
    if y.dtype.kind == "f" and (y != np.floor(y)).any():
        raise TaskError(f"{origin}: classes must be whole numbers or strings")
    return y if y.dtype.kind == "U" else y.argmax(1) if one_hot else y.astype(np.int64, copy=False)
