"""What all the commands share: reading their settings, and turning errors into a line and an exit status."""

import gc
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from objectives.errors import ModelError, TaskError
from storage.errors import BadStorage, StorageError
from storage.urls import masked
from study.cli.flags import parse
from study.config.errors import InputError
from study.config.settings import Settings
from study.workers.errors import LaunchError

REPORTED = (InputError, TaskError, LaunchError, ModelError, StorageError, OSError)


def run_command(
    name: str,
    about: str | None,
    keys: Sequence[str],
    action: Callable[[Settings], None],
    arguments: Sequence[str] | None,
) -> NoReturn:
    exit_after(lambda: action(parse(name, about, keys, arguments)))


def exit_after(action: Callable[[], None]) -> NoReturn:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs with it ignored
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a batch job's locale may lack ± or a name's accents
    status = 0
    try:
        action()
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except BrokenPipeError:  # as in `status | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    except MemoryError as error:
        print(f"error: out of memory ({error}). Use fewer or smaller examples.", file=sys.stderr)
        status = 2
    except REPORTED as error:
        print(masked(f"error: {error}"), file=sys.stderr)
        status = 2 if isinstance(error, InputError | TaskError | BadStorage) else 1
    prepare_to_leave()
    sys.exit(status)


def prepare_to_leave() -> None:
    """Collecting torch's objects takes most of a second. Triton, though, reports any that are left as leaks."""
    if "triton" in sys.modules:
        gc.unfreeze()
    else:
        gc.freeze()
