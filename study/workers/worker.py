"""A worker process. It stays until every study is finished, so that it can adopt the trials of one that dies."""

import os
import random
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

import optuna
import torch

from objectives.data import Data
from objectives.errors import describe
from objectives.training.hardware import place_data, total_memory, tune_process
from storage import leases
from storage.errors import StorageError
from storage.ledger import Ledger
from study.errors import LaunchError
from study.workers.job import Job, Seat
from study.workers.shift import Shift
from study.workers.stopping import Stop, Stopped, end_with_parent, kill_family

FINISHED, FAILED, STOPPED = 0, 1, 75  # exit statuses
NOTICE, FATAL = "notice", "fatal"
_KEPT_NUMBERS = 50_000_000  # of weights and activations: a smaller pack is kept while the worker serves another study


def run_worker(job: Job, seat: Seat, launcher: Connection) -> None:
    def tell(kind: str, text: str) -> None:
        with suppress(OSError):
            launcher.send((kind, text))

    stop, status = Stop(), FINISHED
    with stop.listening():
        end_with_parent()
        try:
            _serve(job, seat, stop, lambda text: tell(NOTICE, text))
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


def _serve(job: Job, seat: Seat, stop: Stop, notice: Callable[[str], None]) -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    tune_process(seat.threads)
    device = torch.device(seat.device)
    data = job.data if isinstance(job.data, Data) else Data.load(job.data)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        data = place_data(data, device, total_memory(seat.device) // (3 * seat.sharing))
    database = job.database
    me = leases.Worker.this_process(seat.device, [assignment.study.uid for assignment in job.assignments])
    shifts = [
        Shift(job, assignment, Ledger(database, assignment.study, me, job.lease_seconds), data, device, stop, notice)
        for assignment in job.assignments
    ]
    first = seat.index % len(shifts)
    leaving = threading.Event()
    shifts[0].patiently(lambda: _renew(job, me))
    heart = threading.Thread(target=_beat, args=(job, me, leaving), daemon=True)
    heart.start()
    try:
        _take_turns(job, shifts[first:] + shifts[:first], stop)
    finally:
        with suppress(StorageError):  # the leases then run out, and the last checkpoints stand
            for shift in shifts:
                if shift.held or shift.news.endings:
                    database.patiently(shift.hand_back, notice, seconds=3)
            leaving.set()
            heart.join(1)
            with database.writing() as connection:
                leases.retire(database, connection, me)


def _take_turns(job: Job, shifts: list[Shift], stop: Stop) -> None:
    pause, numbers = 0.05, job.task.traits.n_weights + job.task.traits.activations * job.task.batch_size
    while True:
        if shift := next((shift for shift in shifts if not shift.is_done() and shift.has_work()), None):
            for other in shifts:
                if other is not shift and other.pack and other.width * numbers > _KEPT_NUMBERS:
                    other.drop_pack()
            shift.work()
            pause = 0.05
        elif all(shift.is_done() for shift in shifts):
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
