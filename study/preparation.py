"""From settings to a checked task and seats for the workers, before anything is stored."""

import importlib.metadata
import platform
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from objectives.data import Data, load_data
from objectives.factories import Source, is_code, label
from objectives.models import Blueprint, is_torchvision
from objectives.spaces import METHODS
from objectives.training import strategy
from objectives.training.hardware import find_devices, threads_for, usable_cores
from objectives.training.probe import probe, runs_in_bfloat16
from objectives.training.task import Task
from storage.database import Database
from study.config.settings import NAMED_DATASETS, USUAL_SCHEDULE, Settings
from study.errors import InputError
from study.terminal import plural
from study.workers.job import Assignment, Job, Seat

OWN_CODE = "your own code"


@dataclass(frozen=True)
class Prepared:
    settings: Settings
    task: Task
    data: Data
    devices: list[str]

    @property
    def workers(self) -> int:
        return self.settings.workers or (usable_cores() if self.devices == ["cpu"] else len(self.devices))

    def definition(self) -> dict[str, Any]:
        """Every setting that changes a trial's value."""
        settings, task = self.settings, self.task
        return {
            "dataset": label(settings.dataset),
            "data": self.data.fingerprint,
            "model": label(settings.model),
            "width": settings.width,
            "loss": label(settings.loss or "cross-entropy"),
            "signature": [] if task.builtin else list(task.traits.signature),
            "metric": task.metric,
            "guess": task.guess,
            "epochs": task.epochs,
            "batch_size": task.batch_size,
            "augment": task.augment,
            "precision": task.precision,
            "seed": settings.seed,
        }

    def provenance(self) -> dict[str, Any]:
        """What `compare` and `export` need to know. Code is never run from a database, so its place is left out."""
        settings, data = self.settings, self.data

        def named(source: Source | None) -> str | None:
            return OWN_CODE if source and is_code(source) else source and str(source)

        is_path = not is_code(settings.dataset) and settings.dataset not in NAMED_DATASETS
        sources = {
            "dataset": str(Path(str(settings.dataset)).expanduser().absolute()) if is_path else named(settings.dataset),
            "data_dir": settings.data_dir and str(settings.data_dir.absolute()),
            "image_size": settings.image_size,
            "model": named(settings.model),
            "loss": named(settings.loss),
        }
        mean, std = (None if t is None else t.flatten().tolist() for t in (data.mean, data.std))
        packages = ("torch", "optuna", "numpy")
        return {
            "sources": sources,
            "inputs": {"shape": data.shape, "mean": mean, "std": std, "class_names": data.class_names},
            "versions": {"python": platform.python_version()} | {p: importlib.metadata.version(p) for p in packages},
        }

    def strategy(self, optimizer: str, trials: int) -> strategy.Strategy:
        """For a study of `trials`. Not for those left: a relaunch must choose alike, to give the same results."""
        all_trials = trials * len(self.settings.optimizer)
        work = strategy.Work(trials, all_trials, len(self.data.train.y), METHODS[optimizer].passes, self.workers)
        wish = {"auto": None, "on": True, "off": False}[self.settings.compile]
        return strategy.choose(self.task, work, self.devices, self.settings.pack, wish)

    def job(self, database: Database, assignments: list[Assignment], trials: int) -> Job:
        count, devices = min(self.workers, trials), self.devices
        at_the_start = min(self.workers, sum(assignment.agenda.n_trials for assignment in assignments))
        threads = threads_for(max(at_the_start, 1)) if strategy.gains_from_threads(self.task) else 1
        sharing = -(-count // len(devices))
        seats = [Seat(index, devices[index % len(devices)], threads, sharing) for index in range(count)]
        settings = self.settings
        return Job(
            database, self.task, self.data, assignments, seats, settings.lease_seconds, settings.checkpoint_seconds
        )


def prepare(settings: Settings, stored: Mapping[str, Any] | None, test: bool = False) -> Prepared:
    """`stored` is the definition that the studies under this name already have."""
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    devices = find_devices(settings.device)
    data = load_data(settings.dataset, settings.data_dir, settings.image_size, test)
    data = data.as_rgb() if is_torchvision(settings.model) else data
    if settings.augment and len(data.shape) != 3:
        raise InputError(f"--augment needs images, not examples of shape {data.shape}")
    epochs, batch_size = NAMED_DATASETS.get(str(settings.dataset), USUAL_SCHEDULE)
    n_train = len(data.train.y)
    # A small data set gets a batch that leaves it several steps an epoch.
    batch_size = settings.batch_size or min(batch_size, max(2, n_train // 4))
    if batch_size > n_train:
        raise InputError(f"--batch-size {batch_size} is more than the {n_train} training examples")
    blueprint = Blueprint(settings.model, data.shape, len(data.class_names), settings.width)
    traits = probe(blueprint, data, settings.loss)
    precision: str = settings.precision
    if precision == "auto":
        precision = stored["precision"] if stored else strategy.choose_precision(traits, batch_size, devices[0])
        if precision == "bfloat16" and not (stored or blueprint.builtin or runs_in_bfloat16(blueprint, data, traits)):
            precision = "float32"
    task = Task(
        blueprint,
        traits,
        settings.epochs or epochs,
        batch_size,
        settings.loss,
        settings.metric,
        precision,
        settings.augment,
    )
    return Prepared(settings, task, data, devices)


def describe_job(prepared: Prepared, job: Job) -> list[str]:
    settings, task, data = prepared.settings, prepared.task, prepared.data
    lines = [
        f"Task     {label(settings.dataset)} ({len(data.train.y):,} training and "
        f"{len(data.valid.y):,} validation examples), "
        f"{label(settings.model)} ({task.traits.n_weights:,} weights), "
        f"{plural(task.epochs, 'epoch')}, batch {task.batch_size}"
    ]
    if settings.dataset == "digits":
        lines.append(
            "         digits is small and needs no download; for a larger data set, add --dataset fashion-mnist"
        )
    ways = "; ".join(dict.fromkeys(str(assignment.strategy) for assignment in job.assignments))
    if job.seats:
        devices = ", ".join(dict.fromkeys(seat.device for seat in job.seats))
        lines.append(f"Workers  {len(job.seats)} on {devices}, {task.precision}, {ways}")
    return [*lines, f"Storage  {job.database}"]
