"""What the benchmarks share: running commands, measuring them, and a smaller Fashion-MNIST."""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

ROOT = Path(__file__).parent.parent


def arguments(about):
    parser = argparse.ArgumentParser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    debian = Path("/usr/share/datasets/fashion-mnist")
    parser.add_argument("--data-dir", type=Path, default=debian, help="Fashion-MNIST's four .gz files")
    parser.add_argument("--work", type=Path, help="keep the studies here, and reuse them (default: a temporary folder)")
    return parser


def work_folder(args):
    folder = (args.work or Path(tempfile.mkdtemp())).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def python(module, *words):
    return [sys.executable, "-m", module, *map(str, words)]


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_mb: float  # proportional set size, summed over the command's processes
    output: str


def measure(command, **environment):
    with tempfile.TemporaryFile("w+") as log:
        began, peak = time.perf_counter(), 0
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=ROOT, env=os.environ | environment)
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)
                break
            with suppress(psutil.Error):
                parent = psutil.Process(process.pid)
                peak = max(peak, sum(p.memory_full_info().pss for p in (parent, *parent.children(recursive=True))))
        seconds = time.perf_counter() - began
        log.seek(0)
        if process.returncode:
            raise SystemExit(f"{' '.join(command)} failed:\n{log.read()}")
        return Measured(seconds, peak / 1e6, log.read())


def small_fashion(data_dir, folder):
    """13,500 of its training images at 14 × 14: real curves, at a small part of the cost."""
    path = folder / "fashion-small.npz"
    if not path.exists():
        from objectives.data import load_data

        x, y = (tensor.numpy() for tensor in load_data("fashion-mnist", data_dir).train)
        x = x[:13_500].reshape(-1, 14, 2, 14, 2).mean((2, 4)).round().astype(np.uint8)
        np.savez(path, x_train=x[:10_000], y_train=y[:10_000], x_val=x[10_000:13_500], y_val=y[10_000:13_500])
    return path


def split_for_peer(dataset, data_dir, folder):
    from objectives.data import load_data

    data, path = load_data(dataset, None if dataset == "digits" else data_dir), folder / f"{dataset}-split.npz"
    np.savez(path, x_train=data.train.x[:, 0], y_train=data.train.y, x_val=data.valid.x[:, 0], y_val=data.valid.y)
    return data, path


def hardware():
    import torch

    cpu = torch.cpu.get_capabilities().get("cpu_name", platform.machine())
    return f"{cpu}, {psutil.cpu_count()} cores, torch {torch.__version__}, Python {platform.python_version()}"


def table(rows):
    """Markdown; the first row is the header."""
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print_row(row)


def print_row(row):
    print("| " + " | ".join(map(str, row)) + " |", flush=True)
