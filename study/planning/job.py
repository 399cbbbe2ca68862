"""What the launcher hands to each worker."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from objectives.data import Data
from objectives.factories import Source
from objectives.optimizers.entry import Optimizer
from objectives.training.hardware import usable_cores
from objectives.training.strategy import Strategy
from objectives.training.task import Task
from storage.database import Database
from storage.trial_queue import TrialSource
from study.config.settings import Settings
from study.records.studies import LaunchedStudy, OurStudy
from study.records.trials import Trial, TrialRecord


class Schedule(TrialSource[TrialRecord], Protocol):
    """The trials that a study is to have: a search, or reruns."""

    n_trials: int

    def is_done(self, history: Sequence[Trial]) -> bool: ...

    def learn(self, history: Sequence[Trial]) -> bool:
        """Whatever takes time, with no lock held. Says whether `propose` now has more to offer."""

    def should_stop(self, trial: Trial, curve: Mapping[int, float]) -> bool: ...


@dataclass(frozen=True)
class StudyJob:
    study: LaunchedStudy
    schedule: Schedule


@dataclass(frozen=True)
class TrainedStudy(StudyJob):
    study: OurStudy
    optimizer: Optimizer
    example: dict[str, Any]  # some valid hyperparameters
    strategy: Strategy


@dataclass(frozen=True)
class Placement:
    """Where one worker runs."""

    index: int
    device: str
    threads: int
    sharing: int  # how many workers use that device
    widest: int | None = None  # a limit on its packs, after a wider one was killed for its memory


def count_workers(settings: Settings, devices: list[str]) -> int:
    return settings.workers or (usable_cores() if devices == ["cpu"] else len(devices))


def place(count: int, devices: list[str], threads: int) -> list[Placement]:
    sharing = math.ceil(count / len(devices))
    return [Placement(index, devices[index % len(devices)], threads, sharing) for index in range(count)]


@dataclass(frozen=True)
class Limits:
    lease_seconds: float
    checkpoint_seconds: float
    trial_timeout: float | None

    @classmethod
    def of(cls, settings: Settings) -> "Limits":
        return cls(settings.lease_seconds, settings.checkpoint_seconds, settings.trial_timeout)


@dataclass(frozen=True)
class Job:
    database: Database
    study_jobs: Sequence[StudyJob]
    placements: list[Placement]
    limits: Limits


@dataclass(frozen=True)
class TrainingJob(Job):
    study_jobs: Sequence[TrainedStudy]
    task: Task
    data: Data | Path  # a file, for workers that do not inherit the launcher's memory


@dataclass(frozen=True)
class ObjectiveJob(Job):
    objective: Source
