"""The storage behind the real `optuna.Trial` that a user's objective gets.

It answers from memory, and writes the worker's own trial through, as long as the worker holds that trial's lease.
"""

import io
import json
import pickle
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import Any

import torch
from optuna.distributions import BaseDistribution, distribution_to_json
from optuna.storages import BaseStorage, InMemoryStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial

from storage import tables, trials
from storage.errors import Damaged, Unavailable
from storage.trial_queue import TrialQueue
from study.records.frozen import freeze
from study.records.trials import Trial, TrialRecord
from study.workers.loop import RETRY_SECONDS
from study.workers.watching import Vitals

WRITE_SECONDS = 0.25  # reports and attributes that come faster are written together
_OURS = ("phase", "planned_params", "tests")  # the objective's attributes of these names get a prefix
_ID = 0  # of the one study


class Lost(BaseException):
    """Another worker has taken the trial over."""


class Mirror(InMemoryStorage):
    def __init__(self, queue: TrialQueue[TrialRecord], vitals: Vitals, notice: Callable[[str], None]) -> None:
        super().__init__()
        self.queue, self.vitals, self.notice = queue, vitals, notice
        direction = StudyDirection.MINIMIZE if queue.study.minimize else StudyDirection.MAXIMIZE
        self.create_new_study([direction], queue.study.name)
        for key, value in queue.study.attrs.items():
            super().set_study_user_attr(_ID, key, value)
        self._seen: list[Trial] = []
        self._next_write = self._next_attempt = 0.0

    def begin(self, history: Sequence[Trial], trial: Trial) -> None:
        """Catch up with the study, and write through for this trial."""
        for other in history:
            if other.number == len(self._seen):
                self._seen.append(other)
                super().create_new_trial(_ID, freeze(other))
            elif other is not self._seen[other.number]:
                self._seen[other.number] = other
                self._set_trial(other.number, freeze(other))
                self._update_cache(other.number, _ID)
        self._trial, self._unwritten = trial, self._nothing(trial)
        (frozen := freeze(trial)).datetime_start = datetime.now()
        self._set_trial(trial.number, frozen)

    @staticmethod
    def _nothing(trial: Trial) -> Trial:
        return replace(trial, params={}, curve={}, attrs={}, system_attrs={})

    def write(self) -> None:
        new = self._unwritten
        if new.params or new.curve or new.attrs or new.system_attrs:
            with self.vitals.unwatched(), self.queue.holding(new.number) as connection:
                if connection is None:
                    raise Lost
                trials.add_params(connection, [new])
                trials.report(connection, {new.id: new.curve})
                trials.set_attrs(connection, tables.trial_attrs, {new.id: new.attrs})
                trials.set_attrs(connection, tables.system_attrs, {new.id: new.system_attrs})
            self._unwritten, self._next_write = self._nothing(self._trial), time.monotonic() + WRITE_SECONDS

    def _unless_down(self, action: Callable[[], None]) -> None:
        if time.monotonic() >= self._next_attempt:
            try:
                action()
            except Unavailable as error:
                self._next_attempt = time.monotonic() + RETRY_SECONDS
                self.notice(f"{error}. The trial goes on.")

    def _write_soon(self) -> None:
        if time.monotonic() >= self._next_write:
            self._unless_down(self.write)

    def set_trial_param(
        self, trial_id: int, param_name: str, param_value_internal: float, distribution: BaseDistribution
    ) -> None:
        super().set_trial_param(trial_id, param_name, param_value_internal, distribution)
        self._trial.params[param_name] = self._unwritten.params[param_name] = float(param_value_internal)
        self._trial.distributions[param_name] = distribution_to_json(distribution)
        self._unless_down(self.write)  # at once, so that whoever takes over has it

    def set_trial_intermediate_value(self, trial_id: int, step: int, intermediate_value: float) -> None:
        super().set_trial_intermediate_value(trial_id, step, intermediate_value)
        self._unwritten.curve[step] = intermediate_value
        self.vitals.beats += 1
        self._write_soon()

    def set_trial_user_attr(self, trial_id: int, key: str, value: Any) -> None:
        key = f"own_{key}" if key in _OURS else key
        super().set_trial_user_attr(trial_id, key, value)
        self._trial.attrs[key] = self._unwritten.attrs[key] = json.loads(json.dumps(value))
        self._write_soon()

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        super().set_trial_system_attr(trial_id, key, value)
        self._trial.system_attrs[key] = self._unwritten.system_attrs[key] = json.loads(json.dumps(value))
        self._write_soon()

    @cached_property
    def _stock(self) -> BaseStorage:
        return self.queue.database.for_optuna()

    def create_new_trial(self, study_id: int, template_trial: FrozenTrial | None = None) -> int:
        if template_trial is None:
            raise RuntimeError("an objective cannot ask for another trial; enqueue one")
        return self._stock.create_new_trial(self.queue.study.id, template_trial)

    def set_study_user_attr(self, study_id: int, key: str, value: Any) -> None:
        self._stock.set_study_user_attr(self.queue.study.id, key, value)
        super().set_study_user_attr(study_id, key, value)

    def set_study_system_attr(self, study_id: int, key: str, value: Any) -> None:
        self._stock.set_study_system_attr(self.queue.study.id, key, value)
        super().set_study_system_attr(study_id, key, value)

    def save_checkpoint(self, state: Any) -> None:
        number, content = self._trial.number, io.BytesIO()
        torch.save((state, self.get_trial(number).intermediate_values, torch.get_rng_state()), content)
        content.seek(0)
        if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(content):
            raise TypeError(f"a checkpoint may hold tensors, numbers, text, lists and dicts, not {', '.join(unsafe)}")
        self.vitals.beats += 1
        with self.vitals.unwatched():
            self._unless_down(lambda: self.queue.save_checkpoint(number, content.getvalue()))

    def load_checkpoint(self) -> tuple[Any, dict[int, float]]:
        """The state, or None, and what had been reported by then."""
        try:
            with self.vitals.unwatched():
                stored = self.queue.database.patiently(
                    lambda: self.queue.load_checkpoint(self._trial.number), self.notice
                )
            if stored:
                state, curve, generator = torch.load(io.BytesIO(stored), map_location="cpu", weights_only=True)
                torch.set_rng_state(generator)
                return state, curve
        except (Damaged, pickle.UnpicklingError) as error:
            self.notice(f"{str(error).splitlines()[0]}, so that trial starts again")
        return None, {}
