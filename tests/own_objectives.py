"""Objectives as Optuna's users write them. They know nothing of us, but for the one that keeps a checkpoint."""

import os
import time
from pathlib import Path

import optuna
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import study

DEVICE = torch.device("cuda" if torch.cuda.device_count() else "cpu")
_DIGITS = load_digits()
X, Y = torch.from_numpy(_DIGITS.data.astype("float32") / 16), torch.from_numpy(_DIGITS.target)


def _fit(trial, model, optimizer, batch_size=200, shape=(64,), workers=0):
    x = X.view(-1, *shape)
    loader = DataLoader(TensorDataset(x[:600], Y[:600]), batch_size, shuffle=True, num_workers=workers)
    for epoch in range(4):
        model.train()
        for inputs, labels in loader:
            optimizer.zero_grad()
            F.cross_entropy(model(inputs.to(DEVICE)), labels.to(DEVICE)).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            accuracy = (model(x[-300:].to(DEVICE)).argmax(1).cpu() == Y[-300:]).float().mean().item()
        trial.report(accuracy, epoch)
        time.sleep(float(os.environ.get("PAUSE", 0)))
        if trial.should_prune():
            raise optuna.TrialPruned
    return accuracy


def layers(trial):
    parts, inputs = [], 64
    for i in range(trial.suggest_int("n_layers", 1, 3)):
        units = trial.suggest_int(f"n_units_l{i}", 4, 64)
        parts += [nn.Linear(inputs, units), nn.ReLU(), nn.Dropout(trial.suggest_float(f"dropout_l{i}", 0.2, 0.5))]
        inputs = units
    model = nn.Sequential(*parts, nn.Linear(inputs, 10)).to(DEVICE)
    kind = getattr(torch.optim, trial.suggest_categorical("optimizer", ["Adam", "RMSprop", "SGD"]))
    return _fit(trial, model, kind(model.parameters(), trial.suggest_float("lr", 1e-4, 1e-1, log=True)))


def branches(trial):
    model = nn.Linear(64, 10).to(DEVICE)
    if trial.suggest_categorical("optimizer", ["adam", "momentum"]) == "adam":
        optimizer = torch.optim.Adam(model.parameters(), trial.suggest_float("adam_lr", 1e-4, 1, log=True))
    else:
        rate, momentum = (
            trial.suggest_float("sgd_lr", 1e-3, 3, log=True),
            trial.suggest_float("momentum", 0, 0.9, step=0.1),
        )
        optimizer = torch.optim.SGD(model.parameters(), rate, momentum)
    trial.set_user_attr("weights", sum(p.numel() for p in model.parameters()))
    return _fit(trial, model, optimizer, trial.suggest_categorical("batch_size", [100, 300]))


def convolutions(trial):
    first = trial.suggest_int("channels", 2, 8, log=True)
    second = trial.suggest_int("more_channels", first, 2 * first)
    features = [nn.Conv2d(1, first, 3), nn.BatchNorm2d(first), nn.ReLU(), nn.Conv2d(first, second, 3), nn.Flatten()]
    model = nn.Sequential(*features, nn.Linear(16 * second, 10)).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), trial.suggest_float("lr", 1e-4, 1e-1, log=True))
    return _fit(trial, model, optimizer, shape=(1, 8, 8), workers=int(trial.number == 1))


def checkpointed(trial):
    """Trial 1 dies once, in its fourth step."""
    x, state = trial.suggest_float("x", 0, 1), study.load_checkpoint(trial) or {"step": 0, "sum": torch.zeros(())}
    for step in range(state["step"], 5):
        with Path("steps").open("a") as log:
            log.write(f"{trial.number} {step} {x}\n")
        if (trial.number, step) == (1, 3) and not Path("died").exists():
            Path("died").touch()
            os._exit(9)
        state = {"step": step + 1, "sum": state["sum"] + torch.rand(())}
        trial.report(state["sum"].item(), step)
        study.save_checkpoint(trial, state)
    return state["sum"]


def bowl(trial):
    """Its best x is 0.3, and y does not matter."""
    value = (trial.suggest_float("x", 0, 1) - 0.3) ** 2 + 0 * trial.suggest_float("y", 0, 1)
    for step in range(10):
        trial.report(value + 1 / (step + 1), step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return value + 0.1 + 0.005 * torch.randn(()).item()


def unruly(trial):
    assert type(trial) is optuna.Trial
    trial.set_user_attr("phase", "mine")
    trial.set_user_attr("seed", "any")
    trial.set_constraint("size", trial.suggest_float("x", 0, 1) - 0.5)
    trial.study.set_user_attr("seen", len(trial.study.trials))
    if trial.number == 0:
        trial.study.enqueue_trial({"x": 0.25})
    if trial.number == 8:
        trial.study.stop()
    trial.report(float("nan"), 0)
    return {2: float("inf"), 3: float("nan"), 5: (1, 2), 6: None}.get(trial.number, 1.0)


def names_its_card(trial):
    trial.set_user_attr("card", torch.empty(1, device=DEVICE).device.index)
    time.sleep(1)
    return trial.suggest_float("x", 0, 1)


class Corner(optuna.samplers.RandomSampler):
    def sample_independent(self, study, trial, param_name, param_distribution):
        return param_distribution.high
