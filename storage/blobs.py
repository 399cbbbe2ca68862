"""Checkpoints and best weights, cut into rows so that their size is not limited."""

import zlib

import sqlalchemy as sa

from storage import tables as t
from storage.errors import Damaged
from storage.studies import StoredStudy

CHECKPOINT = "checkpoint"
WEIGHTS = "weights"  # of a study's best trial alone
FINAL_WEIGHTS = "final weights"  # of any trial, for good
_PART_BYTES = 2**22


def _of(study: StoredStudy, kind: str) -> sa.ColumnElement[bool]:
    return (t.blobs.c.study == study.uid) & (t.blobs.c.kind == kind)


def write(connection: sa.Connection, study: StoredStudy, kind: str, number: int, content: bytes) -> None:
    delete(connection, study, kind, [number])
    row = {"study": study.uid, "kind": kind, "number": number, "checksum": zlib.crc32(content)}
    for part, start in enumerate(range(0, len(content), _PART_BYTES)):
        connection.execute(sa.insert(t.blobs), row | {"part": part, "content": content[start : start + _PART_BYTES]})


def read(connection: sa.Connection, study: StoredStudy, kind: str, number: int) -> bytes | None:
    query = sa.select(t.blobs.c.checksum, t.blobs.c.content).where(_of(study, kind), t.blobs.c.number == number)
    rows = connection.execute(query.order_by(t.blobs.c.part)).all()
    if not rows:
        return None
    content = b"".join(row.content for row in rows)
    if zlib.crc32(content) != rows[0].checksum:
        raise Damaged(f"the stored {kind} of trial {number} of {study.name} is damaged")
    return content


def numbers(connection: sa.Connection, study: StoredStudy, kind: str) -> list[int]:
    return list(connection.scalars(sa.select(t.blobs.c.number).where(_of(study, kind)).distinct()))


def delete(connection: sa.Connection, study: StoredStudy, kind: str, trials: list[int]) -> None:
    connection.execute(sa.delete(t.blobs).where(_of(study, kind), t.blobs.c.number.in_(trials)))
