"""Write the whole analysis as one offline HTML file. It takes any Optuna study."""

from collections.abc import Sequence
from pathlib import Path

from study.cli.command import run_command
from study.config.errors import InputError
from study.config.settings import Settings


def _report(settings: Settings) -> None:
    from study.records.finding import connect_to_read
    from study.views.full_report import full_report

    out = settings.out or Path("report.html")
    if out.is_dir() or not out.parent.is_dir() or out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {out} must be an .html file in a folder that exists")
    out.write_text(full_report(connect_to_read(settings), settings.name), encoding="utf-8")
    print(f"Wrote {out}")


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("report", __doc__, ("out",), _report, arguments)


if __name__ == "__main__":
    main()
