"""The full report on the studies in a storage."""

from storage.database import Database
from study.catalogue import find, is_ours, is_search, load, name_of
from study.comparison.sections import verdict_sections
from study.comparison.verdict import read_verdict
from study.views.page import render_report


def write_up(database: Database, name: str | None) -> str:
    found = find(database, name, foreign=True)
    with database.reading() as connection:
        verdicts = [read_verdict(connection, name) for name in dict.fromkeys(map(name_of, found))]
    sections = [section for verdict in verdicts if verdict for section in verdict_sections(verdict)]
    loaded = load(database, [study for study in found if is_search(study) or not is_ours(study)])
    # A multi-objective study is refused only when there is nothing else to report on.
    return render_report([study for study in loaded if len(study.directions) == 1] or loaded, sections)
