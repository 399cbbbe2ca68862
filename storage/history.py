"""Reads many trials at once."""

import json
import math
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from storage import tables as t
from storage.studies import StoredStudy
from storage.trials import COUNTED, WISHES, Attributed, Trial

_NOT_FINITE = {"INF_POS": math.inf, "INF_NEG": -math.inf, "NAN": math.nan}


class Row(NamedTuple):
    id: int
    number: int
    state: str


_STATES = sa.select(t.trials.c.trial_id, t.trials.c.number, t.trials.c.state).where(
    t.trials.c.study_id == sa.bindparam("study"), t.trials.c.number >= sa.bindparam("first")
)


def read_states(connection: sa.Connection, study: StoredStudy, first: int = 0) -> list[Row]:
    """Of the trials from number `first` on."""
    rows = connection.execute(_STATES, {"study": study.id, "first": first})
    return sorted((Row(*row) for row in rows), key=lambda row: row.number)


def read_attrs(
    connection: sa.Connection, table: sa.Table, ids: Collection[int], keys: Collection[str] | None
) -> Iterator[tuple[int, str, Any]]:
    """(trial id, key, value), of these keys or else of all."""
    query = sa.select(table.c.trial_id, table.c.key, table.c.value_json).where(table.c.trial_id.in_(ids))
    for id_, key, text in connection.execute(query if keys is None else query.where(table.c.key.in_(keys))):
        yield id_, key, json.loads(text)


@dataclass(frozen=True)
class Reader[R: Attributed]:
    """Reads trials' parameters, values and curves, and makes a record from these of their attributes."""

    make_record: Callable[[Mapping[str, Any]], R]
    keys: tuple[str, ...]
    whole: bool = False  # the other attributes are read too, and kept as they are

    def record_from(self, attrs: Mapping[str, Any]) -> R:
        return self.make_record({key: attrs[key] for key in self.keys if key in attrs})

    def read(self, connection: sa.Connection, rows: Sequence[Row]) -> list[Trial[R]]:
        batches = (rows[start : start + 1000] for start in range(0, len(rows), 1000))
        return [trial for batch in batches for trial in self._read_batch(connection, batch)]

    def _read_batch(self, connection: sa.Connection, rows: Sequence[Row]) -> list[Trial[R]]:
        attrs: dict[int, dict[str, Any]] = {row.id: {} for row in rows}
        for id_, key, value in read_attrs(connection, t.trial_attrs, attrs, None if self.whole else self.keys):
            attrs[id_][key] = value
        by_id = {row.id: Trial(*row, self.record_from(attrs[row.id])) for row in rows}
        c = t.params.c
        for found in connection.execute(sa.select(t.params).where(c.trial_id.in_(by_id)).order_by(c.param_id)):
            by_id[found.trial_id].params[found.param_name] = found.param_value
            by_id[found.trial_id].distributions[found.param_name] = sys.intern(found.distribution_json)
        if finished := [row.id for row in rows if row.state in COUNTED]:
            for found in connection.execute(sa.select(t.values).where(t.values.c.trial_id.in_(finished))):
                by_id[found.trial_id].value = _NOT_FINITE.get(found.value_type, found.value)
            c = t.curves.c
            points = sa.select(c.trial_id, c.step, c.intermediate_value, c.intermediate_value_type)
            for id_, epoch, value, kind in connection.execute(points.where(c.trial_id.in_(finished))):
                by_id[id_].curve[epoch] = _NOT_FINITE.get(kind, value)
        if waiting := [row.id for row in rows if row.state == "WAITING"]:
            for id_, _, wishes in read_attrs(connection, t.system_attrs, waiting, [WISHES]):
                by_id[id_].wishes = wishes
        if self.whole:
            for id_, key, value in read_attrs(connection, t.system_attrs, by_id, None):
                by_id[id_].system_attrs[key] = value
            for id_, trial in by_id.items():
                trial.attrs = attrs[id_]
        return list(by_id.values())
