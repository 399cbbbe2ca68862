"""An epoch of the plain trainer, with its validation and snapshot, over one of the stock script's hand-written loop."""

import statistics
import time
from argparse import Namespace
from dataclasses import replace
from types import SimpleNamespace

import torch
from torch.nn.functional import cross_entropy

from benchmarks import stock_optuna
from benchmarks.harness import arguments, hardware, table
from objectives.data import Split, load_data
from objectives.models import ModelSpec
from objectives.optimizers.table import OPTIMIZERS
from objectives.training.hardware import has_fast_bfloat16, tune_process
from objectives.training.plain import PlainTrainer
from objectives.training.probe import probe
from objectives.training.run import Run
from objectives.training.task import Task

BATCH, ROUNDS = 128, 5
STEPS = {"cnn": 60, "resnet18": 10}  # in an epoch
SETTINGS = {
    "sgd-sa": {"learning_rates": [0.008, 0.02, 0.06, 0.17], "t0": 0.3, "alpha": 0.54},
    "sgd-g2": {"h0": 1e-3, "beta": 0.97},
    "adam": {"lr": 1e-3, "beta1": 0.9},
}


class StockAdam:
    def __init__(self, weights):
        self.optimizer = torch.optim.Adam(weights)

    def step(self, weights, loss):
        self.optimizer.zero_grad()
        loss().backward()
        self.optimizer.step()


def hand_written(spec, data, optimizer, bfloat16):
    """Returns a function that trains and validates for an epoch, on data normalised beforehand."""
    model = spec.build().to(memory_format=torch.channels_last)
    weights = list(model.parameters())
    middle = SimpleNamespace(suggest_float=lambda _, low, high, **k: (low * high) ** 0.5, suggest_int=lambda *_, **k: 4)
    rules = {"sgd-sa": stock_optuna.Annealing, "sgd-g2": stock_optuna.Adaptive}
    rule = rules[optimizer](middle) if optimizer in rules else StockAdam(weights)
    x, valid = ((split.x - data.mean) / data.std for split in (data.train, data.valid))

    def epoch():
        now = Namespace()

        def loss():
            with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
                scores = model(now.x)
            return cross_entropy(scores.float(), now.y)

        model.train()
        for rows in torch.randperm(len(x)).split(BATCH):
            now.x, now.y = x[rows], data.train.y[rows]
            rule.step(weights, loss)
        model.eval()
        with torch.no_grad():
            cross_entropy(torch.cat([model(piece) for piece in valid.split(BATCH)]), data.valid.y).item()

    return epoch


def ours(spec, data, optimizer, bfloat16):
    task = Task(spec, probe(spec, data, None), 100, BATCH, precision="bfloat16" if bfloat16 else "float32")
    trainer = PlainTrainer(task, data, torch.device("cpu"))
    trainer.admit(Run(task, OPTIMIZERS[optimizer].rule, (0,), SETTINGS[optimizer]))
    return lambda: (trainer.train_epoch(), trainer.record_epoch())


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def main():
    whole = load_data("fashion-mnist", arguments(__doc__).parse_args().data_dir)
    tune_process(1)
    bfloat16, rows = has_fast_bfloat16("cpu"), [["Model", *SETTINGS]]
    print(hardware(), "bfloat16" if bfloat16 else "float32")
    for model, steps in STEPS.items():
        train, valid = (
            Split(*(t[: n * BATCH] for t in s)) for s, n in ((whole.train, steps), (whole.valid, steps // 9))
        )
        data = replace(whole if model == "cnn" else whole.as_rgb(), train=train, valid=valid)
        spec, row = ModelSpec(model, data.shape, 10), [model]
        for optimizer in SETTINGS:
            mine, theirs = (make(spec, data, optimizer, bfloat16) for make in (ours, hand_written))
            ratios = [seconds(mine) / seconds(theirs) for _ in range(1 + ROUNDS)][1:]
            row.append(f"{statistics.median(ratios):.2f}×")
        rows.append(row)
    table(rows)


if __name__ == "__main__":
    main()
