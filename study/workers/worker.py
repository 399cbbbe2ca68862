"""A worker process. It stays until every study is finished, so that it can adopt the trials of one that dies."""

import gc
import os
import random
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection

import optuna
import torch

from objectives.data import Data
from objectives.errors import describe
from objectives.training.hardware import free_memory, place_data, tune_process
from objectives.training.setup import Listener
from storage import leases
from storage.errors import StorageError
from study.planning.job import Job, ObjectiveJob, Placement, TrainingJob
from study.workers.errors import LaunchError
from study.workers.loop import Context, Loop
from study.workers.objective_loop import ObjectiveLoop
from study.workers.stopping import Stop, Stopped, end_with_parent, kill_family
from study.workers.trial_loop import TrialLoop
from study.workers.watching import Vitals

FINISHED, FAILED, STOPPED = 0, 1, 75  # exit statuses
NOTICE, BUSY, FATAL = "notice", "busy", "fatal"
LONGEST_BEAT = 15  # seconds, so that `status` knows of a silence


def run_worker(job: Job, placement: Placement, name: str, launcher: Connection, vitals: Vitals) -> None:
    def tell(kind: str, text: str) -> None:
        with suppress(OSError):
            launcher.send((kind, text))

    @contextmanager
    def busy(text: str) -> Iterator[None]:
        tell(BUSY, text)
        try:
            yield
        finally:
            tell(BUSY, "")

    stop, status = Stop(), FINISHED
    with stop.listening():
        end_with_parent()
        try:
            me = leases.Worker.this_process(placement.device, [each.study.uid for each in job.study_jobs], name)
            _serve(job, Context(me, placement, stop, Listener(partial(tell, NOTICE), busy), vitals))
        except Stopped:
            status = STOPPED
        except (LaunchError, StorageError) as error:
            tell(FATAL, str(error))
            status = FAILED
        except Exception as error:
            tell(NOTICE, f"A worker failed with {describe(error)}")
            status = FAILED
        kill_family(os.getpid(), spare_parent=True)
        job.database.close()
        sys.stdout.flush()
        os._exit(status)  # an orderly exit of torch takes a second


def _use_device(placement: Placement) -> torch.device:
    if (device := torch.device(placement.device)).type == "cuda":
        torch.cuda.set_device(device)
    return device


def prepare_to_train(placement: Placement, data: Data) -> Data:
    """Sets this process up, and returns the data where it is to lie."""
    device = _use_device(placement)
    tune_process(placement.threads)
    return place_data(data, device, free_memory(device) // (3 * placement.sharing)) if device.type == "cuda" else data


def _make_loops(job: Job, context: Context) -> list[Loop]:
    if isinstance(job, ObjectiveJob):  # which gets torch's usual settings
        _use_device(context.placement)
        torch.set_num_threads(context.placement.threads)
        return [ObjectiveLoop(job, context)]
    assert isinstance(job, TrainingJob)
    data = prepare_to_train(context.placement, job.data if isinstance(job.data, Data) else Data.load(job.data))
    return [TrialLoop(job, study_job, context, data) for study_job in job.study_jobs]


def _serve(job: Job, context: Context) -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    gc.freeze()  # collecting among torch's own objects takes a tenth of a second each time
    database, loops = job.database, _make_loops(job, context)
    first = context.placement.index % len(loops)
    leaving = threading.Event()
    loops[0].patiently(lambda: _renew(job, context))
    heart = threading.Thread(target=_beat, args=(job, context, leaving), daemon=True)
    heart.start()
    died = False
    try:
        _take_turns(loops[first:] + loops[:first], context.stop)
    except torch.AcceleratorError:
        died = True
        raise
    finally:
        with suppress(StorageError):  # the leases then run out, and the last checkpoints stand
            for loop in loops:
                # After a fault on the GPU the leases stay, so that it counts against the trials, as a crash would.
                database.patiently(loop.store_endings if died else loop.hand_back, context.listener.notice, seconds=3)
            leaving.set()
            heart.join(1)
            with database.writing() as connection:
                leases.retire(database, connection, context.worker)


def _take_turns(loops: list[Loop], stop: Stop) -> None:
    pause = 0.05
    while True:
        if loop := next((loop for loop in loops if not loop.is_done() and loop.has_work()), None):
            for other in loops:
                if other is not loop:
                    other.make_room()
            loop.work()
            pause = 0.05
        elif all(loop.is_done() for loop in loops):
            return
        else:
            with stop.interruptible():
                time.sleep(pause * random.SystemRandom().uniform(0.5, 1.5))
            pause = min(1.3 * pause, 1.0)


def _renew(job: Job, context: Context) -> None:
    with job.database.writing() as connection:
        leases.renew(job.database, connection, context.worker, job.limits.lease_seconds, context.vitals.silent)


def _beat(job: Job, context: Context, leaving: threading.Event) -> None:
    pause = usual = min(job.limits.lease_seconds / 4, LONGEST_BEAT)
    while not leaving.wait(pause):
        try:
            _renew(job, context)
            pause = usual
        except StorageError:
            pause = min(1, usual)
