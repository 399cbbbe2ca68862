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
from storage.trial_queue import TrialQueue
from study.planning.job import Job, Placement
from study.records.trials import CLAIM
from study.workers.errors import LaunchError
from study.workers.stopping import Stop, Stopped, end_with_parent, kill_family
from study.workers.trial_loop import TrialLoop

FINISHED, FAILED, STOPPED = 0, 1, 75  # exit statuses
NOTICE, BUSY, FATAL = "notice", "busy", "fatal"
_KEPT_NUMBERS = 50_000_000  # of weights and activations: a smaller pack is kept while the worker serves another study


def run_worker(job: Job, placement: Placement, launcher: Connection) -> None:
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
            _serve(job, placement, stop, Listener(partial(tell, NOTICE), busy))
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


def _serve(job: Job, placement: Placement, stop: Stop, listener: Listener) -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    tune_process(placement.threads)
    gc.freeze()  # collecting among torch's own objects takes a tenth of a second each time
    device = torch.device(placement.device)
    data = job.data if isinstance(job.data, Data) else Data.load(job.data)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        data = place_data(data, device, free_memory(device) // (3 * placement.sharing))
    database = job.database
    me = leases.Worker.this_process(placement.device, [study_job.study.uid for study_job in job.study_jobs])
    loops = [
        TrialLoop(
            job,
            study_job,
            TrialQueue(database, study_job.study, me, job.lease_seconds, CLAIM),
            data,
            placement,
            stop,
            listener,
        )
        for study_job in job.study_jobs
    ]
    first = placement.index % len(loops)
    leaving = threading.Event()
    loops[0].patiently(lambda: _renew(job, me))
    heart = threading.Thread(target=_beat, args=(job, me, leaving), daemon=True)
    heart.start()
    try:
        _take_turns(job, loops[first:] + loops[:first], stop)
    finally:
        with suppress(StorageError):  # the leases then run out, and the last checkpoints stand
            for loop in loops:
                if loop.held or loop.results.endings:
                    database.patiently(loop.hand_back, listener.notice, seconds=3)
            leaving.set()
            heart.join(1)
            with database.writing() as connection:
                leases.retire(database, connection, me)


def _take_turns(job: Job, loops: list[TrialLoop], stop: Stop) -> None:
    pause, numbers = 0.05, job.task.traits.n_weights + job.task.traits.activations * job.task.batch_size
    while True:
        if loop := next((loop for loop in loops if not loop.is_done() and loop.has_work()), None):
            for other in loops:
                if other is not loop and other.trainer and other.strategy.width * numbers > _KEPT_NUMBERS:
                    other.drop_trainer()
            loop.work()
            pause = 0.05
        elif all(loop.is_done() for loop in loops):
            return
        else:
            with stop.interruptible():
                time.sleep(pause * random.SystemRandom().uniform(0.5, 1.5))
            pause = min(1.3 * pause, 1.0)


def _renew(job: Job, me: leases.Worker) -> None:
    with job.database.writing() as connection:
        leases.renew(job.database, connection, me, job.lease_seconds)


def _beat(job: Job, me: leases.Worker, leaving: threading.Event) -> None:
    pause = job.lease_seconds / 4
    while not leaving.wait(pause):
        try:
            _renew(job, me)
            pause = job.lease_seconds / 4
        except StorageError:
            pause = min(1, job.lease_seconds / 4)
