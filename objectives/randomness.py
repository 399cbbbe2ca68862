"""Every random number that a trial uses, derived from its seed and the epoch."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch

CROP_PADDING = 4
CROP_SHIFTS = 2 * CROP_PADDING + 1


class Draws(NamedTuple):
    """One epoch's draws, with a row for each step."""

    rows: np.ndarray  # the examples of the minibatch
    uniform: np.ndarray  # two for the update rule
    key: np.ndarray  # seeds the step's dropout masks and other draws
    crops: np.ndarray  # for each example, a shift down, a shift across and a flip, in one number


def initial_seed(seed: Sequence[int]) -> int:
    return int(np.random.SeedSequence([*seed, 0]).generate_state(1)[0])


def draw_epoch(seed: Sequence[int], epoch: int, n_examples: int, batch_size: int, augment: bool) -> Draws:
    """`epoch` counts from 1. The last, short minibatch is left out."""
    generator, steps = np.random.default_rng([*seed, epoch]), n_examples // batch_size
    return Draws(
        generator.permutation(n_examples)[: steps * batch_size].reshape(steps, batch_size),
        generator.random((steps, 2), np.float32),
        generator.integers(2**32, size=steps),
        generator.integers(2 * CROP_SHIFTS**2, size=(steps, batch_size if augment else 1)),
    )


def seed_generators(seed: int) -> None:
    """For code that draws from the global generators."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)


def rewinder(device: torch.device | None = None) -> Callable[[], None]:
    """Returns a function that puts the global generators back to now: Python's, NumPy's, torch's and the device's."""
    python, numpy, host = random.getstate(), np.random.get_state(legacy=False), torch.get_rng_state()
    accelerator = torch.get_device_module(device) if device and device.type not in ("cpu", "meta") else None
    state = accelerator and accelerator.get_rng_state(device)

    def rewind() -> None:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(host)
        if accelerator:
            accelerator.set_rng_state(state, device)

    return rewind


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    rewind = rewinder()
    seed_generators(seed)
    try:
        yield
    finally:
        rewind()


def generator_states() -> tuple[object, ...]:
    """Equal before and after code that draws nothing."""
    _, numpy_key, *numpy_position = np.random.get_state()
    return random.getstate(), np.asarray(numpy_key).tobytes(), numpy_position, torch.get_rng_state().numpy().tobytes()
