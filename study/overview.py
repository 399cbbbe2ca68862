"""What `status` prints. It imports neither torch nor Optuna, so that it answers at once."""

import json
from dataclasses import asdict

from storage import leases, schema, trials
from study.catalogue import connect, find
from study.config.settings import Settings
from study.standing import read_standing, show_best, show_settings


def print_overview(settings: Settings) -> None:
    database = connect(settings)
    found, records, lines = find(database, settings.name), [], []
    # A study that a stock tool copied into another database has none of our tables beside it.
    leased = schema.has_our_tables(database)
    with database.reading() as connection:
        live = leases.live_workers(database, connection) if leased else []
        for study in found:
            standing, rate = read_standing(connection, study), trials.recent_rate(connection, study)
            held = list(leases.holders(connection, study).values()) if leased else []
            workers = [
                {"host": w.host, "pid": w.pid, "device": w.device, "trials": held.count(w.worker)}
                for w in live
                if study.uid in w.studies
            ]
            total = study.attrs.get("budget", {}).get("n_trials")
            records.append(
                {
                    "name": study.name,
                    "n_trials": total,
                    "finished": standing.finished,
                    "states": standing.states,
                    "trials_per_minute": rate,
                    "best": standing.best and asdict(standing.best),
                    "workers": workers,
                }
            )
            states = ", ".join(f"{count} {state.lower()}" for state, count in sorted(standing.states.items()))
            pace = f", {rate:.3g} a minute" if rate else ""
            lines.append(
                f"{study.name}: {standing.finished}{f'/{total}' if total else ''} trials ({states or 'none'}){pace}"
            )
            if best := standing.best:
                chosen = show_settings(best.settings or best.hyperparameters)
                lines.append(f"  {show_best(study, best)}, trial {best.number}: {chosen}")
            lines += ["  worker {pid} on {host}, {device}: holds {trials}".format(**w) for w in workers] or [
                "  no live workers"
            ]
    print(
        json.dumps({"storage": str(database), "studies": records}, indent=2) if settings.as_json else "\n".join(lines)
    )
