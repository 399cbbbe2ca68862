"""From settings to a checked task and placements for the workers, before anything is stored."""

import importlib.metadata
import platform
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from objectives.data import Data
from objectives.errors import TaskError, describe
from objectives.factories import is_code, label
from objectives.spaces import Space
from objectives.training import strategy
from objectives.training.hardware import find_devices, threads_for
from objectives.training.packed.check import why_not_packed
from objectives.training.task import Task
from objectives.training.trainer import train_briefly
from storage.database import Database
from study.config.settings import NAMED_DATASETS, Settings
from study.planning.job import Limits, Placement, TrainedStudy, TrainingJob, count_workers, place
from study.planning.task import checked_task
from study.records.studies import Definition, Inputs, OurStudy, Sources, StudyRecord, as_stored
from study.search.reruns import Reruns
from study.search.sampling import Search


@dataclass(frozen=True)
class Plan:
    settings: Settings
    task: Task
    data: Data
    devices: list[str]

    @property
    def workers(self) -> int:
        return count_workers(self.settings, self.devices)

    def definition(self, optimizer: str, stored_class: str = "") -> Definition:
        """`stored_class` stands for an outside optimizer that these settings do not define."""
        settings, task = self.settings, self.task
        return Definition(
            optimizer=optimizer,
            optimizer_class=label(settings.optimizers[optimizer]["class"])
            if optimizer in settings.optimizers
            else stored_class,
            dataset=label(settings.dataset),
            data=self.data.fingerprint,
            model=label(settings.model),
            width=settings.width,
            loss=label(settings.loss or ("squared error" if self.data.regression else "cross-entropy")),
            signature=[] if task.builtin else list(task.traits.signature),
            response=[] if task.builtin else list(task.traits.response),
            parameters="" if task.builtin else f"{task.traits.n_weights:,} weights ({task.traits.parameters})",
            metric=task.metric.name,
            direction=settings.direction if task.metric.is_own else None,
            regression=self.data.regression,
            guess=task.guess,
            epochs=task.epochs,
            batch_size=task.batch_size,
            augment=task.augment,
            average=task.average,
            precision=task.precision,
            seed=settings.seed,
        )

    def record(self, optimizer: str, space: Space) -> StudyRecord:
        """Of a new search, with what `compare` and `export` need to know."""
        settings, data = self.settings, self.data
        is_path = not is_code(settings.dataset) and settings.dataset not in NAMED_DATASETS
        sources = Sources(
            dataset=str(Path(str(settings.dataset)).expanduser().absolute())
            if is_path
            else as_stored(settings.dataset),
            data_dir=str(settings.data_dir.absolute()) if settings.data_dir else None,
            image_size=settings.image_size,
            model=as_stored(settings.model),
            loss=as_stored(settings.loss),
            metric=as_stored(settings.metric),
            transform=as_stored(settings.transform),
            **{key: getattr(settings, key) for key in ("direction", "target", "task", "normalise", "stream")},
            # For the export. Only torch's own classes are ever imported from here.
            optimizer=source if isinstance(source := settings.entry_of(optimizer).source, str) else None,
        )
        mean, std = (None if t is None else t.flatten().tolist() for t in (data.mean, data.std))
        target_mean, target_std = data.target_scale or (None, None)
        versions = {package: importlib.metadata.version(package) for package in ("torch", "optuna", "numpy")}
        return StudyRecord(
            definition=self.definition(optimizer),
            space=space,
            sources=sources,
            inputs=Inputs(
                shape=list(data.shape),
                mean=mean,
                std=std,
                class_names=data.class_names,
                features=list(data.features),
                target_mean=target_mean,
                target_std=target_std,
            ),
            training_examples=data.train.size,
            versions={"python": platform.python_version(), **versions},
        )

    def strategy(self, optimizer: str, trials: int, example: dict[str, Any]) -> strategy.Strategy:
        """For a study of `trials`. Not for those left: a relaunch must choose alike, to give the same results."""
        all_trials = trials * len(self.settings.launched)
        if (entry := self.settings.entry_of(optimizer)).source:
            return strategy.Strategy(False, reason="for outside optimizers")
        if self.settings.task_space.tuned:
            return strategy.Strategy(False, reason="the trials differ in their model or their batch size")
        work = strategy.Work(trials, all_trials, self.data.train.size, entry.passes, self.workers)
        wish = {"auto": None, "on": True, "off": False}[self.settings.compile]
        check = partial(why_not_packed, self.task, self.data, optimizer, example)
        return strategy.choose(self.task, work, self.devices, self.settings.pack, wish, check)

    def study_job(self, study: OurStudy, schedule: Search | Reruns, trials: int) -> TrainedStudy:
        name, example = study.definition.optimizer, schedule.example()
        return TrainedStudy(
            study, schedule, self.settings.entry_of(name), example, self.strategy(name, trials, example)
        )

    def try_optimizer(self, name: str, space: Space) -> None:
        """One step of an outside optimizer, so that it is refused before any trial exists."""
        if (entry := self.settings.entry_of(name)).source:
            example = entry.example(space)
            try:
                train_briefly(self.task, self.data, entry.rule, example)
            except TaskError:
                raise
            except Exception as error:
                raise TaskError(
                    f"the optimizer {name} fails with {describe(error)}. Its arguments go in [space.{name}]; to group "
                    "the parameters, give a function whose first argument is named model."
                ) from error

    def placements(self, budgets: int, left: int) -> list[Placement]:
        """Threads follow from the budgets, so that a relaunch rounds alike."""
        threads = threads_for(max(min(self.workers, budgets), 1)) if strategy.gains_from_threads(self.task) else 1
        return place(min(self.workers, left), self.devices, threads)

    def job(self, database: Database, study_jobs: list[TrainedStudy], trials: int) -> TrainingJob:
        placements = self.placements(sum(study_job.schedule.n_trials for study_job in study_jobs), trials)
        return TrainingJob(database, study_jobs, placements, Limits.of(self.settings), self.task, self.data)


def make_plan(settings: Settings, stored: Definition | None, test: bool = False) -> Plan:
    """`stored` is the definition that the studies under this name already have."""
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    devices = find_devices(settings.device)
    return Plan(settings, *checked_task(settings, stored, devices, test), devices)
