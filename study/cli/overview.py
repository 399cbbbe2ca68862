"""What `status` prints. It imports neither torch nor Optuna, so that it answers at once."""

import json
from dataclasses import asdict

from storage import leases, schema, trials
from study.config.settings import Settings
from study.records.finding import connect, find
from study.records.progress import read_progress
from study.views.words import show_answer


def print_overview(settings: Settings) -> None:
    database = connect(settings)
    studies, records, lines = find(database, settings.name), [], []
    # A study that a stock tool copied into another database has none of our tables beside it.
    leased = schema.has_our_tables(database)
    with database.reading() as connection:
        live = leases.live_workers(database, connection) if leased else []
        for study in studies:
            progress, rate = read_progress(connection, study), trials.recent_rate(connection, study)
            held = list(leases.holders(connection, study).values()) if leased else []
            workers = [
                {"host": w.host, "pid": w.pid, "device": w.device, "trials": held.count(w.worker)}
                for w in live
                if study.uid in w.studies
            ]
            total = study.record.budget.n_trials or None
            records.append(
                {
                    "name": study.name,
                    "n_trials": total,
                    "finished": progress.finished,
                    "states": progress.states,
                    "trials_per_minute": rate,
                    "recommended": (found := study.record.recommendation) and found.attributes(),
                    "best": progress.best and asdict(progress.best),
                    "workers": workers,
                }
            )
            states = ", ".join(f"{count} {state.lower()}" for state, count in sorted(progress.states.items()))
            pace = f", {rate:,.{0 if rate >= 10 else 2}f} a minute" if rate else ""
            lines.append(
                f"{study.name}: {progress.finished}{f'/{total}' if total else ''} trials ({states or 'none'}){pace}"
            )
            lines += [f"  {line}" for line in show_answer(study, progress)]
            lines += ["  worker {pid} on {host}, {device}: holds {trials}".format(**w) for w in workers] or [
                "  no live workers"
            ]
    print(
        json.dumps({"storage": str(database), "studies": records}, indent=2) if settings.as_json else "\n".join(lines)
    )
