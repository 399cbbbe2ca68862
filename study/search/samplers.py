"""`--sampler`: one of Optuna's, or the user's own."""

import warnings

import optuna
from optuna.samplers import BaseSampler

from objectives.errors import describe
from objectives.factories import Source, label, resolve
from study.config.errors import InputError

_NAMED = {"tpe": "TPESampler", "gp": "GPSampler", "random": "RandomSampler"}


def make_sampler(source: Source) -> BaseSampler:
    factory = (
        getattr(optuna.samplers, _NAMED[source]) if isinstance(source, str) and source in _NAMED else resolve(source)
    )
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler = factory()
    except Exception as error:
        raise InputError(f"the sampler {label(source)}, called with no arguments, raised {describe(error)}") from error
    if not isinstance(sampler, BaseSampler):
        raise InputError(f"{label(source)} must return an Optuna sampler, not {type(sampler).__name__}")
    return sampler


class StockSampler:
    """Made in each worker, with a seed of its own: workers that share a seed propose the same trials."""

    def __init__(self, source: Source) -> None:
        make_sampler(source)  # so that a bad one is refused before any trial exists
        self._source = source
        self._made: BaseSampler | None = None

    def get(self) -> BaseSampler:
        if self._made is None:
            self._made = make_sampler(self._source)
            self._made.reseed_rng()
        return self._made
