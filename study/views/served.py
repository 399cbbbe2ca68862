"""The studies that a dashboard serves."""

import threading
from collections.abc import Callable
from contextlib import suppress

import optuna
from optuna.storages import BaseStorage

from storage.studies import StoredStudy
from study.records.finding import answers_to, is_shown
from study.records.studies import recognise


class ServedStudies:
    """Their finished trials are read once."""

    def __init__(self, backend: BaseStorage, name: str | None, forget: Callable[[], None]) -> None:
        self.backend, self.storage = backend, optuna.storages.get_storage(backend)
        self._name, self._forget = name, forget
        self.identities: dict[int, str] = {}
        self._lock = threading.Lock()

    def stored(self, id_: int) -> StoredStudy:
        name, attrs = self.backend.get_study_name_from_id(id_), self.backend.get_study_user_attrs(id_)
        return recognise(StoredStudy(id_, name, True, attrs))

    def serves(self, study: StoredStudy) -> bool:
        return answers_to(study, self._name)

    def holds_trial(self, trial_id: int) -> bool:
        served = (s._study_id for s in self.backend.get_all_studies() if self.serves(self.stored(s._study_id)))
        return not self._name or any(
            t._trial_id == trial_id for s in served for t in self.storage.get_all_trials(s, False)
        )

    def recognise_reuse(self, study: StoredStudy) -> None:
        """SQLite gives a deleted study's id to the next one."""
        identity = f"{study.name} {study.uid}"
        with suppress(KeyError):
            first = self.backend.get_trial_id_from_study_id_trial_number(study.id, 0)
            identity += f" {self.backend.get_trial(first).datetime_start}"
        with self._lock:
            if self.identities.get(study.id, identity) != identity:
                if self.storage is not self.backend:
                    self.storage.__init__(self.backend)  # type: ignore[misc]
                self._forget()
            self.identities[study.id] = identity

    def load(self, id_: int) -> optuna.Study:
        return optuna.Study(self.backend.get_study_name_from_id(id_), self.storage)

    def read_ahead(self) -> None:
        with suppress(Exception):  # a request will meet the same error, and show it
            for study in (self.stored(s._study_id) for s in self.backend.get_all_studies()):
                if self.serves(study) and is_shown(study):
                    self.recognise_reuse(study)
                    self.storage.get_all_trials(study.id, deepcopy=False)
