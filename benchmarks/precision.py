"""The validation loss under bfloat16 less that under float32, paired over 10 seeds, down to the smallest T0 and h0."""

import numpy as np
import torch

from benchmarks.harness import arguments, small_fashion, table, work_folder
from objectives.data import load_data
from objectives.models import ModelSpec
from objectives.optimizers.table import OPTIMIZERS
from objectives.training.hardware import tune_process
from objectives.training.plain import PlainTrainer
from objectives.training.probe import probe
from objectives.training.run import Run
from objectives.training.task import Task
from study.comparison.statistics import mean_interval

RATES = {"learning_rates": [0.3, 0.1, 0.03], "alpha": 0.8}
CASES = [
    ("sgd-sa", "T0 = 1e-4", RATES | {"t0": 1e-4}),
    ("sgd-sa", "T0 = 1", RATES | {"t0": 1.0}),
    ("sgd-g2", "h0 = 1e-6", {"h0": 1e-6, "beta": 0.9}),
    ("sgd-g2", "h0 = 1e-2", {"h0": 1e-2, "beta": 0.9}),
]


def values(task, data, optimizer, settings):
    trainer, found = PlainTrainer(task, data, torch.device("cpu")), []
    for seed in range(10):
        trainer.admit(run := Run(task, OPTIMIZERS[optimizer].rule, (seed,), settings))
        while not run.finished:
            trainer.train_epoch()
            trainer.record_epoch()
        found.append(run.value)
    return np.array(found)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument(
        "--full", action="store_true", help="all of Fashion-MNIST: for a CPU with bfloat16 instructions"
    )
    args = parser.parse_args()
    tune_process(1)
    small = str(small_fashion(args.data_dir, work_folder(args)))
    data = load_data("fashion-mnist", args.data_dir) if args.full else load_data(small)
    model_spec = ModelSpec("mlp", data.shape, 10, None if args.full else 64)
    rows = [["Optimizer", "Setting", "float32", "bfloat16 less float32 (95%)"]]
    for optimizer, label, settings in CASES:
        tasks = (Task(model_spec, probe(model_spec, data, None), 3, 128, precision=p) for p in ("float32", "bfloat16"))
        single, half = (values(task, data, optimizer, settings) for task in tasks)
        difference = mean_interval(half - single)
        rows.append([optimizer, label, f"{single.mean():.4f}", f"{difference.mean:+.4f} ± {difference.half_width:.4f}"])
    table(rows)
