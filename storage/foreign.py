"""Storages that only Optuna can read, such as a journal file. They are named as optuna-dashboard takes them."""

import re
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from storage.errors import BadStorage
from storage.studies import StoredStudy
from storage.urls import masked

if TYPE_CHECKING:
    from optuna.storages import BaseStorage

_OTHER_SERVERS = re.compile(r"(mysql|mariadb|mssql|oracle|rediss?)(\+\w+)?://")


def is_foreign(text: str) -> bool:
    return bool(_OTHER_SERVERS.match(text)) or ("://" not in text and Path(text).is_file())


class ForeignStorage:
    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return masked(self.text)

    @cached_property
    def _storage(self) -> "BaseStorage":
        from optuna_dashboard._storage_url import get_storage

        try:
            return get_storage(self.text)
        except Exception as error:
            cause = "it is not an Optuna journal" if isinstance(error, KeyError | UnicodeError) else error
            raise BadStorage(masked(f"cannot read {self} as an Optuna journal or storage: {cause}")) from None

    def for_optuna(self) -> "BaseStorage":
        return self._storage

    def studies(self) -> list[StoredStudy]:
        return [
            StoredStudy(s._study_id, s.study_name, s.directions[0].name != "MAXIMIZE", s.user_attrs)
            for s in self._storage.get_all_studies()
        ]
