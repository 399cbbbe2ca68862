"""What the launcher hands to each worker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from objectives.data import Data
from objectives.optimizers.entry import Optimizer
from objectives.training.strategy import Strategy
from objectives.training.task import Task
from storage.database import Database
from storage.trial_queue import TrialSource
from study.records.studies import OurStudy
from study.records.trials import Trial, TrialRecord


class Schedule(TrialSource[TrialRecord], Protocol):
    """The trials that a study is to have: a search, or the reruns of a comparison."""

    n_trials: int

    def example(self) -> dict[str, Any]:
        """Some valid hyperparameters."""

    def is_done(self, history: Sequence[Trial]) -> bool: ...

    def learn(self, history: Sequence[Trial]) -> bool:
        """Whatever takes time, with no lock held. Says whether `propose` now has more to offer."""

    def should_stop(self, trial: Trial, curve: Mapping[int, float]) -> bool: ...


@dataclass(frozen=True)
class StudyJob:
    study: OurStudy
    optimizer: Optimizer
    schedule: Schedule
    strategy: Strategy


@dataclass(frozen=True)
class Placement:
    """Where one worker runs."""

    index: int
    device: str
    threads: int
    sharing: int  # how many workers use that device


@dataclass(frozen=True)
class Job:
    database: Database
    task: Task
    data: Data | Path  # a file, for workers that do not inherit the launcher's memory
    study_jobs: list[StudyJob]
    placements: list[Placement]
    lease_seconds: float
    checkpoint_seconds: float
