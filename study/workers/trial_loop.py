"""One worker on one study: claim trials, train them an epoch at a time, report and checkpoint them."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import safetensors.torch
import torch

from objectives.data import Data
from objectives.errors import describe
from objectives.training.checkpoint import UnusableCheckpoint, restore_checkpoint, save_checkpoint
from objectives.training.hardware import device_name, free_memory, is_out_of_memory, release_memory
from objectives.training.outcome import best_weights, figures_on_test
from objectives.training.run import Run
from objectives.training.setup import Listener, Setup
from objectives.training.strategy import within_memory
from objectives.training.trainer import Trainer, give_way, make_trainer
from storage.errors import Damaged, StorageError, Unavailable
from storage.trial_queue import Results, TrialQueue
from study.planning.job import Job, Placement, StudyJob
from study.records.trials import RETRAIN, VERDICT, Ending, Trial, TrialRecord
from study.workers.errors import LaunchError
from study.workers.packing import settle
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
        placement: Placement,
        stop: Stop,
        listener: Listener,
    ) -> None:
        self.job, self.study_job, self.queue, self.data = job, study_job, queue, data
        self.device, self.sharing = torch.device(placement.device), placement.sharing
        self.stop, self.listener, self.notice = stop, listener, listener.notice
        self.strategy, self.rule = study_job.strategy, study_job.optimizer.rule
        self.trainer: Trainer | None = None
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

    def drop_trainer(self) -> None:
        self.trainer = None
        release_memory()

    def patiently(self, action: Callable[[], T]) -> T:
        def attempt() -> T:
            self.stop.check()
            return action()

        return self.job.database.patiently(attempt, self.notice)

    def _make_trainer(self) -> Trainer:
        setup = Setup(self.job.task, self.data, self.rule, self.study_job.schedule.example(), self.device)
        if self.strategy.open:
            limit = within_memory(self.strategy, setup.task, free_memory(self.device) / self.sharing)
            self.strategy = settle(self.job.database, self.study_job.study, setup, limit, self.listener)
            self.notice(f"{self.study_job.study.name} on {device_name(self.device)}: {self.strategy}")
        trainer, self.strategy = make_trainer(setup, self.strategy, self.listener)
        return trainer

    def _train(self) -> None:
        if self.trainer is None:
            with self.stop.interruptible():
                self.trainer = self._make_trainer()
        while True:
            if not self.held:
                self.patiently(self._exchange)
                if not self.held:
                    return
            began = time.monotonic()
            with self.stop.interruptible():
                self.trainer.train_epoch()
            self.trainer.record_epoch()
            self._end_finished()
            if self.held and time.monotonic() >= self._next_attempt:
                self._keep_in_touch(epoch_seconds=time.monotonic() - began)

    def _keep_in_touch(self, epoch_seconds: float) -> None:
        now = time.monotonic()
        # Each exchange costs a commit, and each idle place its share of the pack's work.
        many_ended = len(self.results.endings) >= self.strategy.width / 4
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
        self._report_and_claim()
        with self.stop.interruptible():
            more_on_offer = self.study_job.schedule.learn(self.queue.history)
        if more_on_offer and len(self.held) < self.strategy.width:
            self._report_and_claim()

    def _report_and_claim(self) -> None:
        assert self.trainer
        wanted = 0 if self.is_done() else self.strategy.width - len(self.held)
        reply = self.queue.exchange(self._gather_results(), self.held, wanted, self.study_job.schedule)
        self.results = Results()
        for number in reply.lost:
            self.trainer.release(self.held.pop(number).run)
        for held in self.held.values():
            held.reported = held.run.epoch
        for trial in reply.new + reply.adopted:
            run = Run(self.job.task, self.rule, trial.record.seed, trial.record.hyperparameters or {})
            if trial in reply.adopted:
                self._restore(trial, run)
            self.held[trial.number] = ActiveTrial(trial, run, saved=run.epoch)
            self.trainer.admit(run)
        self._next_exchange = time.monotonic() + (
            REPORT_SECONDS if len(self.held) == self.strategy.width else REPORT_SECONDS / 8
        )

    def _restore(self, trial: Trial, run: Run) -> None:
        try:
            if checkpoint := self.queue.load_checkpoint(trial.number):
                restore_checkpoint(run, checkpoint, self.data)
        except (Damaged, UnusableCheckpoint) as error:
            self.notice(f"{error}, so that trial starts again")

    def _checkpoint(self, due: list[ActiveTrial]) -> None:
        for held in due:
            if held.run.epoch > held.saved and not held.run.finished:
                began = time.monotonic()
                self.queue.save_checkpoint(held.trial.number, save_checkpoint(held.run))
                held.saved, held.saved_at = held.run.epoch, time.monotonic()
                self._checkpoint_cost = held.saved_at - began

    def _end_finished(self) -> None:
        for number, held in list(self.held.items()):
            run = held.run
            if not run.finished:
                if self.study_job.schedule.should_stop(held.trial, _points(run, after=0)):
                    self._end(number, Ending("PRUNED", run.value, record_of(run)))
                continue
            tested = {}
            if held.trial.record.phase in (VERDICT, RETRAIN):
                tested = self._test(run)
            if held.trial.record.phase == RETRAIN and run.best:
                self.results.final_weights[number] = self._weights_file(run)
            elif not held.trial.record.rerun and run.best and self._may_be_the_best(run):
                self.results.weights[number] = self._weights_file(run)
            self._end(number, Ending("COMPLETE", run.value, record_of(run, **tested)))
            self._failures, self._allowed_failures = 0, FAILURES_LATER

    def _test(self, run: Run) -> dict[str, Any]:
        guesses = {metric.on_test: run.task.guess_of(metric) for metric in run.task.metrics}
        return figures_on_test(run, self.data, self.device) or guesses | {"capped": True}

    def _may_be_the_best(self, run: Run) -> bool:
        """Making its weights runs the user's code, which must not happen under the study's lock."""
        rivals: list[Trial | Ending] = [
            *filter(self.study_job.schedule.owns, self.queue.history),
            *self.results.endings.values(),
        ]
        values = (rival.value for rival in rivals if rival.state == "COMPLETE" and rival.value is not None)
        return not any(run.task.metric.beats(value, run.value) for value in values)

    def _weights_file(self, run: Run) -> bytes:
        inputs = {key: json.dumps(value) for key, value in self.study_job.study.record.inputs}
        inputs["model_arguments"] = json.dumps(dict(run.task.for_trial(run.hyperparameters).model_spec.arguments))
        return safetensors.torch.save(best_weights(run, self.data), inputs)

    def _end(self, number: int, ending: Ending) -> None:
        run = self.held.pop(number).run
        self.results.points[number], self.results.endings[number] = _points(run, after=0), ending
        if self.trainer:
            self.trainer.release(run)
        self._next_exchange = min(self._next_exchange, time.monotonic() + REPORT_SECONDS / 8)

    def _recover(self, cause: str, out_of_memory: bool) -> None:
        if self.strategy.packed:
            self.drop_trainer()
            self.patiently(self.hand_back)
            if out_of_memory and self.strategy.width > 1:
                self.strategy = self.strategy.narrowed(self.strategy.width // 2)
                self.notice(f"Out of memory: packs shrink to {self.strategy.width}, and the trials go on")
            else:
                self.strategy = give_way(self.strategy, self.device, cause, self.listener)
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


def record_of(run: Run, **more: Any) -> TrialRecord:
    more = ({"capped": True} if run.capped else {}) | more
    return TrialRecord(diverged=run.diverged, best_epoch=run.best_epoch, curves=run.curves, **run.figures(), **more)


def _points(run: Run, after: int) -> dict[int, float]:
    return {epoch: value for epoch, value in enumerate(run.metric_curve, 1) if epoch > after and value is not None}
