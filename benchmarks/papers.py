"""The papers' experiments from examples/, at a scale that two cores can run.

--npz names a folder with mnist.npz, and with cifar10-12k.npz and cifar100-10k.npz: 10,000 and 8,000 training images,
and 2,000 test images each.
"""

import tomllib
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, arguments, measure, python, table, work_folder
from study import curves as curves_of
from tests.launches import load

# 8 epochs cool as far as 100 would, since 0.8¹⁰⁰ = 0.0615⁸; a smaller batch keeps some steps in each.
SHORT, QUICK_COOLING = ["--epochs", 8, "--batch-size", 128], {"alpha = 0.8": "alpha = 0.0615"}
# data file, flags, and changes to the example's text
SCALED = {
    "sgd-g2-mnist": ("mnist.npz", [], {}),
    "sgd-g2-fashion-mnist": (None, [], {}),
    "sgd-g2-cifar10": ("cifar10-12k.npz", ["--width", 8], {}),
    "sgd-g2-cifar100": ("cifar100-10k.npz", ["--model", "cnn", "--width", 8, "--epochs", 10], {}),
    "sgd-sa-vgg16-cifar10": ("cifar10-12k.npz", ["--width", 4, *SHORT], QUICK_COOLING),
    "sgd-sa-resnet34-cifar10": ("cifar10-12k.npz", ["--width", 2, *SHORT], QUICK_COOLING),
}


def diagnostics(url, name, optimizers):
    rows = []
    for optimizer in optimizers:
        trials = load(url, f"{name}-{optimizer}-reruns").trials
        curves = [curves_of(trial) for trial in trials if trial.user_attrs["phase"] == "verdict"]
        for key in sorted(curves[0].keys() & {"h", "worsening_accepted", "train_loss", "val_loss"}):
            whole = np.array([c[key] for c in curves if len(c[key]) == max(len(c[key]) for c in curves)], float)
            rises = f"{np.mean(np.diff(whole) > 0):.0%}" if key.endswith("loss") else ""
            medians = np.ma.median(np.ma.masked_invalid(whole), 0).filled(np.nan)
            rows.append([optimizer, key, " ".join(f"{value:.2g}" for value in medians), rises])
    table([["Optimizer", "Curve", "Median by epoch", "Epochs that rise"], *rows])


def main():
    parser = arguments(__doc__)
    parser.add_argument("examples", nargs="*", default=SCALED)
    parser.add_argument("--npz", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    folder = work_folder(args)
    for example in args.examples:
        (file, flags, changes), text = SCALED[example], (ROOT / f"examples/{example}.toml").read_text()
        for old, new in changes.items():
            text = text.replace(old, new)
        (config := folder / f"{example}.toml").write_text(text)
        data = ["--dataset", (args.npz / file).absolute()] if file else ["--data-dir", args.data_dir]
        url, seeds = f"sqlite:///{folder}/papers.db", ["--seeds", args.seeds, "--selection-seeds", 1]
        output = measure(python("study.compare", "--config", config, *data, *flags, *seeds, "--storage", url)).output
        settings = tomllib.loads(text)
        print(output[output.index(f"{settings['name']}: verdict") : output.index(f"{settings['name']}: the chosen")])
        diagnostics(url, settings["name"], settings["optimizer"])


if __name__ == "__main__":
    main()
