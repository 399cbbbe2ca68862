"""One worker on one study: claim trials, train them an epoch at a time, report and checkpoint them."""

import json
import time
from dataclasses import dataclass, field
from typing import Any

import safetensors.torch
import torch

from objectives.data import Data
from objectives.errors import describe
from objectives.training.checkpoint import UnusableCheckpoint, restore_checkpoint, save_checkpoint
from objectives.training.hardware import device_name, free_memory, is_out_of_memory, release_memory
from objectives.training.outcome import best_weights, figures_on_test
from objectives.training.run import Run
from objectives.training.setup import Setup
from objectives.training.strategy import within_memory
from objectives.training.trainer import Trainer, give_way, make_trainer
from storage.errors import Damaged, StorageError, Unavailable
from study.planning.job import TrainedStudy, TrainingJob
from study.records.trials import CLAIM, RETRAIN, VERDICT, Ending, Trial, TrialRecord
from study.workers.errors import LaunchError
from study.workers.loop import REPORT_SECONDS, RETRY_SECONDS, Context, Loop, traceback_of
from study.workers.packing import settle
from study.workers.watching import over_time

CHECKPOINT_SHARE = 0.03  # of the time, at most
_KEPT_NUMBERS = 50_000_000  # of weights and activations: a smaller pack is kept while the worker serves another study


@dataclass
class ActiveTrial:
    trial: Trial
    run: Run
    reported: int = 0  # epochs
    saved: int = 0
    seconds: float = 0
    saved_at: float = field(default_factory=time.monotonic)


