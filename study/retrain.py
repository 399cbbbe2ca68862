"""Train each study's recommended setting afresh on several seeds, give its test figures, and save the weights.

What is not given is taken from the studies, before the defaults below.
"""

from collections.abc import Sequence

from study.cli.command import run_command
from study.cli.flags import RUNNING
from study.config.settings import Settings


def _retrain(settings: Settings) -> None:
    from study.workers.fork_server import start_early

    start_early()
    from study.cli.retraining import retrain

    retrain(settings)


def main(arguments: Sequence[str] | None = None) -> None:
    where = ("dataset", "data_dir", "transform", "model", "loss", "metric")  # for code, and for data that has moved
    keys = ("epochs", "seeds", "out", "optimizer", *where, *RUNNING)
    run_command("retrain", __doc__, keys, _retrain, arguments)


if __name__ == "__main__":
    main()
