"""Studies and their attributes."""

import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from storage import tables as t
from storage.errors import StorageError

LOCK = "studies"  # to be held while creating one


@dataclass(frozen=True)
class StoredStudy:
    id: int
    name: str
    minimize: bool
    attrs: dict[str, Any]

    @property
    def uid(self) -> str:
        return str(self.attrs.get("uid"))


def read_all(connection: sa.Connection) -> list[StoredStudy]:
    attrs: dict[int, dict[str, Any]] = {}
    for row in connection.execute(sa.select(t.study_attrs)):
        attrs.setdefault(row.study_id, {})[row.key] = json.loads(row.value_json)
    first = (t.directions.c.study_id == t.studies.c.study_id) & (t.directions.c.objective == 0)
    rows = connection.execute(
        sa.select(t.studies, t.directions.c.direction).join(t.directions, first).order_by("study_id")
    )
    return [StoredStudy(r.study_id, r.study_name, r.direction != "MAXIMIZE", attrs.get(r.study_id, {})) for r in rows]


def create(connection: sa.Connection, name: str, minimize: bool, attrs: Mapping[str, Any]) -> StoredStudy:
    id_ = connection.execute(sa.insert(t.studies).values(study_name=name).returning(t.studies.c.study_id)).scalar_one()
    direction = "MINIMIZE" if minimize else "MAXIMIZE"
    connection.execute(sa.insert(t.directions).values(study_id=id_, objective=0, direction=direction))
    return claim(connection, StoredStudy(id_, name, minimize, {}), attrs)


def claim(connection: sa.Connection, study: StoredStudy, attrs: Mapping[str, Any]) -> StoredStudy:
    """Gives a study the id by which our tables name it."""
    return set_attrs(connection, study, {**attrs, "uid": uuid.uuid4().hex})


def count_objectives(connection: sa.Connection, study: StoredStudy) -> int:
    return connection.execute(sa.select(sa.func.count()).where(t.directions.c.study_id == study.id)).scalar_one()


def set_attrs(connection: sa.Connection, study: StoredStudy, attrs: Mapping[str, Any]) -> StoredStudy:
    c = t.study_attrs.c
    connection.execute(sa.delete(t.study_attrs).where(c.study_id == study.id, c.key.in_(attrs)))
    rows = [{"study_id": study.id, "key": key, "value_json": json.dumps(value)} for key, value in attrs.items()]
    connection.execute(sa.insert(t.study_attrs), rows)
    return StoredStudy(study.id, study.name, study.minimize, study.attrs | dict(attrs))


def set_system_attrs(connection: sa.Connection, study: StoredStudy, attrs: Mapping[str, Any], prefix: str) -> None:
    """They replace all whose keys begin with the prefix."""
    c = t.study_system_attrs.c
    stale = c.key.startswith(prefix, autoescape=True)
    connection.execute(sa.delete(t.study_system_attrs).where(c.study_id == study.id, stale))
    if rows := [{"study_id": study.id, "key": key, "value_json": json.dumps(value)} for key, value in attrs.items()]:
        connection.execute(sa.insert(t.study_system_attrs), rows)


def system_attr_keys(connection: sa.Connection, study: StoredStudy) -> set[str]:
    c = t.study_system_attrs.c
    return set(connection.scalars(sa.select(c.key).where(c.study_id == study.id)))


_UID = sa.select(t.study_attrs.c.value_json).where(
    t.study_attrs.c.study_id == sa.bindparam("id"), t.study_attrs.c.key == "uid"
)


def check_exists(connection: sa.Connection, study: StoredStudy) -> None:
    if connection.scalar(_UID, {"id": study.id}) != json.dumps(study.uid):
        raise StorageError(f"the study {study.name} was deleted while it ran")


def hold_against_stock_tools(connection: sa.Connection, study: StoredStudy) -> None:
    """Optuna numbers a new trial under a lock on the study's row, and takes or ends one under a lock on its own."""
    if connection.dialect.name != "sqlite":
        connection.execute(
            sa.select(t.studies.c.study_id).where(t.studies.c.study_id == study.id).with_for_update(key_share=True)
        )
        unfinished = (t.trials.c.study_id == study.id) & t.trials.c.state.in_(("RUNNING", "WAITING"))
        connection.execute(sa.select(t.trials.c.trial_id).where(unfinished).with_for_update(key_share=True))


def tidy(connection: sa.Connection, ours: Sequence[StoredStudy]) -> None:
    """Catch up with what stock tools have done: drop our rows of deleted studies, and tell copied studies apart."""
    seen = set()
    for study in ours:
        if study.uid in seen:
            _copy_blobs(connection, study, claim(connection, study, {}))
            running = (t.trials.c.study_id == study.id) & (t.trials.c.state == "RUNNING")
            connection.execute(sa.update(t.trials).where(running), {"state": "WAITING"})
        seen.add(study.uid)
    # Any study's, so that weights outlive an attribute that someone has overwritten.
    existing = {study.uid for study in read_all(connection)}
    for table in (t.leases, t.blobs):
        connection.execute(sa.delete(table).where(table.c.study.not_in(existing)))
    if connection.dialect.name == "sqlite":
        # Optuna's deletion misses rows written while it runs, and SQLite would give their ids to a new study.
        for table in (t.trials, *t.OF_A_STUDY):
            connection.execute(sa.delete(table).where(table.c.study_id.not_in(sa.select(t.studies.c.study_id))))
        for table in t.OF_A_TRIAL:
            connection.execute(sa.delete(table).where(table.c.trial_id.not_in(sa.select(t.trials.c.trial_id))))


def _copy_blobs(connection: sa.Connection, original: StoredStudy, copy: StoredStudy) -> None:
    """Of the trials that the copy has."""
    c, numbers = t.blobs.c, sa.select(t.trials.c.number).where(t.trials.c.study_id == copy.id)
    columns = [sa.literal(copy.uid) if column is c.study else column for column in c]
    rows = sa.select(*columns).where(c.study == original.uid, c.number.in_(numbers))
    connection.execute(sa.insert(t.blobs).from_select(list(c), rows))


def reread(connection: sa.Connection, study: StoredStudy) -> StoredStudy:
    check_exists(connection, study)
    return next(found for found in read_all(connection) if found.id == study.id)
