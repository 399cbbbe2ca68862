"""Trials as we hold them, and the writing of many at once."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Protocol

import sqlalchemy as sa

from storage import tables as t
from storage.studies import StoredStudy, hold_against_stock_tools

COUNTED = ("COMPLETE", "PRUNED")  # towards the budget; a FAIL is replaced
UNFINISHED = ("RUNNING", "WAITING")
WISHES = "fixed_params"


class Attributed(Protocol):
    def attributes(self) -> dict[str, Any]:
        """What Optuna shows as `user_attrs`."""

    def system_attributes(self) -> dict[str, Any]:
        """What is too long for that."""


@dataclass
class Trial[R: Attributed]:
    id: int
    number: int
    state: str
    record: R
    params: dict[str, float] = field(default_factory=dict)  # as Optuna stores them: a category by its index
    value: float | None = None
    curve: dict[int, float] = field(default_factory=dict)
    wishes: dict[str, Any] | None = None  # the parameters given to `enqueue_trial`, while it waits
    elsewhere: bool = False  # it is RUNNING, and no worker of ours has it
    distributions: dict[str, str] = field(default_factory=dict)  # in Optuna's JSON
    # Only a `whole` reader fills these:
    attrs: dict[str, Any] = field(default_factory=dict)
    system_attrs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Ending[R: Attributed]:
    state: str
    value: float | None
    record: R


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def _insert(connection: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    if rows:
        connection.execute(sa.insert(table), rows)


def _upsert(connection: sa.Connection, table: sa.Table) -> Any:
    from sqlalchemy.dialects import postgresql, sqlite

    return (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)


def set_attrs(connection: sa.Connection, table: sa.Table, attrs: Mapping[int, Mapping[str, Any]]) -> None:
    """By trial id. They replace any of the same name."""
    rows = [
        {"trial_id": id_, "key": key, "value_json": json.dumps(value)}
        for id_, own in attrs.items()
        for key, value in own.items()
    ]
    if rows:
        insert = _upsert(connection, table)
        replacing = {"value_json": insert.excluded.value_json}
        connection.execute(insert.on_conflict_do_update(index_elements=["trial_id", "key"], set_=replacing), rows)


def _set_records(connection: sa.Connection, records: Mapping[int, Attributed]) -> None:
    set_attrs(connection, t.trial_attrs, {id_: record.attributes() for id_, record in records.items()})
    set_attrs(connection, t.system_attrs, {id_: record.system_attributes() for id_, record in records.items()})


def _typed(column: str, value: float) -> dict[str, Any]:
    """Optuna names what is not finite."""
    kind = "FINITE" if math.isfinite(value) else "NAN" if math.isnan(value) else "INF_POS" if value > 0 else "INF_NEG"
    return {column: value if kind == "FINITE" else None, f"{column}_type": kind}


def create[R: Attributed](connection: sa.Connection, study: StoredStudy, new: Sequence[Trial[R]]) -> None:
    """Insert the trials as RUNNING, and fill in their ids."""
    rows = [
        {"study_id": study.id, "number": trial.number, "state": "RUNNING", "datetime_start": _now()} for trial in new
    ]
    ids = connection.execute(sa.insert(t.trials).returning(t.trials.c.number, t.trials.c.trial_id), rows)
    by_number = {row.number: row.trial_id for row in ids}
    for trial in new:
        trial.id = by_number[trial.number]


def start(connection: sa.Connection, ids: Collection[int]) -> None:
    """Of trials that were enqueued."""
    started = {"state": "RUNNING", "datetime_start": _now()}
    connection.execute(sa.update(t.trials).where(t.trials.c.trial_id.in_(ids)), started)


def describe[R: Attributed](connection: sa.Connection, new: Sequence[Trial[R]]) -> None:
    """Store their parameters and records."""
    add_params(connection, new)
    _set_records(connection, {trial.id: trial.record for trial in new})


def add_params[R: Attributed](connection: sa.Connection, given: Sequence[Trial[R]]) -> None:
    """Safe to repeat."""
    rows = [
        {"trial_id": one.id, "param_name": name, "param_value": value, "distribution_json": one.distributions[name]}
        for one in given
        for name, value in one.params.items()
    ]
    if rows:
        connection.execute(_upsert(connection, t.params).on_conflict_do_nothing(), rows)


def enqueue(connection: sa.Connection, study: StoredStudy, settings: Sequence[Mapping[str, Any]]) -> None:
    """As Optuna's `enqueue_trial` does with `skip_if_exists`."""
    hold_against_stock_tools(connection, study)
    c = t.system_attrs.c
    query = sa.select(c.value_json).join(t.trials, t.trials.c.trial_id == c.trial_id)
    known = list(map(json.loads, connection.scalars(query.where(t.trials.c.study_id == study.id, c.key == WISHES))))
    number = connection.execute(sa.select(sa.func.count()).where(t.trials.c.study_id == study.id)).scalar_one()
    for wishes in settings:
        if wishes not in known:
            row = {"study_id": study.id, "number": number, "state": "WAITING"}
            id_ = connection.execute(sa.insert(t.trials).returning(t.trials.c.trial_id), row).scalar_one()
            _insert(connection, t.system_attrs, [{"trial_id": id_, "key": WISHES, "value_json": json.dumps(wishes)}])
            known, number = [*known, wishes], number + 1


def report(connection: sa.Connection, points: Mapping[int, Mapping[int, float]]) -> None:
    """Store intermediate values, by trial id and epoch. Safe to repeat."""
    rows = [
        {"trial_id": id_, "step": epoch, **_typed("intermediate_value", value)}
        for id_, curve in points.items()
        for epoch, value in curve.items()
    ]
    if rows:
        connection.execute(_upsert(connection, t.curves).on_conflict_do_nothing(), rows)


def set_state(connection: sa.Connection, ids: Collection[int], state: str) -> None:
    finished = {} if state in UNFINISHED else {"datetime_complete": _now()}
    changing = t.trials.c.trial_id.in_(ids) & (t.trials.c.state != state)
    connection.execute(sa.update(t.trials).where(changing), {"state": state, **finished})


def restart(connection: sa.Connection, ids: Collection[int]) -> None:
    """A new holder reports the curve afresh, since its checkpoint may be behind what was reported."""
    set_state(connection, ids, "RUNNING")
    connection.execute(sa.delete(t.curves).where(t.curves.c.trial_id.in_(ids)))


def finish[R: Attributed](connection: sa.Connection, endings: Mapping[int, Ending[R]]) -> None:
    for state in {ending.state for ending in endings.values()}:
        set_state(connection, [id_ for id_, ending in endings.items() if ending.state == state], state)
    rows = [
        {"trial_id": id_, "objective": 0, **_typed("value", ending.value)}
        for id_, ending in endings.items()
        if ending.value is not None
    ]
    _insert(connection, t.values, rows)
    _set_records(connection, {id_: ending.record for id_, ending in endings.items()})
