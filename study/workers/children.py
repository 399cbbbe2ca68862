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
def can_fork() -> bool:
    """A forked child has torch and the data at once. CUDA does not survive a fork, nor do macOS's libraries."""
    return sys.platform == "linux" and not torch.cuda.device_count()


def start_child(
    database: Database, function: Callable[..., None], *arguments: Any, shared: tuple[Any, ...] = ()
) -> BaseProcess:
    """Call `function(*arguments)` in a new process, followed by `shared`: pipes and shared memory."""
    database.close()  # a connection must never be shared
    process: BaseProcess
    if can_fork():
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
