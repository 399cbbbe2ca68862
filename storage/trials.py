"""Reads and writes many trials at once. Writers hold the study's lock."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import sqlalchemy as sa

from storage import tables as t
from storage.studies import StoredStudy, hold_against_stock_tools

COUNTED = ("COMPLETE", "PRUNED")  # towards the budget; a FAIL is replaced
UNFINISHED = ("RUNNING", "WAITING")
_WISHES = "fixed_params"


class Attributed(Protocol):
    def attributes(self) -> dict[str, Any]:
        """What Optuna shows as `user_attrs`."""


R = TypeVar("R", bound=Attributed)


class Row(NamedTuple):
    id: int
    number: int
    state: str


@dataclass
class Trial(Generic[R]):
    id: int
    number: int
    state: str
    record: R
    params: dict[str, float] = field(default_factory=dict)  # as Optuna stores them: a category by its index
    value: float | None = None
    curve: dict[int, float] = field(default_factory=dict)
    wishes: dict[str, Any] | None = None  # the parameters given to `enqueue_trial`, while it waits
    elsewhere: bool = False  # it is RUNNING, and no worker of ours has it


@dataclass(frozen=True)
class Ending(Generic[R]):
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


def _set_attrs(connection: sa.Connection, records: Mapping[int, Attributed]) -> None:
    """Ours replace any of the same name that a stock tool has set."""
    rows = [
        {"trial_id": id_, "key": key, "value_json": json.dumps(value, allow_nan=False)}
        for id_, record in records.items()
        for key, value in record.attributes().items()
    ]
    if rows:
        insert = _upsert(connection, t.trial_attrs)
        replacing = {"value_json": insert.excluded.value_json}
        connection.execute(insert.on_conflict_do_update(index_elements=["trial_id", "key"], set_=replacing), rows)


def create(connection: sa.Connection, study: StoredStudy, new: Sequence[Trial[R]]) -> None:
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


def describe(connection: sa.Connection, new: Sequence[Trial[R]], distribution: Callable[[str, float], str]) -> None:
    """Store their parameters and records. `distribution` gives Optuna's JSON for a parameter with a value."""
    rows = [
        {"trial_id": trial.id, "param_name": name, "param_value": value, "distribution_json": distribution(name, value)}
        for trial in new
        for name, value in trial.params.items()
    ]
    _insert(connection, t.params, rows)
    _set_attrs(connection, {trial.id: trial.record for trial in new})


def enqueue(connection: sa.Connection, study: StoredStudy, settings: Sequence[Mapping[str, Any]]) -> None:
    """As Optuna's `enqueue_trial` does with `skip_if_exists`."""
    hold_against_stock_tools(connection, study)
    c = t.system_attrs.c
    query = sa.select(c.value_json).join(t.trials, t.trials.c.trial_id == c.trial_id)
    known = list(map(json.loads, connection.scalars(query.where(t.trials.c.study_id == study.id, c.key == _WISHES))))
    number = sum(count_states(connection, study).values())
    for wishes in settings:
        if wishes not in known:
            row = {"study_id": study.id, "number": number, "state": "WAITING"}
            id_ = connection.execute(sa.insert(t.trials).returning(t.trials.c.trial_id), row).scalar_one()
            _insert(connection, t.system_attrs, [{"trial_id": id_, "key": _WISHES, "value_json": json.dumps(wishes)}])
            known, number = [*known, wishes], number + 1


def report(connection: sa.Connection, points: Mapping[int, Mapping[int, float]]) -> None:
    """Store intermediate values, by trial id and epoch. Safe to repeat."""
    rows = [
        {"trial_id": id_, "step": epoch, "intermediate_value": value, "intermediate_value_type": "FINITE"}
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


def finish(connection: sa.Connection, endings: Mapping[int, Ending[R]]) -> None:
    for state in {ending.state for ending in endings.values()}:
        set_state(connection, [id_ for id_, ending in endings.items() if ending.state == state], state)
    rows = [
        {"trial_id": id_, "objective": 0, "value": ending.value, "value_type": "FINITE"}
        for id_, ending in endings.items()
        if ending.value is not None
    ]
    _insert(connection, t.values, rows)
    _set_attrs(connection, {id_: ending.record for id_, ending in endings.items()})


_STATES = sa.select(t.trials.c.trial_id, t.trials.c.number, t.trials.c.state).where(
    t.trials.c.study_id == sa.bindparam("study"), t.trials.c.number >= sa.bindparam("first")
)


def read_states(connection: sa.Connection, study: StoredStudy, first: int = 0) -> list[Row]:
    """Of the trials from number `first` on."""
    rows = connection.execute(_STATES, {"study": study.id, "first": first})
    return sorted((Row(*row) for row in rows), key=lambda row: row.number)


@dataclass(frozen=True)
class Reader(Generic[R]):
    """Reads trials' parameters, values and curves, and makes a record from these of their attributes."""

    make_record: Callable[[Mapping[str, Any]], R]
    keys: tuple[str, ...]

    def read(self, connection: sa.Connection, rows: Sequence[Row]) -> list[Trial[R]]:
        batches = (rows[start : start + 1000] for start in range(0, len(rows), 1000))
        return [trial for batch in batches for trial in self._read_batch(connection, batch)]

    def _read_batch(self, connection: sa.Connection, rows: Sequence[Row]) -> list[Trial[R]]:
        attrs: dict[int, dict[str, Any]] = {row.id: {} for row in rows}
        c = t.trial_attrs.c
        for found in connection.execute(sa.select(t.trial_attrs).where(c.trial_id.in_(attrs), c.key.in_(self.keys))):
            attrs[found.trial_id][found.key] = json.loads(found.value_json)
        by_id = {row.id: Trial(*row, self.make_record(attrs[row.id])) for row in rows}
        for found in connection.execute(sa.select(t.params).where(t.params.c.trial_id.in_(by_id))):
            by_id[found.trial_id].params[found.param_name] = found.param_value
        if finished := [row.id for row in rows if row.state in COUNTED]:
            for found in connection.execute(sa.select(t.values).where(t.values.c.trial_id.in_(finished))):
                by_id[found.trial_id].value = found.value
            c = t.curves.c
            points = sa.select(c.trial_id, c.step, c.intermediate_value).where(c.trial_id.in_(finished))
            points = points.where(c.intermediate_value.is_not(None))
            for id_, epoch, value in connection.execute(points):
                by_id[id_].curve[epoch] = value
        if waiting := [row.id for row in rows if row.state == "WAITING"]:
            c = t.system_attrs.c
            for found in connection.execute(sa.select(t.system_attrs).where(c.trial_id.in_(waiting), c.key == _WISHES)):
                by_id[found.trial_id].wishes = json.loads(found.value_json)
        return list(by_id.values())


def best(connection: sa.Connection, study: StoredStudy, parameters: Collection[str]) -> list[Row]:
    """The best COMPLETE trial that has all these parameters, if there is one; the earliest of equals."""
    c, value = t.trials.c, t.values.c.value
    query = sa.select(c.trial_id, c.number, c.state).join(t.values, t.values.c.trial_id == c.trial_id)
    query = query.where(c.study_id == study.id, c.state == "COMPLETE", value.is_not(None))
    own = (t.params.c.trial_id == c.trial_id) & t.params.c.param_name.in_(parameters)
    query = query.where(sa.select(sa.func.count()).where(own).scalar_subquery() == len(parameters))
    query = query.order_by(value if study.minimize else -value, c.number).limit(1)
    return [Row(*row) for row in connection.execute(query)]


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
