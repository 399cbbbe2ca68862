"""Serve optuna-dashboard, read-only, with our figures and the full report."""

import os
from collections.abc import Sequence

from storage.errors import Unavailable
from study.command import run_command
from study.config.settings import Settings


def _serve(settings: Settings) -> None:
    from study.catalogue import all_studies, connect, find
    from study.terminal import say
    from study.views.server import serve
    from study.write_up import write_up

    database = connect(settings)

    def ready() -> None:
        # A server's launches may be starting beside it, as under Compose. A missing file is more likely a typing error.
        if not database.is_sqlite and not all_studies(database):
            raise Unavailable(f"{database} holds no studies yet")
        find(database, settings.name, foreign=True)

    database.patiently(ready, say)
    serve(
        database.for_optuna(),
        lambda: write_up(database, settings.name),
        host=settings.host,
        port=settings.port,
        writable=settings.writable,
        password=os.environ.get("STUDY_DASHBOARD_PASSWORD") or None,
    )


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("dashboard", __doc__, ("host", "port", "writable"), _serve, arguments)


if __name__ == "__main__":
    main()
