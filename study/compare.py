"""Tune the baselines with the same budget, rerun the winners on fresh seeds, and say which differences are clear.

What is not given is taken from the studies, before the defaults below.
"""

from collections.abc import Sequence

from study.cli.command import run_command
from study.cli.flags import RUNNING, TASK
from study.config.settings import Settings


def _compare(settings: Settings) -> None:
    from study.workers.fork_server import start_early

    start_early()
    from study.cli.comparing import compare

    compare(settings)


def main(arguments: Sequence[str] | None = None) -> None:
    keys = (
        "seeds",
        "reference",
        "top",
        "selection_seeds",
        "untuned",
        "as_json",
        "n_trials",
        "survey",
        "pruner",
        "sampler",
        *TASK,
        *RUNNING,
    )
    run_command("compare", __doc__, keys, _compare, arguments)


if __name__ == "__main__":
    main()
