"""Copy whole studies to another storage, with their weights, checkpoints, figures and verdicts."""

from collections.abc import Sequence

from study.cli.command import run_command
from study.config.settings import Settings


def _copy(settings: Settings) -> None:
    from study.cli.housekeeping import copy

    copy(settings)


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("copy", __doc__, ("to",), _copy, arguments)


if __name__ == "__main__":
    main()
