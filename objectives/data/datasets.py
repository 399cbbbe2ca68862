"""The user's own factory of torch Datasets, each read once into memory."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

from objectives.data.arrays import as_inputs, as_labels
from objectives.data.splits import SPLIT_NAMES, Examples, Labelled, check_fits
from objectives.errors import TaskError, describe
from objectives.randomness import generator_states, seeded


def read_datasets(factory: Callable[[], Any], name: str, test: bool) -> Examples:
    try:
        with seeded(0):  # so that a random_split in the factory splits alike on every launch
            datasets = _by_split(factory(), name)
            parts = {
                split: _read(data, f"{name}, {split}") for split, data in datasets.items() if test or split != "test"
            }
            pictures = isinstance(datasets["train"][0][0], Image.Image)
    except TaskError:
        raise
    except Exception as error:
        raise TaskError(f"the data factory {name} raised {describe(error)}") from error
    whole = datasets["train"]
    while isinstance(whole, torch.utils.data.Subset):
        whole = whole.dataset
    classes = getattr(whole, "classes", None)
    names = None if classes is None else [str(c) for c in classes]
    # Tensors are taken as the user's transforms made them.
    return Examples(name, parts, "test" in datasets, names, pictures or parts["train"][0].dtype == np.uint8)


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


def _read(dataset: Any, origin: str) -> Labelled:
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
    return x, as_labels(np.array(y), f"{origin}: the labels")


def _item(dataset: Any, index: int, origin: str) -> tuple[np.ndarray, np.ndarray]:
    item = dataset[index]
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise TaskError(f"{origin}: example {index} is not an (input, class) pair")
    x, y = item
    if isinstance(x, Image.Image):
        return as_inputs(np.asarray(x if x.mode == "L" else x.convert("RGB"))[None], origin)[0], np.asarray(y)
    x = torch.as_tensor(x).detach().cpu()
    return (x.float() if x.is_floating_point() else x).numpy(), np.asarray(y)
