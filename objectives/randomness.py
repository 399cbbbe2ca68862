"""Every random number that a trial uses, derived from its seed and the epoch."""

import random
from collections.abc import Iterator, Sequence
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
    key: np.ndarray  # seeds the dropout masks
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


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    python, numpy, host = random.getstate(), np.random.get_state(), torch.get_rng_state()
    seed_generators(seed)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(host)


def generator_states() -> tuple[object, ...]:
    """Equal before and after code that draws nothing."""
    _, numpy_key, *numpy_position = np.random.get_state()
    return random.getstate(), np.asarray(numpy_key).tobytes(), numpy_position, torch.get_rng_state().numpy().tobytes()
