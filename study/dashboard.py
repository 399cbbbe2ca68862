"""Serve optuna-dashboard, read-only, with our figures and the full report."""

import os
from collections.abc import Sequence

from storage.errors import Unavailable
from study.cli.command import run_command
from study.config.settings import Settings


def _serve(settings: Settings) -> None:
    from study.cli.terminal import say
    from study.records.finding import all_studies, connect, find_anyones
    from study.views.full_report import full_report
    from study.views.server import serve

    database = connect(settings)

    def ready() -> None:
        # A server's launches may be starting beside it, as under Compose. A missing file is more likely a typing error.
        if not database.is_sqlite and not all_studies(database):
            raise Unavailable(f"{database} holds no studies yet")
        find_anyones(database, settings.name)

    database.patiently(ready, say)
    serve(
        database.for_optuna(),
        lambda: full_report(database, settings.name),
        host=settings.host,
        port=settings.port,
        writable=settings.writable,
        password=os.environ.get("STUDY_DASHBOARD_PASSWORD") or None,
    )


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("dashboard", __doc__, ("host", "port", "writable"), _serve, arguments)


if __name__ == "__main__":
    main()
