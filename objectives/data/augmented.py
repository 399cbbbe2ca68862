"""Images in memory, under the user's own random transform."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from objectives.cache import digest
from objectives.data.splits import Data, Split, fingerprint
from objectives.data.streamed import Streamed
from objectives.errors import TaskError, describe
from objectives.factories import Source, label, resolve


class _Transformed:
    def __init__(self, split: Split, source: Source) -> None:
        self.split, self.transform = split, resolve(source)

    def __getitem__(self, row: int) -> tuple[Any, Any]:
        pixels = self.split.x[row].permute(1, 2, 0).squeeze(2).numpy()
        return self.transform(Image.fromarray(pixels)), self.split.y[row]


def with_transform(data: Data, source: Source) -> Data:
    """Of the training images alone, before they are normalised."""
    stored, name = data.train, label(source)
    if not (isinstance(stored, Split) and stored.x.dtype == torch.uint8 and stored.x.ndim == 4):
        raise TaskError("--transform is for 8-bit images. A Dataset of your own can have any transform.")
    train = Streamed(partial(_Transformed, stored, source), np.arange(stored.size), torch.as_tensor)
    try:
        x, _ = train.take([0, stored.size - 1])
    except TaskError:
        raise
    except Exception as error:
        raise TaskError(f"the transform {name} raised {describe(error)}") from error
    if x.dtype != torch.uint8 or x.shape[1:] != stored.x.shape[1:]:
        raise TaskError(
            f"the transform {name} must give an image of the size that it gets, not {x.dtype} {tuple(x.shape[1:])}: "
            "normalisation follows it, and --image-size sets the size. For more, write a Dataset."
        )
    return replace(data, train=train, fingerprint=digest(data.fingerprint, fingerprint(train))[:16])
