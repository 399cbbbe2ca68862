"""The user's own factory of torch Datasets, each read once into memory."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Subset

from objectives.data.arrays import as_labels
from objectives.data.labels import IGNORED
from objectives.data.pixels import as_array, is_deep, opened
from objectives.data.splits import SPLIT_NAMES, Examples, Labelled, check_fits
from objectives.errors import TaskError, describe
from objectives.randomness import generator_states, seeded

_EIGHT_BIT_LOADERS = ("default_loader", "pil_loader")  # torchvision's, which convert every image to RGB


def read_datasets(factory: Callable[[], Any], name: str, test: bool) -> Examples:
    try:
        with seeded(0):  # so that a random_split in the factory splits alike on every launch
            datasets = _by_split(factory(), name)
            names = _class_names(datasets["train"])
            parts = {
                split: _read(data, names, f"{name}, {split}")
                for split, data in datasets.items()
                if test or split != "test"
            }
            first = datasets["train"][0][0]
    except TaskError:
        raise
    except Exception as error:
        raise TaskError(f"the data factory {name} raised {describe(error)}") from error
    # Tensors are taken as the user's transforms made them, unless they are plainly raw pixels.
    raw = (
        isinstance(first, Image.Image)
        or parts["train"][0].dtype == np.uint8
        or _is_deep_picture(torch.as_tensor(first))
    )
    return Examples(name, parts, "test" in datasets, names, raw)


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


def _by_split(made: Any, name: str) -> dict[str, Any]:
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
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__") and len(dataset)):
        raise TaskError(f"{origin}: expected a Dataset of (input, class) pairs with a length, not {dataset!r:.60}")
    before = generator_states()
    first, _ = _item(dataset, 0, origin)
    if generator_states() != before:
        raise TaskError(f"{origin}: examples are read once, so random transforms would freeze. Use --augment instead.")
    check_fits(origin, len(dataset) * first.nbytes)
    x, y = np.empty((len(dataset), *first.shape), first.dtype), []
    for index in range(len(dataset)):
        example, label = _item(dataset, index, origin)
        if (example.shape, example.dtype) != (first.shape, first.dtype):
            found, wanted = (f"{a.dtype} {a.shape}" for a in (example, first))
            raise TaskError(f"{origin}: example {index} is {found}, but example 0 is {wanted}")
        x[index] = example
        y.append(label)
    labels = as_labels(np.array(y), f"{origin}: the labels")
    return x, _matched_by_name(dataset, labels, names, origin) if names and labels.dtype.kind == "i" else labels


def _item(dataset: Any, index: int, origin: str) -> tuple[np.ndarray, np.ndarray]:
    item = dataset[index]
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise TaskError(f"{origin}: example {index} is not an (input, class) pair")
    x, y = item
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
