"""One worker on one study: claim trials, train them an epoch at a time, report and checkpoint them."""

import gc
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import safetensors.torch
import torch

from objectives.data import Data
from objectives.errors import describe
from objectives.optimizers.rule import State
from objectives.training.hardware import is_out_of_memory
from objectives.training.packed.network import Network
from objectives.training.packed.pack import Pack
from objectives.training.run import Run
from storage.errors import Damaged, StorageError, Unavailable
from storage.trial_queue import Results, TrialQueue
from study.planning.job import Job, StudyJob
from study.records.trials import SEARCH, VERDICT, Ending, Trial, TrialRecord
from study.search.pruning import Pruner
from study.workers.errors import LaunchError
from study.workers.stopping import Stop

T = TypeVar("T")

REPORT_SECONDS = 2.0
RETRY_SECONDS = 5.0
CHECKPOINT_SHARE = 0.03  # of the time, at most
# Failed trials in a row that end the launch: few while nothing has ever worked.
FAILURES_AT_FIRST, FAILURES_LATER = 3, 10


@dataclass
class ActiveTrial:
    trial: Trial
    run: Run
    reported: int = 0  # epochs
    saved: int = 0
    saved_at: float = field(default_factory=time.monotonic)


class TrialLoop:
    def __init__(
        self,
        job: Job,
        study_job: StudyJob,
        queue: TrialQueue[TrialRecord],
        data: Data,
        device: torch.device,
        stop: Stop,
        notice: Callable[[str], None],
    ) -> None:
        self.job, self.study_job, self.queue, self.data, self.device = job, study_job, queue, data, device
        self.stop, self.notice = stop, notice
        self.width, self.compiled = study_job.strategy.width, study_job.strategy.compiled
        self.pack: Pack | None = None
        self.pruner = Pruner(study_job.study.record)
        self.held: dict[int, ActiveTrial] = {}
        self.results: Results[TrialRecord] = Results()
        self._next_exchange = self._next_attempt = self._checkpoint_cost = 0.0
        self._failures, self._allowed_failures = 0, FAILURES_AT_FIRST

    def has_work(self) -> bool:
        schedule = self.study_job.schedule
        return self.patiently(lambda: self.queue.has_work(schedule)) and not self.is_done()

    def is_done(self) -> bool:
        return self.study_job.schedule.is_done(self.queue.history)

    def work(self) -> None:
        """Train until the study has nothing more for this worker, for now."""
        while True:
            try:
                return self._train()
            except StorageError:
                raise
            except Exception as error:
                cause, out_of_memory = describe(error), is_out_of_memory(error)
                if isinstance(error, torch.AcceleratorError) and not out_of_memory:
                    raise  # only a new process can use the GPU again
            # Only here has the traceback let go of the failed step's tensors.
            self._recover(cause, out_of_memory)

    def hand_back(self) -> None:
        """Store what has finished, checkpoint what has not, and give up the leases."""
        self.queue.exchange(self._gather_results(), self.held, 0, self.study_job.schedule)
        self.results = Results()
        self._checkpoint(list(self.held.values()))
        self.queue.hand_back()
        self.held = {}

    def drop_pack(self) -> None:
        self.pack = None
        gc.collect()
        torch.cuda.empty_cache()

    def patiently(self, action: Callable[[], T]) -> T:
        def attempt() -> T:
            self.stop.check()
            return action()

        return self.job.database.patiently(attempt, self.notice)

    def _train(self) -> None:
        if self.pack is None:
            with self.stop.interruptible():
                example = self.study_job.schedule.example()
                pack = Pack(
                    self.job.task,
                    self.data,
                    self.study_job.study.definition.optimizer,
                    example,
                    self.width,
                    self.device,
                )
                pack.speed_up(self.compiled, self.notice)
            self.pack = pack
        while True:
            if not self.held:
                self.patiently(self._exchange)
                if not self.held:
                    return
            began = time.monotonic()
            with self.stop.interruptible():
                readings = self.pack.train_epoch()
            self.pack.record(readings)
            self._end_finished(self.pack)
            if self.held and time.monotonic() >= self._next_attempt:
                self._keep_in_touch(epoch_seconds=time.monotonic() - began)

    def _keep_in_touch(self, epoch_seconds: float) -> None:
        now = time.monotonic()
        # Each exchange costs a commit, and each idle place its share of the pack's work.
        many_ended = len(self.results.endings) >= self.width / 4
        seconds = self.job.checkpoint_seconds
        interval = seconds and max(seconds, self._checkpoint_cost * len(self.held) / CHECKPOINT_SHARE)
        try:
            if many_ended or now >= self._next_exchange:
                self._exchange()
            self._checkpoint([held for held in self.held.values() if now + epoch_seconds >= held.saved_at + interval])
        except Unavailable as error:
            self._next_attempt = time.monotonic() + RETRY_SECONDS
            if not self.job.database.is_sqlite:
                self.notice(f"{error}. Training goes on.")

    def _gather_results(self) -> Results[TrialRecord]:
        for number, held in self.held.items():
            self.results.points[number] = _points(held.run, after=held.reported)
        return self.results

    def _exchange(self) -> None:
        assert self.pack
        wanted = 0 if self.is_done() else self.width - len(self.held)
        reply = self.queue.exchange(self._gather_results(), self.held, wanted, self.study_job.schedule)
        self.results = Results()
        if self.study_job.prune:
            self.pruner.learn(self.queue.history)
        for number in reply.lost:
            self.pack.release(self.held.pop(number).run)
        for held in self.held.values():
            held.reported = held.run.epoch
        for trial in reply.new + reply.adopted:
            run = Run(self.job.task, self.pack.rule, trial.record.seed, trial.record.hyperparameters or {})
            if trial in reply.adopted:
                self._restore(trial, run)
            self.held[trial.number] = ActiveTrial(trial, run, saved=run.epoch)
            self.pack.admit(run)
        self._next_exchange = time.monotonic() + (
            REPORT_SECONDS if len(self.held) == self.width else REPORT_SECONDS / 8
        )

    def _restore(self, trial: Trial, run: Run) -> None:
        try:
            if checkpoint := self.queue.load_checkpoint(trial.number):
                run.restore(checkpoint)
        except Damaged as error:
            self.notice(f"{error}, so that trial starts again")

    def _checkpoint(self, due: list[ActiveTrial]) -> None:
        for held in due:
            if held.run.epoch > held.saved and not held.run.finished:
                began = time.monotonic()
                self.queue.save_checkpoint(held.trial.number, held.run.checkpoint())
                held.saved, held.saved_at = held.run.epoch, time.monotonic()
                self._checkpoint_cost = held.saved_at - began

    def _end_finished(self, pack: Pack) -> None:
        for number, held in list(self.held.items()):
            run = held.run
            if not run.finished:
                if held.trial.record.phase == SEARCH and self.pruner.should_stop(run.epoch, run.value):
                    self._end(number, Ending("PRUNED", run.value, _record(run)))
                continue
            tested = {}
            if not held.trial.record.rerun and run.best:
                self.results.weights[number] = partial(self._weights_file, pack.network, run.best)
            elif held.trial.record.phase == VERDICT:
                tested = pack.test(run)
            self._end(number, Ending("COMPLETE", run.value, _record(run, **tested)))
            self._failures, self._allowed_failures = 0, FAILURES_LATER

    def _weights_file(self, network: Network, best: State) -> bytes:
        inputs = {key: json.dumps(value) for key, value in self.study_job.study.record.inputs}
        return safetensors.torch.save(network.state_dict(best), inputs)

    def _end(self, number: int, ending: Ending) -> None:
        run = self.held.pop(number).run
        self.results.points[number], self.results.endings[number] = _points(run, after=0), ending
        if self.pack:
            self.pack.release(run)
        self._next_exchange = min(self._next_exchange, time.monotonic() + REPORT_SECONDS / 8)

    def _recover(self, cause: str, out_of_memory: bool) -> None:
        if self.width > 1 or (self.compiled and not out_of_memory):
            self.drop_pack()
            self.patiently(self.hand_back)
            if out_of_memory:
                self.width //= 2
                self.notice(f"Out of memory: packs shrink to {self.width}, and the trials go on")
            else:
                self.width, self.compiled = 1, False
                self.notice(f"Trials will train one at a time, uncompiled ({cause})")
        elif out_of_memory:
            advice = "Use fewer --workers, or a smaller --batch-size under another --name."
            raise LaunchError(f"a single trial does not fit in the memory of {self.device} ({cause}). {advice}")
        elif not self.held:
            raise LaunchError(f"training could not start: {cause}")
        else:
            self._end(next(iter(self.held)), Ending("FAIL", None, TrialRecord(error=cause)))
            self._failures += 1
            if self._failures >= self._allowed_failures:
                raise LaunchError(f"{self._failures} trials in a row failed with {cause}. They do not count.")
            self.notice(f"A trial failed with {cause}. Another takes its place.")


def _record(run: Run, **more: Any) -> TrialRecord:
    return TrialRecord(diverged=run.diverged, best_epoch=run.best_epoch, curves=run.curves, **run.figures(), **more)


def _points(run: Run, after: int) -> dict[int, float]:
    return {epoch: value for epoch, value in enumerate(run.metric_curve, 1) if epoch > after and value is not None}
