"""Write each study's trials and curves as CSV, its best and recommended settings, its weights and its optimizer."""

from collections.abc import Sequence

from study.cli.command import run_command
from study.config.settings import Settings


def _export(settings: Settings) -> None:
    from study.exporting.folder import export

    export(settings, print)


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("export", __doc__, ("out",), _export, arguments)


if __name__ == "__main__":
    main()
