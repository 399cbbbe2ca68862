"""One worker on a study of the user's own objective, a trial at a time."""

import math
from contextlib import suppress
from typing import Any

import optuna
import torch

from objectives.errors import describe
from objectives.factories import resolve
from objectives.randomness import initial_seed, seed_generators
from objectives.training.hardware import is_out_of_memory, release_memory
from storage.errors import StorageError
from study.planning.job import ObjectiveJob
from study.records.trials import WHOLE, Ending, Trial, TrialRecord
from study.search.for_optuna import PlannedSampler
from study.search.open_space import OpenSearch
from study.workers.loop import Context, Loop, traceback_of
from study.workers.mirror import Lost, Mirror


class ObjectiveLoop(Loop):
    def __init__(self, job: ObjectiveJob, context: Context) -> None:
        super().__init__(job, job.study_jobs[0], context, WHOLE)
        assert isinstance(self.schedule, OpenSearch)
        self.objective, self.seed = resolve(job.objective), self.schedule.seed
        self.mirror, sampler = Mirror(self.queue, self.vitals, self.notice), PlannedSampler(self.schedule)
        self.study = optuna.Study(self.queue.study.name, self.mirror, sampler, sampler.pruner)
        self.study._thread_local.in_optimize_loop = True  # so that the objective may call `study.stop`
        self.trial: Trial | None = None

    def is_done(self) -> bool:
        return self.study._stop_flag or super().is_done()

    def work(self) -> None:
        while True:
            self.patiently(self._exchange)
            if self.trial is None:
                return
            with suppress(Lost):
                self._run(self.trial)
            self.trial = None

    def hand_back(self) -> None:
        if self.trial or self.results.endings:
            self._send_results((), 0)
            self.queue.hand_back()

    def make_room(self) -> None:
        """It serves one study."""

    def _report_and_claim(self) -> bool:
        claims = self._send_results((), 0 if self.is_done() else 1)
        self.trial = next(iter(claims.new + claims.adopted), None)
        return self.trial is None

    def _run(self, trial: Trial) -> None:
        self.mirror.begin(self.queue.history, trial)
        self.study._thread_local.cached_all_trials = None
        seed_generators(initial_seed((self.seed, 0, trial.number)))
        value, error = None, None
        try:
            with self.vitals.watched(self.queue.study.id, trial.number), self.stop.interruptible():
                state, value = "COMPLETE", _checked(self.objective(optuna.Trial(self.study, trial.number)))
        except optuna.TrialPruned:
            state = "PRUNED"
        except StorageError:
            raise
        except (Exception, SystemExit) as raised:
            state, error = "FAIL", raised
        frozen = self.mirror.get_trial(trial.number)
        self.study.sampler.after_trial(
            self.study, frozen, optuna.trial.TrialState[state], None if value is None else [value]
        )
        self.database.patiently(self._write, self.notice)
        curve = self.results.points[trial.number] = dict(frozen.intermediate_values)
        if error is None:
            if state == "PRUNED" and curve and not math.isnan(curve[max(curve)]):
                value = curve[max(curve)]
            self.results.endings[trial.number] = Ending(state, value, TrialRecord())
            return self._succeeded()
        self._failed(trial, describe(error), traceback_of(error))
        if is_out_of_memory(error):
            error.__traceback__ = None  # which holds the tensors
            release_memory()
        elif isinstance(error, torch.AcceleratorError):
            raise error  # only a new process can use the GPU again

    def _write(self) -> None:
        """A result that is in hand is worth one attempt, even after a signal."""
        try:
            self.mirror.write()
        except StorageError:
            self.stop.check()
            raise


def _checked(returned: Any) -> float:
    if isinstance(returned, list | tuple) and len(returned) == 1:
        (returned,) = returned
    try:
        value = float(returned)
    except (TypeError, ValueError):
        raise TypeError(f"the objective must return one number, not {returned!r:.80}") from None
    if math.isnan(value):
        raise ValueError("the objective returned NaN")
    return value
