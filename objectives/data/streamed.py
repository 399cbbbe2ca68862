"""A Dataset that stays where it is, and is read a batch at a time: one that is random, structured or very large."""

import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, default_collate

from objectives.data.pixels import as_array
from objectives.errors import TaskError
from objectives.randomness import seeded

Batch = tuple[Any, Tensor]  # the inputs are a tensor, or a dict or tuple of them
LABEL_KEYS = ("labels", "label", "targets", "target", "y")
MOST_READERS = 8


def as_pair(item: Any) -> tuple[Any, Any]:
    """The inputs and the label of an example, or of a batch. Text among a dict's entries is left out."""
    if isinstance(item, Mapping):
        if len(keys := [key for key in LABEL_KEYS if key in item]) != 1:
            raise TaskError(f"an example that is a dict needs one of the keys {', '.join(LABEL_KEYS)}: {list(item)}")
        return {key: value for key, value in item.items() if key != keys[0] and not isinstance(value, str)}, item[
            keys[0]
        ]
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise TaskError("an example must be an (input, label) pair, a longer tuple that ends in its label, or a dict")
    return item[0] if len(item) == 2 else tuple(item[:-1]), item[-1]


def is_structured(inputs: Any) -> bool:
    return isinstance(inputs, Mapping) or (isinstance(inputs, tuple) and not all(map(np.isscalar, inputs)))


def _as_tensors(inputs: Any) -> Any:
    if isinstance(inputs, Mapping):
        return {key: _as_tensors(value) for key, value in inputs.items()}
    if is_structured(inputs):
        return tuple(map(_as_tensors, inputs))
    return torch.as_tensor(as_array(inputs).copy() if isinstance(inputs, Image.Image) else inputs)


class Streamed:
    def __init__(self, open_dataset: Callable[[], Any], rows: np.ndarray, finish: Callable[[Tensor], Tensor]) -> None:
        """`rows` are the Dataset's examples that belong to this split, and `finish` puts a batch's labels in form."""
        self._open, self.rows, self._finish = open_dataset, rows, finish

    def __getstate__(self) -> dict[str, Any]:
        """Another process opens the Dataset again, since the user's class may not be importable there."""
        return {key: value for key, value in vars(self).items() if key != "_dataset"}

    @cached_property
    def _dataset(self) -> Any:
        return self._open()

    @property
    def size(self) -> int:
        return len(self.rows)

    def take(self, rows: Sequence[int] | np.ndarray, seed: int = 0) -> Batch:
        """The seed decides every random transform."""
        dataset = self._dataset
        with seeded(seed):
            items = [dataset[row] for row in self.rows[rows].tolist()]
            if collate := getattr(dataset, "collate_fn", None):
                x, y = as_pair(collate(items))
            else:
                x, y = default_collate([(_as_tensors(x), torch.as_tensor(y)) for x, y in map(as_pair, items)])
        return tuple(x) if isinstance(x, list) else dict(x) if isinstance(x, Mapping) else x, self._finish(y)

    def batches(self, rows: np.ndarray, seeds: Sequence[int], device: torch.device) -> Iterator[Batch]:
        """A GPU's are read ahead by other processes. On a CPU, those would only take the cores from training."""
        on_gpu = device.type == "cuda"
        readers = min(MOST_READERS, torch.get_num_threads()) if on_gpu else 0
        batches: Any = _Batches(self, rows, seeds)
        options: Any = {"collate_fn": lambda batch: batch, "worker_init_fn": _leave_ctrl_c_to_the_parent}
        options["multiprocessing_context"] = "fork" if readers else None  # Python's default would pickle the Dataset
        return iter(DataLoader(batches, None, num_workers=readers, generator=torch.Generator(), **options))

    def pieces(self, size: int, device: torch.device) -> Iterator[tuple[Any, Tensor]]:
        """As `Split.pieces`."""
        starts = range(0, self.size, size)
        rows = np.array([np.resize(np.arange(start, min(start + size, self.size)), size) for start in starts])
        for start, (x, y) in zip(starts, self.batches(rows, starts, device), strict=True):
            yield x, y[: self.size - start]


def _leave_ctrl_c_to_the_parent(_: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


class _Batches:
    def __init__(self, split: Streamed, rows: np.ndarray, seeds: Sequence[int]) -> None:
        self.split, self.rows, self.seeds = split, rows, seeds

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Batch:
        return self.split.take(self.rows[index], self.seeds[index])


def each_tensor(function: Callable[[Tensor], Tensor], inputs: Any) -> Any:
    return function(inputs) if isinstance(inputs, Tensor) else tree_map_only(Tensor, function, inputs)
