"""Our training as an objective for stock `Study.optimize`, in the caller's own process."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import cloudpickle
import optuna
import sqlalchemy as sa
import torch
from optuna.storages import RDBStorage

from objectives.randomness import rewinder
from objectives.spaces import Choices, NamedSets, Range
from objectives.training.hardware import find_devices, free_memory, place_data
from objectives.training.run import Run
from objectives.training.setup import Listener, Setup
from objectives.training.strategy import gains_from_threads
from objectives.training.trainer import Trainer, make_trainer
from storage import tables, trials
from study.config.settings import Settings
from study.planning.plan import Plan
from study.planning.task import checked_task
from study.records.trials import TrialRecord
from study.workers.trial_loop import record_of

_ONE_AT_A_TIME = threading.Lock()  # a trial seeds the global generators, which `n_jobs` threads share


class Objective:
    def __init__(self, settings: Settings) -> None:
        self.settings, (self.name,) = settings, settings.optimizer
        self.optimizer, self.space = settings.entry_of(self.name), settings.space_of(self.name)
        self._threads = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (cloudpickle.dumps(self.settings),)

    def __call__(self, trial: optuna.Trial) -> float:
        params = {name: _suggest(trial, name, axis) for name, axis in self.space.tuned.items()}
        hyperparameters, seed = (
            self.optimizer.hyperparameters(self.space, params),
            (self.settings.seed, 0, trial.number),
        )
        with _ONE_AT_A_TIME:
            setup = self.setup
        with self._training():
            trainer = self._trainer()
            trainer.admit(run := Run(setup.task, setup.rule, seed, hyperparameters))
        pruned = False
        try:
            while not (run.finished or pruned):
                with self._training():
                    trainer.train_epoch()
                    trainer.record_epoch()
                if (value := run.metric_curve[-1]) is not None:
                    _report(trial, value, run.epoch)
                pruned = not run.finished and trial.should_prune()
        finally:
            trainer.release(run)
        featured = {name: hyperparameters[name] for name in self.optimizer.featured}
        given = TrialRecord(hyperparameters=hyperparameters, seed=seed, **featured)
        ended = record_of(run)
        _set_attributes(trial, given.attributes() | ended.attributes(), ended.system_attributes())
        if pruned:
            raise optuna.TrialPruned
        return run.value

    @cached_property
    def _plan(self) -> Plan:
        devices = find_devices(self.settings.device)[:1]
        plan = Plan(self.settings, *checked_task(self.settings, None, devices, test=False), devices)
        plan.try_optimizer(self.name, self.space)
        return plan

    @cached_property
    def setup(self) -> Setup:
        """Loads the data and tries the model, once."""
        plan, device = self._plan, torch.device(self._plan.devices[0])
        data = place_data(plan.data, device, free_memory(device) // 3) if device.type == "cuda" else plan.data
        return Setup(plan.task, data, self.optimizer.rule, self.optimizer.example(self.space), device)

    def _trainer(self) -> Trainer:
        if not hasattr(self._threads, "trainer"):
            strategy = self._plan.strategy(self.name, self.settings.n_trials, dict(self.setup.example))
            self._threads.trainer, _ = make_trainer(self.setup, strategy, Listener(warnings.warn))
        return self._threads.trainer

    @contextmanager
    def _training(self) -> Iterator[None]:
        """The caller gets its generators and its threads back."""
        device = self.setup.device
        with _ONE_AT_A_TIME, torch.cuda.device(device if device.type == "cuda" else -1):
            rewind, threads = rewinder(device), torch.get_num_threads()
            torch.set_num_threads(threads if gains_from_threads(self.setup.task) else 1)
            try:
                yield
            finally:
                torch.set_num_threads(threads)
                rewind()


def _unpickled(settings: bytes) -> Objective:
    return Objective(cloudpickle.loads(settings))


def _engine_of(trial: optuna.Trial) -> sa.Engine | None:
    """Of a database that we can write to. Optuna's own calls take longer than a small trial's training."""
    backend = getattr(getattr(trial, "storage", None), "_backend", None)
    is_known = type(backend) is RDBStorage and backend.engine.dialect.name in ("sqlite", "postgresql")
    return backend.engine if is_known and backend else None


def _report(trial: optuna.Trial, value: float, epoch: int) -> None:
    if (engine := _engine_of(trial)) is None or len(trial.study.directions) > 1:
        return trial.report(value, epoch)
    with engine.begin() as connection:
        trials.report(connection, {trial._trial_id: {epoch: value}})
    trial._cached_frozen_trial.intermediate_values.setdefault(epoch, value)


def _set_attributes(trial: optuna.Trial, shown: dict[str, Any], long: dict[str, Any]) -> None:
    if engine := _engine_of(trial):
        with engine.begin() as connection:
            trials.set_attrs(connection, tables.trial_attrs, {trial._trial_id: shown})
            trials.set_attrs(connection, tables.system_attrs, {trial._trial_id: long})
        trial._cached_frozen_trial.user_attrs.update(shown)
        return
    for key, value in shown.items():
        trial.set_user_attr(key, value)
    for key, value in long.items() if isinstance(trial, optuna.Trial) else ():  # a FixedTrial has no storage
        trial.storage.set_trial_system_attr(trial._trial_id, key, value)


def _suggest(trial: optuna.Trial, name: str, axis: Range | NamedSets | Choices) -> Any:
    if not isinstance(axis, Range):
        return trial.suggest_categorical(name, list(axis.sets) if isinstance(axis, NamedSets) else axis.values)
    if axis.integer:
        return trial.suggest_int(name, int(axis.low), int(axis.high), log=axis.log)
    return trial.suggest_float(name, axis.low, axis.high, log=axis.log)
