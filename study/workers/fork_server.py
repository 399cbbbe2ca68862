"""A process that has imported torch and never touched CUDA, from which children that must start afresh are forked."""

import multiprocessing
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import forkserver, resource_tracker
from pathlib import Path

from study.workers.stopping import signals_held

_MODULES = ["study.workers.children", "study.workers.worker", "study.workers.publisher"]
_FOR_A_GPU = ["torch._inductor.compile_fx"]  # what loading a compiled step imports
_DRIVER = Path("/dev/nvidiactl")


def start_method() -> str:
    """macOS's libraries do not survive any fork."""
    if sys.platform != "linux":
        return "spawn"
    environment = {
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # or those imports start CUDA, just to ask whether it is there
        "TORCH_CPP_LOG_LEVEL": os.environ.get("TORCH_CPP_LOG_LEVEL", "ERROR"),  # it logs each allocation that fails
        # The modules that the launcher found, and not a folder of the same name beside the user's files.
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "PYTHONSAFEPATH": "1",
    }
    multiprocessing.set_forkserver_preload(_MODULES + _FOR_A_GPU * _DRIVER.exists())
    resource_tracker.ensure_running()  # starting it would release the signals
    try:
        with signals_held(), _environment_with(environment):
            forkserver.ensure_running()
    except OSError:  # a cluster's TMPDIR may be too long a path for a socket
        return "spawn"
    return "forkserver"


@contextmanager
def _environment_with(changes: dict[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(changes)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def start_early(for_an_objective: bool = False) -> None:
    """So that its imports run beside the launcher's own."""
    if for_an_objective or _DRIVER.exists():
        start_method()
