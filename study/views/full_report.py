"""The full report on the studies in a storage."""

from storage.database import Database
from study.comparison.verdict import read_verdict
from study.records.finding import find_anyones, load, name_of
from study.records.studies import OurStudy
from study.views.page import render_report
from study.views.verdict_sections import verdict_sections


def full_report(database: Database, name: str | None) -> str:
    found = find_anyones(database, name)
    with database.reading() as connection:
        verdicts = [read_verdict(connection, name) for name in dict.fromkeys(map(name_of, found))]
    sections = [section for verdict in verdicts if verdict for section in verdict_sections(verdict)]
    loaded = load(database, [study for study in found if not isinstance(study, OurStudy) or study.is_search])
    # A multi-objective study is refused only when there is nothing else to report on.
    return render_report([study for study in loaded if len(study.directions) == 1] or loaded, sections)
