"""Copies and deletes whole studies: Optuna's rows, and our weights and checkpoints."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import sqlalchemy as sa

from storage import tables as t
from storage.studies import StoredStudy

Row = dict[str, Any]
_ROWS_AT_ONCE, _BLOBS_AT_ONCE = 5000, 4
_TRIAL_NOTE = re.compile(r"dashboard:(\d+):(note_.*)")


def _trial_ids(study: StoredStudy) -> sa.Select:
    return sa.select(t.trials.c.trial_id).where(t.trials.c.study_id == study.id)


def copy(source: sa.Connection, target: sa.Connection, study: StoredStudy, with_blobs: bool) -> None:
    """Trials that are running become WAITING, to go on from their checkpoints."""

    def transfer(table: sa.Table, where: Any, changes: Callable[[Row], Row], at_once: int = _ROWS_AT_ONCE) -> None:
        query = sa.select(table).where(where).order_by(*table.primary_key).execution_options(yield_per=at_once)
        serial = table.autoincrement_column
        for batch in source.execute(query).mappings().partitions():
            rows = [{k: v for k, v in row.items() if serial is None or k != serial.name} for row in batch]
            target.execute(sa.insert(table), [row | changes(row) for row in rows])

    def numbered(connection: sa.Connection, study_id: int) -> Sequence[int]:
        c = t.trials.c
        return connection.scalars(sa.select(c.trial_id).where(c.study_id == study_id).order_by(c.trial_id)).all()

    id_ = target.execute(
        sa.insert(t.studies).values(study_name=study.name).returning(t.studies.c.study_id)
    ).scalar_one()
    leased = (
        set(source.scalars(sa.select(t.leases.c.number).where(t.leases.c.study == study.uid))) if with_blobs else ()
    )
    transfer(
        t.trials,
        t.trials.c.study_id == study.id,
        lambda row: {
            "study_id": id_,
            "state": "WAITING" if row["number"] in leased and row["state"] == "RUNNING" else row["state"],
        },
    )
    new_ids = dict(zip(numbered(source, study.id), numbered(target, id_), strict=True))
    for table in t.OF_A_STUDY:
        transfer(table, table.c.study_id == study.id, lambda row: {"study_id": id_} | _renumbered(row, new_ids))
    for table in t.OF_A_TRIAL:
        transfer(table, table.c.trial_id.in_(_trial_ids(study)), lambda row: {"trial_id": new_ids[row["trial_id"]]})
    if with_blobs:
        transfer(t.blobs, t.blobs.c.study == study.uid, lambda _: {}, _BLOBS_AT_ONCE)


def _renumbered(row: Row, new_ids: dict[int, int]) -> Row:
    """optuna-dashboard keeps a trial's note among the study's attributes, under the trial's id."""
    found = _TRIAL_NOTE.fullmatch(row.get("key", ""))
    return {"key": f"dashboard:{new_ids[int(found[1])]}:{found[2]}"} if found and int(found[1]) in new_ids else {}


def delete(connection: sa.Connection, study: StoredStudy) -> None:
    """`tidy` then drops our own rows."""
    for table in (*t.OF_A_TRIAL, t.heartbeats):
        connection.execute(sa.delete(table).where(table.c.trial_id.in_(_trial_ids(study))))
    for table in (t.trials, *t.OF_A_STUDY, t.studies):
        connection.execute(sa.delete(table).where(table.c.study_id == study.id))