class TrialLoop(Loop):
    def __init__(self, job: TrainingJob, study_job: TrainedStudy, context: Context, data: Data) -> None:
        super().__init__(job, study_job, context, CLAIM)
        self.task, self.study, self.data, self.placement = job.task, study_job.study, data, context.placement
        self.device, self.example = torch.device(self.placement.device), study_job.example
        self.strategy, self.rule = study_job.strategy, study_job.optimizer.rule
        self.trainer: Trainer | None = None
        self.held: dict[int, ActiveTrial] = {}
        self._next_exchange = self._next_attempt = self._checkpoint_cost = 0.0

    def work(self) -> None:
        while True:
            try:
                return self._train()
            except (StorageError, LaunchError):
                raise
            except Exception as error:
                cause, trace, out_of_memory = describe(error), traceback_of(error), is_out_of_memory(error)
                if isinstance(error, torch.AcceleratorError) and not out_of_memory:
                    raise  # only a new process can use the GPU again
            # Only here has the traceback let go of the failed step's tensors.
            self._recover(cause, trace, out_of_memory)

    def hand_back(self) -> None:
        if self.held or self.results.endings:
            self._gather_points()
            self._send_results(self.held, 0)
            self._checkpoint(list(self.held.values()))
            self.queue.hand_back()
            self.held = {}

    def make_room(self) -> None:
        numbers = self.task.traits.n_weights + self.task.traits.activations * self.task.batch_size
        if self.trainer and self.strategy.width * numbers > _KEPT_NUMBERS:
            self._drop_trainer()

    def _drop_trainer(self) -> None:
        self.trainer = None
        release_memory()

    def _make_trainer(self) -> Trainer:
        setup = Setup(self.task, self.data, self.rule, self.example, self.device)
        if self.strategy.open:
            limit = within_memory(self.strategy, setup.task, free_memory(self.device) / self.placement.sharing)
            self.strategy = settle(self.database, self.study, setup, limit, self.listener)
            self.notice(f"{self.study.name} on {device_name(self.device)}: {self.strategy}")
        self.strategy = self.strategy.narrowed(min(self.strategy.width, self.placement.widest or self.strategy.width))
        self.vitals.width = self.strategy.width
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
            with self.vitals.watched(self.study.id, next(reversed(self.held))):
                with self.stop.interruptible():
                    self.trainer.train_epoch()
                self.trainer.record_epoch()
                self._end_finished(epoch_seconds=time.monotonic() - began)
            if self.held and time.monotonic() >= self._next_attempt:
                self._keep_in_touch(epoch_seconds=time.monotonic() - began)

    def _keep_in_touch(self, epoch_seconds: float) -> None:
        now = time.monotonic()
        # Each exchange costs a commit, and each idle place its share of the pack's work.
        many_ended = len(self.results.endings) >= self.strategy.width / 4
        seconds = self.limits.checkpoint_seconds
        interval = seconds and max(seconds, self._checkpoint_cost * len(self.held) / CHECKPOINT_SHARE)
        try:
            if many_ended or now >= self._next_exchange:
                self._exchange()
            self._checkpoint([held for held in self.held.values() if now + epoch_seconds >= held.saved_at + interval])
        except Unavailable as error:
            self._next_attempt = time.monotonic() + RETRY_SECONDS
            if not self.database.is_sqlite:
                self.notice(f"{error}. Training goes on.")

    def _gather_points(self) -> None:
        for number, held in self.held.items():
            self.results.points[number] = _points(held.run, after=held.reported)

    def _report_and_claim(self) -> bool:
        assert self.trainer
        self._gather_points()
        reply = self._send_results(self.held, 0 if self.is_done() else self.strategy.width - len(self.held))
        for number in reply.lost:
            self.trainer.release(self.held.pop(number).run)
        for held in self.held.values():
            held.reported = held.run.epoch
        for trial in reply.new + reply.adopted:
            run = Run(self.task, self.rule, trial.record.seed, trial.record.hyperparameters or {})
            if trial in reply.adopted:
                self._restore(trial, run)
            self.held[trial.number] = ActiveTrial(trial, run, saved=run.epoch)
            self.trainer.admit(run)
        self._next_exchange = time.monotonic() + (
            REPORT_SECONDS if len(self.held) == self.strategy.width else REPORT_SECONDS / 8
        )
        return len(self.held) < self.strategy.width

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

    def _end_finished(self, epoch_seconds: float) -> None:
        for number, held in list(self.held.items()):
            run, timeout = held.run, self.limits.trial_timeout
            held.seconds += epoch_seconds
            if not run.finished and timeout and held.seconds > timeout:
                self._failed(self._release(number).trial, over_time(timeout))
                continue
            if not run.finished:
                if self.schedule.should_stop(held.trial, _points(run, after=0)):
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
            self._succeeded()

    def _test(self, run: Run) -> dict[str, Any]:
        return figures_on_test(run, self.data, self.device) or run.task.guesses_on_test | {"capped": True}

    def _may_be_the_best(self, run: Run) -> bool:
        """Making its weights runs the user's code, which must not happen under the study's lock."""
        rivals: list[Trial | Ending] = [
            *filter(self.schedule.owns, self.queue.history),
            *self.results.endings.values(),
        ]
        values = (rival.value for rival in rivals if rival.state == "COMPLETE" and rival.value is not None)
        return not any(run.task.metric.beats(value, run.value) for value in values)

    def _weights_file(self, run: Run) -> bytes:
        inputs = {key: json.dumps(value) for key, value in self.study.record.inputs}
        inputs["model_arguments"] = json.dumps(dict(run.task.for_trial(run.hyperparameters).model_spec.arguments))
        return safetensors.torch.save(best_weights(run, self.data), inputs)

    def _end(self, number: int, ending: Ending) -> None:
        self._release(number)
        self.results.endings[number] = ending

    def _release(self, number: int) -> ActiveTrial:
        held = self.held.pop(number)
        self.results.points[number] = _points(held.run, after=0)
        if self.trainer:
            self.trainer.release(held.run)
        self._next_exchange = min(self._next_exchange, time.monotonic() + REPORT_SECONDS / 8)
        return held

    def _recover(self, cause: str, trace: str, out_of_memory: bool) -> None:
        if self.strategy.packed:
            self._drop_trainer()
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
            self._failed(self._release(next(iter(self.held))).trial, cause, trace)


def record_of(run: Run, **more: Any) -> TrialRecord:
    more = ({"capped": True} if run.capped else {}) | more
    return TrialRecord(diverged=run.diverged, best_epoch=run.best_epoch, curves=run.curves, **run.figures(), **more)


def _points(run: Run, after: int) -> dict[int, float]:
    return {epoch: value for epoch, value in enumerate(run.metric_curve, 1) if epoch > after and value is not None}
