"""What the database can work out about a study's trials without reading them."""

from collections.abc import Collection
from datetime import datetime

import sqlalchemy as sa

from storage import tables as t
from storage.history import Row
from storage.studies import StoredStudy
from storage.trials import COUNTED, UNFINISHED

_RECENT = 100  # trials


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


def _recent(connection: sa.Connection, study: StoredStudy, states: Collection[str]) -> list[tuple[datetime, datetime]]:
    """Starts and ends, the latest first."""
    c = t.trials.c
    query = sa.select(c.datetime_start, c.datetime_complete).where(c.study_id == study.id, c.state.in_(states))
    rows = connection.execute(query.order_by(c.datetime_complete.desc()).limit(_RECENT))
    return [(start or end, end) for start, end in rows]


def recent_rate(connection: sa.Connection, study: StoredStudy) -> float | None:
    """Trials a minute."""
    times = _recent(connection, study, COUNTED)
    seconds = (times[0][1] - min(start for start, _ in times)).total_seconds() if times else 0
    return 60 * len(times) / seconds if seconds > 0 else None


def long_duration(connection: sa.Connection, study: StoredStudy) -> float | None:
    """Seconds that nine in ten recent whole trials kept within. The longest may have waited between two launches."""
    seconds = sorted((end - start).total_seconds() for start, end in _recent(connection, study, ["COMPLETE"]))
    return seconds[len(seconds) * 9 // 10] if seconds else None
