"""The full report on the studies in a storage."""

from storage.database import Database
from study.catalogue import find, is_ours, is_search, load
from study.views.page import render_report


def write_up(database: Database, name: str | None) -> str:
    found = find(database, name, foreign=True)
    return render_report(load(database, [study for study in found if is_search(study) or not is_ours(study)]))
