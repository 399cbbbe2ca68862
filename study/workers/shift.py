"""One worker on one study: claim trials, train them an epoch at a time, report and checkpoint them."""

import gc
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import safetensors.torch
import torch

from objectives.data import Data
from objectives.errors import describe
from objectives.optimizers.rule import State
from objectives.training.hardware import is_out_of_memory
from objectives.training.network import Network
from objectives.training.pack import Pack
from objectives.training.run import Run
from storage.errors import Damaged, StorageError, Unavailable
from storage.ledger import Ledger, News
from storage.trials import Ending, Trial
from study.comparison.reruns import VERDICT
from study.errors import LaunchError
from study.pruning import Pruner
from study.workers.job import Assignment, Job
from study.workers.stopping import Stop

T = TypeVar("T")

REPORT_SECONDS = 2.0
RETRY_SECONDS = 5.0
CHECKPOINT_SHARE = 0.03  # of the time, at most
# Failed trials in a row that end the launch: few while nothing has ever worked.
FAILURES_AT_FIRST, FAILURES_LATER = 3, 10


@dataclass
class Held:
    trial: Trial
    run: Run
    reported: int = 0  # epochs
    saved: int = 0
    saved_at: float = field(default_factory=time.monotonic)


class Shift:
    def __init__(
        self,
        job: Job,
        assignment: Assignment,
        ledger: Ledger,
        data: Data,
        device: torch.device,
        stop: Stop,
        notice: Callable[[str], None],
    ) -> None:
        self.job, self.assignment, self.ledger, self.data, self.device = job, assignment, ledger, data, device
        self.stop, self.notice = stop, notice
        self.width, self.compiled = assignment.strategy.width, assignment.strategy.compiled
        self.pack: Pack | None = None
        self.pruner = Pruner(assignment.study.attrs["definition"])
        self.held: dict[int, Held] = {}
        self.news = News()
        self._next_exchange = self._next_attempt = self._checkpoint_cost = 0.0
        self._failures, self._allowed_failures = 0, FAILURES_AT_FIRST

    def has_work(self) -> bool:
        agenda = self.assignment.agenda
        return self.patiently(lambda: self.ledger.has_work(agenda)) and not self.is_done()

    def is_done(self) -> bool:
        return self.assignment.agenda.is_done(self.ledger.history)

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
        self.ledger.exchange(self._gather_news(), self.held, 0, self.assignment.agenda)
        self.news = News()
        self._checkpoint(list(self.held.values()))
        self.ledger.hand_back()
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
                example = self.assignment.agenda.example()
                pack = Pack(self.job.task, self.data, self.assignment.optimizer, example, self.width, self.device)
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
        many_ended = len(self.news.endings) >= self.width / 4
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

    def _gather_news(self) -> News:
        for number, held in self.held.items():
            self.news.points[number] = _points(held.run, after=held.reported)
        return self.news

    def _exchange(self) -> None:
        assert self.pack
        wanted = 0 if self.is_done() else self.width - len(self.held)
        reply = self.ledger.exchange(self._gather_news(), self.held, wanted, self.assignment.agenda)
        self.news = News()
        if self.assignment.prune:
            self.pruner.learn(self.ledger.history)
        for number in reply.lost:
            self.pack.release(self.held.pop(number).run)
        for held in self.held.values():
            held.reported = held.run.epoch
        for trial in reply.new + reply.adopted:
            run = Run(self.job.task, self.pack.rule, tuple(trial.attrs["seed"]), trial.attrs["hyperparameters"])
            if trial in reply.adopted:
                self._restore(trial, run)
            self.held[trial.number] = Held(trial, run, saved=run.epoch)
            self.pack.admit(run)
        self._next_exchange = time.monotonic() + (
            REPORT_SECONDS if len(self.held) == self.width else REPORT_SECONDS / 8
        )

    def _restore(self, trial: Trial, run: Run) -> None:
        try:
            if checkpoint := self.ledger.load_checkpoint(trial.number):
                run.restore(checkpoint)
        except Damaged as error:
            self.notice(f"{error}, so that trial starts again")

    def _checkpoint(self, due: list[Held]) -> None:
        for held in due:
            if held.run.epoch > held.saved and not held.run.finished:
                began = time.monotonic()
                self.ledger.save_checkpoint(held.trial.number, held.run.checkpoint())
                held.saved, held.saved_at = held.run.epoch, time.monotonic()
                self._checkpoint_cost = held.saved_at - began

    def _end_finished(self, pack: Pack) -> None:
        for number, held in list(self.held.items()):
            run = held.run
            if not run.finished:
                if held.trial.attrs["phase"] == "search" and self.pruner.should_stop(run.epoch, run.value):
                    self._end(number, Ending("PRUNED", run.value, run.attributes()))
                continue
            attrs = run.attributes()
            if "rerun" not in held.trial.attrs and run.best:
                self.news.weights[number] = partial(self._weights_file, pack.network, run.best)
            elif held.trial.attrs["phase"] == VERDICT:
                attrs |= pack.test(run)
            self._end(number, Ending("COMPLETE", run.value, attrs))
            self._failures, self._allowed_failures = 0, FAILURES_LATER

    def _weights_file(self, network: Network, best: State) -> bytes:
        inputs = {key: json.dumps(value) for key, value in self.assignment.study.attrs["inputs"].items()}
        return safetensors.torch.save(network.state_dict(best), inputs)

    def _end(self, number: int, ending: Ending) -> None:
        run = self.held.pop(number).run
        self.news.points[number], self.news.endings[number] = _points(run, after=0), ending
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
            self._end(next(iter(self.held)), Ending("FAIL", None, {"error": cause}))
            self._failures += 1
            if self._failures >= self._allowed_failures:
                raise LaunchError(f"{self._failures} trials in a row failed with {cause}. They do not count.")
            self.notice(f"A trial failed with {cause}. Another takes its place.")


def _points(run: Run, after: int) -> dict[int, float]:
    return {epoch: value for epoch, value in enumerate(run.metric_curve, 1) if epoch > after and value is not None}
