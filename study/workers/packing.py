"""How many trials a GPU trains at once is timed once, and kept, so that a study's results repeat."""

from dataclasses import replace
from pathlib import Path

import torch

from objectives import cache
from objectives.training.hardware import device_name
from objectives.training.packed.compiler import own_source
from objectives.training.setup import Listener, Setup
from objectives.training.strategy import Strategy
from objectives.training.timing import fastest
from storage.database import Database
from storage.studies import LOCK
from study.records.studies import OurStudy, Packing, reread, update


def settle(database: Database, study: OurStudy, setup: Setup, limit: Strategy, listener: Listener) -> Strategy:
    """The study's choice; or else the machine's, so that a new study with the same seed gives the same trials."""
    key = f"{device_name(setup.device)}, {'up to' if limit.open == 'width' else 'just'} {limit.width}"

    def read() -> Packing | None:
        with database.reading() as connection:
            return reread(connection, study).record.packings.get(key)

    def time_it(path: Path) -> None:
        best = fastest(setup, limit)
        path.write_text(Packing(width=best.width, stacked=best.stacked).model_dump_json(), encoding="utf-8")

    def store(timed: Packing) -> Packing:
        """Unless another machine was first."""
        with database.writing(lock=LOCK) as connection:
            current = reread(connection, study)
            return update(connection, current, packings={key: timed} | current.record.packings).record.packings[key]

    if not (packing := database.patiently(read, listener.notice)):
        name = cache.digest(setup.identity, key, limit.stacked, own_source(), torch.__version__)
        with listener.busy("timing packs of several widths, which is done once"):
            path = cache.made_once(cache.folder("timings") / f"{name}.json", time_it)
        timed = Packing.model_validate_json(path.read_bytes())
        packing = database.patiently(lambda: store(timed), listener.notice)
    return replace(limit, width=packing.width, stacked=packing.stacked and limit.stacked, open=None)
