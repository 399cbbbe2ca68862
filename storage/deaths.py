"""How often a trial's worker has died since its last checkpoint, so that one bad trial cannot block a study."""

from collections.abc import Collection
from dataclasses import asdict, dataclass

import sqlalchemy as sa

from storage import leases
from storage import tables as t
from storage.history import read_attrs
from storage.studies import StoredStudy
from storage.trials import UNFINISHED, set_attrs

# One death is most likely the machine's. After the second the trial runs alone, and it gets two chances then,
# since a machine may die under the innocent neighbour of a bad trial too.
SUSPECT, GUILTY = 2, 4
_KEY = "sgd_study.deaths"


@dataclass(frozen=True)
class Deaths:
    count: int = 0
    cause: str = f"its worker died {GUILTY} times, at last with no other trial in hand"


def read(connection: sa.Connection, ids: Collection[int]) -> dict[int, Deaths]:
    found = {id_: Deaths(**value) for id_, _, value in read_attrs(connection, t.system_attrs, ids, [_KEY])}
    return {id_: found.get(id_, Deaths()) for id_ in ids}


def write(connection: sa.Connection, deaths: dict[int, Deaths]) -> None:
    set_attrs(connection, t.system_attrs, {id_: {_KEY: asdict(one)} for id_, one in deaths.items()})


def forget(connection: sa.Connection, ids: Collection[int] | sa.Select) -> None:
    connection.execute(
        sa.delete(t.system_attrs).where(t.system_attrs.c.trial_id.in_(ids), t.system_attrs.c.key == _KEY)
    )


def held_by(connection: sa.Connection, study: StoredStudy, worker: str) -> dict[int, int]:
    """Trial ids by number."""
    mine = sa.select(t.leases.c.number).where(t.leases.c.study == study.uid, t.leases.c.worker == worker)
    c = t.trials.c
    query = sa.select(c.number, c.trial_id).where(c.study_id == study.id, c.number.in_(mine))
    return {row.number: row.trial_id for row in connection.execute(query)}


def acquit(connection: sa.Connection, study: StoredStudy, worker: str) -> None:
    """The worker died of no trial's fault, so its trials wait as if it had handed them back."""
    held = held_by(connection, study, worker)
    leases.release(connection, study, held)
    c = t.trials.c
    connection.execute(
        sa.update(t.trials).where(c.trial_id.in_(held.values()), c.state == "RUNNING"), {"state": "WAITING"}
    )
    forget(connection, sa.select(c.trial_id).where(c.study_id == study.id, c.state.in_(UNFINISHED)))
