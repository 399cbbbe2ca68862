"""Reads and writes many trials at once. Writers hold the study's lock."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from storage import tables as t
from storage.studies import StoredStudy

COUNTED = ("COMPLETE", "PRUNED")  # towards the budget; a FAIL is replaced
UNFINISHED = ("RUNNING", "WAITING")


@dataclass
class Trial:
    id: int
    number: int
    state: str
    params: dict[str, float] = field(default_factory=dict)  # as Optuna stores them: a category by its index
    attrs: dict[str, Any] = field(default_factory=dict)
    value: float | None = None
    curve: dict[int, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Ending:
    state: str
    value: float | None
    attrs: dict[str, Any]


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def _insert(connection: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    if rows:
        connection.execute(sa.insert(table), rows)


def _set_attrs(connection: sa.Connection, attrs: Mapping[int, Mapping[str, Any]]) -> None:
    rows = [
        {"trial_id": id_, "key": key, "value_json": json.dumps(value, allow_nan=False)}
        for id_, entries in attrs.items()
        for key, value in entries.items()
    ]
    _insert(connection, t.trial_attrs, rows)


def create(
    connection: sa.Connection, study: StoredStudy, new: Sequence[Trial], distributions: Mapping[str, str]
) -> None:
    """Insert the trials as RUNNING, and fill in their ids."""
    rows = [
        {"study_id": study.id, "number": trial.number, "state": "RUNNING", "datetime_start": _now()} for trial in new
    ]
    ids = connection.execute(sa.insert(t.trials).returning(t.trials.c.number, t.trials.c.trial_id), rows)
    by_number = {row.number: row.trial_id for row in ids}
    for trial in new:
        trial.id = by_number[trial.number]
    rows = [
        {"trial_id": trial.id, "param_name": name, "param_value": value, "distribution_json": distributions[name]}
        for trial in new
        for name, value in trial.params.items()
    ]
    _insert(connection, t.params, rows)
    _set_attrs(connection, {trial.id: trial.attrs for trial in new})


def report(connection: sa.Connection, points: Mapping[int, Mapping[int, float]]) -> None:
    """Store intermediate values, by trial id and epoch. Safe to repeat."""
    rows = [
        {"trial_id": id_, "step": epoch, "intermediate_value": value, "intermediate_value_type": "FINITE"}
        for id_, curve in points.items()
        for epoch, value in curve.items()
    ]
    if rows:
        from sqlalchemy.dialects import postgresql, sqlite

        insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(t.curves)
        connection.execute(insert.on_conflict_do_nothing(), rows)


def set_state(connection: sa.Connection, ids: Collection[int], state: str) -> None:
    finished = {} if state in UNFINISHED else {"datetime_complete": _now()}
    connection.execute(sa.update(t.trials).where(t.trials.c.trial_id.in_(ids)), {"state": state, **finished})


def restart(connection: sa.Connection, ids: Collection[int]) -> None:
    """A new holder reports the curve afresh, since its checkpoint may be behind what was reported."""
    set_state(connection, ids, "RUNNING")
    connection.execute(sa.delete(t.curves).where(t.curves.c.trial_id.in_(ids)))


def finish(connection: sa.Connection, endings: Mapping[int, Ending]) -> None:
    for state in {ending.state for ending in endings.values()}:
        set_state(connection, [id_ for id_, ending in endings.items() if ending.state == state], state)
    rows = [
        {"trial_id": id_, "objective": 0, "value": ending.value, "value_type": "FINITE"}
        for id_, ending in endings.items()
        if ending.value is not None
    ]
    _insert(connection, t.values, rows)
    _set_attrs(connection, {id_: ending.attrs for id_, ending in endings.items()})


_STATES = sa.select(t.trials.c.trial_id, t.trials.c.number, t.trials.c.state).where(
    t.trials.c.study_id == sa.bindparam("study"), t.trials.c.number >= sa.bindparam("first")
)


def read_states(connection: sa.Connection, study: StoredStudy, first: int = 0) -> list[Trial]:
    """Bare trials, from number `first` on."""
    rows = connection.execute(_STATES, {"study": study.id, "first": first})
    return sorted((Trial(*row) for row in rows), key=lambda trial: trial.number)


def fill(connection: sa.Connection, bare: Sequence[Trial], attrs: Collection[str]) -> None:
    """Read the trials' parameters, values and curves, and these of their attributes."""
    for start in range(0, len(bare), 1000):
        by_id = {trial.id: trial for trial in bare[start : start + 1000]}
        for row in connection.execute(sa.select(t.params).where(t.params.c.trial_id.in_(by_id))):
            by_id[row.trial_id].params[row.param_name] = row.param_value
        c = t.trial_attrs.c
        for row in connection.execute(sa.select(t.trial_attrs).where(c.trial_id.in_(by_id), c.key.in_(attrs))):
            by_id[row.trial_id].attrs[row.key] = json.loads(row.value_json)
        if finished := [id_ for id_, trial in by_id.items() if trial.state in COUNTED]:
            for row in connection.execute(sa.select(t.values).where(t.values.c.trial_id.in_(finished))):
                by_id[row.trial_id].value = row.value
            c = t.curves.c
            points = sa.select(c.trial_id, c.step, c.intermediate_value).where(c.trial_id.in_(finished))
            for id_, epoch, value in connection.execute(points):
                by_id[id_].curve[epoch] = value


def best(connection: sa.Connection, study: StoredStudy, attrs: Collection[str]) -> Trial | None:
    """The best COMPLETE trial; the earliest of equals."""
    c, value = t.trials.c, t.values.c.value
    query = sa.select(c.trial_id, c.number, c.state).join(t.values, t.values.c.trial_id == c.trial_id)
    query = query.where(c.study_id == study.id, c.state == "COMPLETE", value.is_not(None))
    found = [
        Trial(*row)
        for row in connection.execute(query.order_by(value if study.minimize else -value, c.number).limit(1))
    ]
    fill(connection, found, attrs)
    return found[0] if found else None


def count_states(connection: sa.Connection, study: StoredStudy) -> dict[str, int]:
    query = sa.select(t.trials.c.state, sa.func.count()).where(t.trials.c.study_id == study.id).group_by("state")
    return {row.state: row[1] for row in connection.execute(query)}


def count_unfinished_epochs(connection: sa.Connection, study: StoredStudy) -> int:
    c = t.trials.c
    unfinished = sa.select(c.trial_id).where(c.study_id == study.id, c.state.in_(UNFINISHED))
    return connection.execute(sa.select(sa.func.count()).where(t.curves.c.trial_id.in_(unfinished))).scalar_one()


def recent_rate(connection: sa.Connection, study: StoredStudy, last: int = 100) -> float | None:
    """Trials a minute, over the `last` that finished."""
    c = t.trials.c
    query = sa.select(c.datetime_start, c.datetime_complete).where(c.study_id == study.id, c.state.in_(COUNTED))
    rows = connection.execute(query.order_by(c.datetime_complete.desc()).limit(last)).all()
    seconds = (rows[0][1] - min(start or end for start, end in rows)).total_seconds() if rows else 0
    return 60 * len(rows) / seconds if seconds > 0 else None
