"""Small packs on the digits."""

from dataclasses import replace
from functools import cache

import torch

from objectives.data import load_data
from objectives.models import ModelSpec
from objectives.optimizers.table import OPTIMIZERS
from objectives.training.hardware import place_data
from objectives.training.packed.pack import Pack
from objectives.training.probe import probe
from objectives.training.run import Run
from objectives.training.task import Task

SETTINGS = {
    "sgd-sa": {"learning_rates": [0.05, 0.2, 1.5], "t0": 0.1, "alpha": 0.7},
    "sgd-g2": {"h0": 1e-4, "beta": 0.8},
    "srk": {"lr": 0.1, "decay": 0.5},
    "sgd": {"lr": 0.1, "decay": 0.5},
    "momentum": {"lr": 0.03, "momentum": 0.8, "decay": 0.5},
    "adam": {"lr": 0.003, "beta1": 0.8, "decay": 0.5},
    "random-rate": {"learning_rates": [0.05, 0.2]},
}
digits = cache(lambda: load_data("digits", test=True))


def make_task(model="mlp", width=None, **changes):
    model_spec = ModelSpec(model, digits().shape, 10, width)
    task = Task(model_spec, probe(model_spec, digits(), changes.get("loss")), epochs=3, batch_size=128)
    return replace(task, **changes)


def make_pack(task, optimizer, width, device="cpu", settings=None):
    device = torch.device(device)
    return Pack(task, place_data(digits(), device, 2**30), optimizer, settings or SETTINGS[optimizer], width, device)


def admit(pack, seed, settings=None):
    run = Run(pack.task, OPTIMIZERS[pack.optimizer].rule, (seed,), settings or SETTINGS[pack.optimizer])
    pack.admit(run)
    return run


def advance(pack, epochs=1):
    for _ in range(epochs):
        pack.record(pack.train_epoch())


def resumes_exactly(pack):
    whole = admit(pack, 5)
    advance(pack)
    checkpoint = whole.checkpoint()
    advance(pack, 2)
    pack.release(whole)
    resumed = [Run(pack.task, pack.rule, (5,), whole.hyperparameters) for _ in range(pack.width)]
    for run in resumed:
        run.restore(checkpoint)
        pack.admit(run)
    advance(pack, 2)
    for run in resumed:
        pack.release(run)
        assert (run.curves, run.figures()) == (whole.curves, whole.figures())
        assert torch.equal(run.best["weights"], whole.best["weights"])
