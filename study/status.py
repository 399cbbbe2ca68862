"""Show each study's progress, live workers, throughput and best result so far."""

from collections.abc import Sequence

from study.cli.command import run_command
from study.config.settings import Settings


def _status(settings: Settings) -> None:
    from study.cli.overview import print_overview

    print_overview(settings)


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("status", __doc__, ("as_json",), _status, arguments)


if __name__ == "__main__":
    main()
