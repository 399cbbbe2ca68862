"""`launch` as a function, and our training as an Optuna objective."""

import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import optuna


def objective(optimizer: Any, config: str | Path | None = None, **settings: Any) -> "Callable[[optuna.Trial], float]":
    """A callable for stock `Study.optimize`, which trains one trial. The keywords are those of `tune`.

    optuna.create_study().optimize(objective("sgd-sa", dataset="digits"), n_trials=100)
    """
    from study.cli.flags import combine
    from study.config.errors import InputError
    from study.workers.objective import Objective

    checked = combine(Path(config) if config else None, settings | {"optimizer": optimizer, "pack": 1}, str)
    if len(checked.optimizer) > 1:
        raise InputError("an objective trains with one optimizer")
    made = Objective(checked)
    _ = made.setup  # so that bad data or a bad model is refused here, and not as a failed trial
    return made


def tune(config: str | Path | None = None, **settings: Any) -> "dict[str, optuna.Study]":
    """Do what `python -m study.launch` does, and return the Optuna studies by optimizer.

    The keywords are the keys of a configuration file. `model`, `dataset` and `loss` may also be functions, even ones
    defined in a notebook. Bad settings, data or models raise a ValueError, and a launch that fails a RuntimeError.

        studies = tune(model=MyNet, dataset="photos/", n_trials=100)
        studies["sgd-sa"].best_params
    """
    import cloudpickle

    from study.cli.flags import combine
    from study.records.finding import connect, find, load
    from study.workers.errors import LaunchError

    checked = combine(Path(config) if config else None, settings, str)
    # The launcher forks and handles signals, which the caller's process, with its threads and its GPU, must be spared.
    with tempfile.TemporaryDirectory() as folder:
        failure = Path(folder) / "failure"
        start = "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); import study.api; study.api._launch()"
        status = _run([sys.executable, "-c", start], pickle.dumps(sys.path) + cloudpickle.dumps((checked, failure)))
        if failure.exists():
            raise pickle.loads(failure.read_bytes())
    if status:
        raise LaunchError(f"the launch ended with status {status}")
    database = connect(checked)
    searches = [study for study in find(database, checked.study_name) if study.is_search]
    found = {s.definition.optimizer: s for s in searches if s.definition.optimizer in checked.launched}
    database.close()
    return dict(zip(found, load(database, list(found.values())), strict=True))


def _run(command: list[str], request: bytes) -> int:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        assert process.stdin and process.stdout
        try:
            process.stdin.write(request)
            process.stdin.close()
            for line in process.stdout:  # a notebook shows only what goes through sys.stdout
                print(line.decode(errors="replace"), end="", flush=True)
        except BaseException:
            process.send_signal(signal.SIGINT)
            print(process.stdout.read().decode(errors="replace"), end="")
            raise
    return process.returncode


def _launch() -> None:
    from study.cli.command import REPORTED
    from study.cli.launching import launch

    settings, failure = pickle.load(sys.stdin.buffer)
    try:
        launch(settings)
    except REPORTED as error:
        failure.write_bytes(pickle.dumps(error))
