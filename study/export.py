"""Write each study's settings, weights, optimizer and CSV files; and the verdict, as CSV and as a LaTeX table."""

from collections.abc import Sequence

from study.cli.command import run_command
from study.config.settings import Settings


def _export(settings: Settings) -> None:
    from study.cli.terminal import say
    from study.exporting.folder import export

    export(settings, say)


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("export", __doc__, ("out", "figures"), _export, arguments)


if __name__ == "__main__":
    main()
