"""Create or join one study for each optimizer, run workers until each has its trials, and print the best settings."""

from collections.abc import Sequence

from study.cli.command import run_command
from study.cli.flags import RUNNING, TASK
from study.config.settings import Settings

_KEYS = ("n_trials", "objective", *TASK, "survey", "pruner", "sampler", "widen", *RUNNING, "dry_run")


def _launch(settings: Settings) -> None:
    from study.workers.fork_server import start_early

    start_early(bool(settings.objective))
    from study.cli.launching import launch

    launch(settings)


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("launch", __doc__, _KEYS, _launch, arguments)


if __name__ == "__main__":
    main()
