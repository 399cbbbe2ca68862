"""Small trainers on the digits."""

from dataclasses import replace
from functools import cache

import torch

from objectives.data import load_data
from objectives.models import ModelSpec
from objectives.optimizers.table import OPTIMIZERS
from objectives.training.checkpoint import restore_checkpoint, save_checkpoint
from objectives.training.hardware import place_data
from objectives.training.packed.pack import Pack
from objectives.training.plain import PlainTrainer
from objectives.training.probe import probe
from objectives.training.run import Run
from objectives.training.setup import Setup
from objectives.training.task import Task

SETTINGS = {
    "sgd-sa": {"learning_rates": [0.05, 0.2, 1.5], "t0": 1.0, "alpha": 0.7},
    "sgd-g2": {"h0": 1e-4, "beta": 0.8},
    "srk": {"lr": 0.1, "decay": 0.5},
    "sgd": {"lr": 0.1, "decay": 0.5},
    "momentum": {"lr": 0.03, "momentum": 0.8, "decay": 0.5},
    "adam": {"lr": 0.003, "beta1": 0.8, "decay": 0.5},
    "adamw": {"lr": 0.003, "beta1": 0.8, "beta2": 0.95, "eps": 1e-6, "schedule": "cosine", "warmup": 0.2},
    "random-rate": {"learning_rates": [0.05, 0.2]},
}
PLAIN = None  # in place of a pack's width
digits = cache(lambda: load_data("digits", test=True))


def make_task(model="mlp", width=None, data=None, **changes):
    data, batch_size = data or digits(), changes.get("batch_size", 128)
    spec = ModelSpec(model, data.shape, data.n_classes, width)
    return replace(Task(spec, probe(spec, data, changes.get("loss"), batch_size), 3, batch_size), **changes)


def make_trainer(task, optimizer, width, device="cpu", settings=None, data=None, stacked=True):
    device = torch.device(device)
    data, rule = place_data(data or digits(), device, 2**30), OPTIMIZERS[optimizer].rule
    settings = settings or SETTINGS[optimizer]
    setup = Setup(task, data, rule, settings, device)
    trainer = PlainTrainer(task, data, device) if width is PLAIN else Pack(setup, width, stacked)
    trainer.new_run = lambda seed, given=None: Run(task, rule, (seed,), given or settings)
    return trainer


def admit(trainer, seed, settings=None):
    trainer.admit(run := trainer.new_run(seed, settings))
    return run


def advance(trainer, epochs=1):
    for _ in range(epochs):
        trainer.train_epoch()
        trainer.record_epoch()


def tensors(kept):
    return {name: value for name, value in kept.snapshot().model.items() if isinstance(value, torch.Tensor)}


def interrupted_and_whole(first, second):
    """A run of three epochs in `first`, and one in each place of `second` that took over after the first epoch."""
    whole = admit(first, 5)
    advance(first)
    checkpoint = save_checkpoint(whole)
    advance(first, 2)
    first.release(whole)
    resumed = [second.new_run(5) for _ in range(second.width)]
    for run in resumed:
        restore_checkpoint(run, checkpoint, second.data)
        second.admit(run)
    advance(second, 2)
    for run in resumed:
        second.release(run)
    return resumed, whole


def resumes_exactly(trainer):
    resumed, whole = interrupted_and_whole(trainer, trainer)
    for run in resumed:
        assert (run.curves, run.figures()) == (whole.curves, whole.figures())
        torch.testing.assert_close(tensors(run.best), tensors(whole.best), rtol=0, atol=0)
