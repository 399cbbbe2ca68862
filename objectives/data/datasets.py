"""The user's own factory of torch Datasets."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Subset

from objectives.data.labels import IGNORED
from objectives.data.large import stream
from objectives.data.pixels import as_array, is_deep, opened
from objectives.data.splits import SPLIT_NAMES, Data, Examples, Labelled, fits
from objectives.data.streamed import as_pair, is_structured
from objectives.data.targets import as_labels
from objectives.errors import TaskError, describe
from objectives.factories import Source, label, resolve
from objectives.randomness import generator_states, seeded

_EIGHT_BIT_LOADERS = ("default_loader", "pil_loader")  # torchvision's, which convert every image to RGB


def read_datasets(source: Source, test: bool, task: str | None, streamed: bool) -> Examples | Data:
    """Examples, if they can be read once and held. Otherwise streamed splits."""
    name = label(source)
    try:
        with seeded(0):
            _by_split.cache_clear()
            datasets = _by_split(source)
            names, before = _class_names(datasets["train"]), generator_states()
            firsts = [as_pair(dataset[0])[0] for dataset in datasets.values()]
            first, is_random = firsts[0], generator_states() != before
            structured = is_structured(first) or hasattr(datasets["train"], "collate_fn")
            pixels = None if structured else _item(datasets["train"], 0, name)[0]
            # Tensors are taken as the user's transforms made them, unless they are plainly raw pixels.
            raw = pixels is not None and (
                isinstance(first, Image.Image) or pixels.dtype == np.uint8 or _is_deep_picture(torch.as_tensor(first))
            )
            about = Examples(name, {}, "test" in datasets, names, raw)
            if streamed or is_random or pixels is None or not fits(pixels.nbytes * sum(map(len, datasets.values()))):
                _check_same_classes(datasets, name)
                return stream(partial(_open_split, source), datasets, about, task, test)
            _by_split.cache_clear()  # the copy that is about to be made is enough
            wanted = {split: data for split, data in datasets.items() if test or split != "test"}
            return replace(
                about, parts={split: _read(data, names, f"{name}, {split}") for split, data in wanted.items()}
            )
    except TaskError:
        raise
    except Exception as error:
        hint = " Pad the examples, or give the Dataset a collate_fn." if "equal size" in str(error) else ""
        raise TaskError(f"the data factory {name} raised {describe(error)}{hint}") from error


def _open_split(source: Source, split: str) -> Any:
    return _by_split(source)[split]


def _check_same_classes(datasets: Mapping[str, Any], name: str) -> None:
    parts = [part for dataset in datasets.values() for part in _innermost(dataset)]
    if len({tuple(names) for part in parts if (names := _class_names(part))}) > 1:
        raise TaskError(f"{name} is streamed, so all its Datasets must have the same classes. Add the missing folders.")


def _innermost(dataset: Any) -> list[Any]:
    if isinstance(dataset, ConcatDataset):
        return [inner for part in dataset.datasets for inner in _innermost(part)]
    return _innermost(dataset.dataset) if isinstance(dataset, Subset) else [dataset]


def _is_deep_picture(x: torch.Tensor) -> bool:
    return x.ndim >= 2 and x.dtype in (torch.uint16, torch.int16)


def _source(dataset: Any, index: int) -> tuple[Any, int]:
    """The innermost Dataset that holds an example, and its index there."""
    if isinstance(dataset, Subset):
        return _source(dataset.dataset, int(dataset.indices[index]))
    if isinstance(dataset, ConcatDataset):
        part = bisect_right(dataset.cumulative_sizes, index)
        return _source(dataset.datasets[part], index - [0, *dataset.cumulative_sizes][part])
    return dataset, index


def _class_names(dataset: Any) -> list[str] | None:
    """By id. Joined Datasets that know different classes get one sorted list of them all."""
    if isinstance(dataset, Subset):
        return _class_names(dataset.dataset)
    if isinstance(dataset, ConcatDataset):
        lists = [names for part in dataset.datasets if (names := _class_names(part))]
        alike = all(names == lists[0] for names in lists)
        return next(iter(lists), None) if alike else sorted({name for names in lists for name in names})
    classes = getattr(dataset, "classes", None)
    return [str(each) for each in classes] if isinstance(classes, Iterable) else None


def _matched_by_name(dataset: Any, y: np.ndarray, names: list[str], origin: str) -> np.ndarray:
    """An ImageFolder numbers the classes that it has, so one that lacks a class numbers the rest differently."""
    ids, own_names = {name: id_ for id_, name in enumerate(names)}, {}
    for index in np.flatnonzero(y != IGNORED).tolist():
        source = _source(dataset, index)[0]
        if id(source) not in own_names:
            own_names[id(source)] = None if (own := _class_names(source)) == names else own
        if own := own_names[id(source)]:
            if not 0 <= y[index] < len(own) or own[y[index]] not in ids:
                which = repr(own[y[index]]) if 0 <= y[index] < len(own) else y[index]
                raise TaskError(f"{origin}: class {which} is not among the training split's classes")
            y[index] = ids[own[y[index]]]
    return y


@lru_cache(maxsize=1)
def _by_split(source: Source) -> dict[str, Any]:
    with seeded(0):  # so that a random_split in the factory splits alike on every launch
        datasets = _named(resolve(source)(), label(source))
    for split, dataset in datasets.items():
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__") and len(dataset)):
            raise TaskError(f"{label(source)}, {split}: expected a Dataset with a length, not {dataset!r:.60}")
    return datasets


def _named(made: Any, name: str) -> dict[str, Any]:
    if isinstance(made, Mapping):
        found = {split: made[key] for split, names in SPLIT_NAMES.items() for key in names if key in made}
        if "train" in found and len(found) == len(made):
            return found
    elif not isinstance(made, tuple | list):
        return {"train": made}
    elif len(made) == 3:
        return dict(zip(SPLIT_NAMES, made, strict=True))
    # A pair could be (train, val) or (train, test), and the wrong guess would tune on the test split.
    raise TaskError(f"{name} must return one Dataset, (train, val, test), or a dict with train and perhaps val, test")


def _read(dataset: Any, names: list[str] | None, origin: str) -> Labelled:
    first, _ = _item(dataset, 0, origin)
    x, y = np.empty((len(dataset), *first.shape), first.dtype), []
    for index in range(len(dataset)):
        example, own = _item(dataset, index, origin)
        if (example.shape, example.dtype) != (first.shape, first.dtype):
            found, wanted = (f"{a.dtype} {a.shape}" for a in (example, first))
            raise TaskError(f"{origin}: example {index} is {found}, but example 0 is {wanted}")
        x[index] = example
        y.append(own)
    labels = as_labels(np.array(y), f"{origin}: the labels")
    return x, _matched_by_name(
        dataset, labels, names, origin
    ) if names and labels.dtype.kind == "i" and labels.ndim == 1 else labels


def _item(dataset: Any, index: int, origin: str) -> tuple[np.ndarray, np.ndarray]:
    x, y = as_pair(dataset[index])
    source, place = _source(dataset, index)
    if getattr(getattr(source, "loader", None), "__name__", None) in _EIGHT_BIT_LOADERS and hasattr(source, "samples"):
        with opened(path := source.samples[place][0]) as image:
            if is_deep(image):
                if source.transform is not None:
                    advice = "Give it a loader that keeps them, or give the folder itself as --dataset."
                    raise TaskError(f"{origin}: ImageFolder's own loader drops most bits of {path}. {advice}")
                return as_array(image), np.asarray(y)
    if isinstance(x, Image.Image):
        return as_array(x), np.asarray(y)
    x = torch.as_tensor(x).detach().cpu()
    widened = _is_deep_picture(x) or (x.is_floating_point() and x.itemsize < 4)
    return (x.float() if widened else x).numpy(), np.asarray(y)
