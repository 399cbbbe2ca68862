"""`launch` as a function, and what we offer to programs that use Optuna itself."""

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

    from study.search.for_optuna import Sampler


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


def sampler(n_trials: int, survey: int | None = None, seed: int = 0) -> "Sampler":
    """Our survey, search and confirmation for a study of `n_trials` in all. Its `.pruner` is our early stopping.

    optuna.create_study(sampler=(ours := sampler(200)), pruner=ours.pruner).optimize(objective, n_trials=200)
    """
    from study.config.settings import Settings
    from study.search.allocation import default_survey
    from study.search.for_optuna import Sampler

    Settings.checked({"n_trials": n_trials, "survey": survey, "seed": seed})
    return Sampler(n_trials, default_survey(n_trials) if survey is None else survey, seed)


def save_checkpoint(trial: "optuna.Trial", state: Any) -> None:
    """Keep tensors, numbers, text, lists and dicts for whoever takes this trial over. Only our workers store them."""
    if save := getattr(getattr(trial, "storage", None), "save_checkpoint", None):
        save(state)


def load_checkpoint(trial: "optuna.Trial") -> Any:
    """What this trial last saved, with its tensors on the CPU, or None. Its reports up to then are restored."""
    load = getattr(getattr(trial, "storage", None), "load_checkpoint", None)
    state, reported = load() if load else (None, {})
    for step, value in reported.items():
        trial.report(value, step)
    return state


def curves(trial: "optuna.trial.FrozenTrial") -> dict[str, list[float | None]]:
    """A finished trial's figures at each epoch, such as `train_loss` and `val_accuracy`. None stands for NaN."""
    from study.records.trials import TrialRecord

    return TrialRecord.of(trial.user_attrs, trial.system_attrs).curves


def tune(config: str | Path | None = None, **settings: Any) -> "dict[str, optuna.Study]":
    """Do what `python -m study.launch` does, and return the Optuna studies by optimizer; or by name, for `objective`.

    The keywords are the keys of a configuration file. `objective`, `model`, `dataset` and `loss` may be functions,
    even from a notebook. Bad settings, data or models raise a ValueError, and a launch that fails a RuntimeError.

        studies = tune(model=MyNet, dataset="photos/", n_trials=100)
        studies["sgd-sa"].best_params
    """
    import cloudpickle

    from study.cli.flags import combine
    from study.records.finding import connect, find, find_anyones, load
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
    if checked.dry_run:
        return {}
    if checked.objective:
        found = {s.name: s for s in find_anyones(database, checked.study_name) if s.name == checked.study_name}
    else:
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
    from study.cli.command import REPORTED, prepare_to_leave
    from study.cli.launching import launch

    settings, failure = pickle.load(sys.stdin.buffer)
    try:
        launch(settings)
    except REPORTED as error:
        failure.write_bytes(pickle.dumps(error))
    prepare_to_leave()
