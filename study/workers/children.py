"""Starts the launcher's child processes."""

import multiprocessing
import pickle
import sys
from collections.abc import Callable
from functools import cache
from multiprocessing.process import BaseProcess
from typing import Any

import cloudpickle
import torch

from storage.database import Database
from study.workers.fork_server import start_method
from study.workers.stopping import signals_held


@cache
def _has_gpu() -> bool:
    return bool(torch.cuda.device_count())


def can_fork() -> bool:
    """A forked child has torch and the data at once. CUDA does not survive a fork, nor do macOS's libraries, nor do
    OpenMP's threads, which the user's file may have asked for."""
    return sys.platform == "linux" and not _has_gpu() and torch.get_num_threads() == 1


def start_child(
    database: Database,
    function: Callable[..., None],
    *arguments: Any,
    shared: tuple[Any, ...] = (),
    fresh: bool = False,
) -> BaseProcess:
    """Calls `function(*arguments, *shared)` in a new process; a `fresh` one has none of the launcher's state.

    `shared` are pipes and shared memory.
    """
    database.close()  # a connection must never be shared
    process: BaseProcess
    if can_fork() and not fresh:
        process = multiprocessing.get_context("fork").Process(target=function, args=(*arguments, *shared))
    else:  # cloudpickle carries models that were defined in a notebook
        context: Any = multiprocessing.get_context(start_method())
        call = cloudpickle.dumps((function, arguments))
        process = context.Process(target=_unpack_and_call, args=(call, *shared))
    with signals_held():
        process.start()
    return process


def _unpack_and_call(call: bytes, *shared: Any) -> None:
    # As in a forked child, the locks that libraries make then need no clean-up, which a worker's exit skips.
    multiprocessing.set_start_method("fork", force=True)
    function, arguments = pickle.loads(call)
    function(*arguments, *shared)
