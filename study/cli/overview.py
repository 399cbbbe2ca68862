"""What `status` prints. For our own studies it imports neither torch nor Optuna, so that it answers at once."""

import json
import textwrap
from collections import Counter
from dataclasses import asdict
from datetime import timedelta
from typing import Any

from storage import counts, leases, schema
from storage.database import Database
from storage.studies import StoredStudy
from storage.trials import COUNTED
from study.cli.terminal import say
from study.config.settings import Settings
from study.records.finding import Storage, connect_to_read, find_anyones, load
from study.records.progress import Failure, Progress, read_failures, read_progress
from study.records.studies import LaunchedStudy
from study.views.words import show_answer, show_failures, show_settings

NOTABLE_SILENCE = 5  # seconds
Overview = tuple[dict[str, Any], list[str]]  # as JSON, and as lines


def print_overview(settings: Settings) -> None:
    storage, overviews = connect_to_read(settings), []
    for study in find_anyones(storage, settings.name):
        if isinstance(study, LaunchedStudy) and isinstance(storage, Database):
            overviews.append(_of_ours(storage, study))
        else:
            overviews += _of_anyones(storage, study)
    if settings.as_json:
        say(json.dumps({"storage": str(storage), "studies": [record for record, _ in overviews]}, indent=2))
    else:
        say("\n".join(line for _, lines in overviews for line in lines))


def _of_ours(database: Database, study: LaunchedStudy) -> Overview:
    version = schema.version(database)  # 0 if a stock tool copied the study, without our tables
    with database.reading() as connection:
        progress, rate = read_progress(connection, study), counts.recent_rate(connection, study)
        failures = read_failures(connection, study)
        live = [w for w in leases.live_workers(database, connection) if study.uid in w.studies] if version else []
        holders = leases.holders(connection, study) if version else {}
        silences = leases.silences(connection) if version == schema.VERSION else {}
    workers, lines = [], show_answer(study, progress)
    for w in live:
        numbers = sorted(number for number, holder in holders.items() if holder == w.worker)
        silent = round(silences.get(w.worker, 0)) if numbers else 0
        place = {"host": w.host, "pid": w.pid, "device": w.device}
        workers.append(place | {"trials": len(numbers), "numbers": numbers, "seconds_since_progress": silent})
        held = f"trial{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}" if numbers else "no trial"
        since = f", with no progress for {timedelta(seconds=silent)}" if silent >= NOTABLE_SILENCE else ""
        lines.append(f"worker {w.pid} on {w.host}, {w.device}: holds {held}{since}")
    recommended = (found := study.record.recommendation) and found.attributes()
    about = {"trials_per_minute": rate, "recommended": recommended, "workers": workers}
    lines += [] if live else ["no live workers"]
    return _overview(study.name, study.record.budget.n_trials or None, progress, failures, lines, about)


def _of_anyones(storage: Storage, stored: StoredStudy) -> list[Overview]:
    from study.analysis import each_objective
    from study.records.frozen import best_of, failures_of

    overviews = []
    for study in each_objective(*load(storage, [stored])):
        states, lines = Counter(trial.state.name for trial in study.get_trials(deepcopy=False)), []
        if best := best_of(study):
            lines = [f"Best single trial: {best.value:.6g}", f"  trial {best.number}: {show_settings(best.settings)}"]
        failures = failures_of(study)
        finished = sum(states[state] for state in COUNTED)
        about: dict[str, Any] = {"trials_per_minute": None, "recommended": None, "workers": []}
        overviews.append(
            _overview(study.study_name, None, Progress(states, finished, finished, best), failures, lines, about)
        )
    return overviews


def _overview(
    name: str, total: int | None, progress: Progress, failures: list[Failure], lines: list[str], about: dict[str, Any]
) -> Overview:
    record: dict[str, Any] = {"name": name, "n_trials": total, "finished": progress.finished, "states": progress.states}
    record |= about | {"best": progress.best and asdict(progress.best), "failures": list(map(asdict, failures))}
    states = ", ".join(f"{count} {state.lower()}" for state, count in sorted(progress.states.items()))
    pace = f", {rate:,.{0 if rate >= 10 else 2}f} a minute" if (rate := about["trials_per_minute"]) else ""
    heading = f"{name}: {progress.finished}{f'/{total}' if total else ''} trials ({states or 'none'}){pace}"
    lines = [*lines, *show_failures(failures)]
    if last := next((failure for failure in reversed(failures) if failure.traceback), None):
        lines += [f"Trial {last.number} ended with:", *textwrap.indent(last.traceback or "", "  ").splitlines()]
    return record, [heading, *(f"  {line}" for line in lines)]
