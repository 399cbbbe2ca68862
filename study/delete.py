"""Delete the studies under a name, with their weights and checkpoints, and free their space."""

from collections.abc import Sequence

from study.cli.command import run_command
from study.config.settings import Settings


def _delete(settings: Settings) -> None:
    from study.cli.housekeeping import delete

    delete(settings)


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("delete", __doc__, ("yes",), _delete, arguments)


if __name__ == "__main__":
    main()
