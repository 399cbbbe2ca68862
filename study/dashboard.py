"""Serve optuna-dashboard, read-only, with our figures and the full report."""

import os
from collections.abc import Sequence
from contextlib import suppress

from storage.database import Database
from storage.errors import Unavailable
from study.cli.command import run_command
from study.config.settings import Settings

FILE_WAIT_SECONDS = 60


def _serve(settings: Settings) -> None:
    from study.cli.terminal import say
    from study.records.finding import all_studies, connect_to_read, find_anyones
    from study.views.app import build_app
    from study.views.full_report import full_report
    from study.views.server import serve

    storage = connect_to_read(settings)

    def ready() -> None:
        if not all_studies(storage):
            raise Unavailable(f"{storage} holds no studies yet")

    # A launch may be starting beside it. A missing file may also be a typing error, so that wait is short.
    if isinstance(storage, Database) and not storage.is_sqlite:
        storage.patiently(ready, say)
    elif isinstance(storage, Database) and not all_studies(storage):
        say(f"{storage} holds no studies yet. Waiting {FILE_WAIT_SECONDS} s for a launch.")
        with suppress(Unavailable):
            storage.patiently(ready, lambda _: None, FILE_WAIT_SECONDS)
    find_anyones(storage, settings.name)
    serve(
        build_app(storage.for_optuna(), lambda: full_report(storage, settings.name), settings.name, settings.writable),
        host=settings.host,
        port=settings.port,
        writable=settings.writable,
        password=os.environ.get("STUDY_DASHBOARD_PASSWORD") or None,
    )


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("dashboard", __doc__, ("host", "port", "writable"), _serve, arguments)


if __name__ == "__main__":
    main()
