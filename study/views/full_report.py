"""The full report on the studies in a storage: the verdicts first, and then each study."""

import shlex

from storage.database import Database
from study.analysis import analyse, each_objective
from study.comparison.verdict import read_verdict
from study.records.finding import Storage, find_anyones, is_shown
from study.records.frozen import read_whole
from study.records.studies import ours
from study.views.page import Chapter, render_report
from study.views.sections import Section, study_sections
from study.views.verdict_sections import verdict_sections


def full_report(storage: Storage, name: str | None) -> str:
    found, chapters, uncompared = find_anyones(storage, name), [], []
    for number, short_name in enumerate(dict.fromkeys(study.short_name for study in ours(found)), 1):
        assert isinstance(storage, Database)
        with storage.reading() as connection:
            verdict = read_verdict(connection, short_name)
        if verdict:
            chapters.append(Chapter(f"verdict-{number}", f"{short_name}: verdict", verdict_sections(verdict)))
        else:
            command = shlex.join(["python", "-m", "study.compare", f"--name={short_name}"])
            uncompared.append(f"{short_name} has not been tested against tuned baselines. For that, run: {command}")
    if uncompared:
        chapters.append(Chapter("no-verdict", "No verdict yet", [Section("", uncompared)]))
    for stored in filter(is_shown, found):
        for index, study in enumerate(each_objective(read_whole(storage, stored))):
            anchor = f"study-{stored.id}{f'-{index}' if index else ''}"
            chapters.append(Chapter(anchor, study.study_name, study_sections(study, analyse(study))))
    return render_report(chapters)
