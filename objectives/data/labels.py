"""From labels as they were read to the indices of a model's scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from objectives.errors import TaskError

IGNORED = -100  # torch's mark of an example with no class
MAX_CLASSES = 100_000


@dataclass(frozen=True)
class Classes:
    labels: np.ndarray  # sorted: the one that each score stands for
    names: list[str]

    def index(self, y: np.ndarray) -> np.ndarray:
        """An unknown label gets a neighbour's index."""
        indices = np.searchsorted(self.labels, y).clip(max=len(self.labels) - 1)
        return np.where(_is_ignored(y), IGNORED, indices)

    def unknown(self, y: np.ndarray) -> np.ndarray:
        return y[~np.isin(y, self.labels) & ~_is_ignored(y)]


def _is_ignored(y: np.ndarray) -> np.ndarray:
    return y == IGNORED if y.dtype.kind == "i" else np.zeros(len(y), bool)


def classes_in(y: np.ndarray, given_names: Sequence[str] | None, origin: str) -> Classes:
    """Those that occur, in sorted order."""
    labels = np.unique(y[~_is_ignored(y)])
    if not 2 <= len(labels) <= MAX_CLASSES:
        raise TaskError(f"{origin} has {len(labels):,} classes to train on; 2 to {MAX_CLASSES:,} are needed")
    if given_names is None or labels.dtype.kind not in "iu":
        return Classes(labels, [str(label) for label in labels])
    if len(given_names) == len(labels):
        return Classes(labels, list(given_names))
    if labels[0] >= 0 and labels[-1] < len(given_names):
        return Classes(labels, [given_names[label] for label in labels])
    raise TaskError(f"{origin} has {len(given_names)} class names for {len(labels)} classes")


def own_ids(occurring: Classes, given_names: Sequence[str] | None, outputs: int) -> Classes:
    """Every id that a head of `outputs` scores knows, standing for itself."""
    names = dict(enumerate(given_names)) if given_names and len(given_names) > occurring.labels[-1] else {}
    names |= dict(zip(occurring.labels.tolist(), occurring.names, strict=True))
    return Classes(np.arange(outputs), [names.get(id_, str(id_)) for id_ in range(outputs)])
