"""Whole launches beside the stock Optuna script, in turn: same model, split, workers, trials and epochs, no pruning."""

import json
import tempfile
import time
from functools import cache
from typing import NamedTuple

import torch

from benchmarks.harness import arguments, hardware, measure, print_row, python, split_for_peer, table, work_folder
from objectives.models import ModelSpec
from objectives.optimizers.table import OPTIMIZERS
from objectives.training.hardware import has_fast_bfloat16, usable_cores
from objectives.training.probe import probe

NAMES = ("sgd-sa", "sgd-g2")


class Case(NamedTuple):
    dataset: str
    model: str
    trials: int
    epochs: int
    batch: int
    survey_only: bool = False
    cold: bool = True
    flags: tuple = ()  # ours alone


CASES = {
    "cpu": {
        "digits": Case("digits", "mlp", 200, 20, 32),
        "survey": Case("digits", "mlp", 200, 20, 32, survey_only=True, cold=False),
        "mlp": Case("fashion-mnist", "mlp", 4, 4, 128),
        "cnn": Case("fashion-mnist", "cnn", 2, 1, 128, cold=False),
    },
    "cuda": {
        "mlp": Case("fashion-mnist", "mlp", 80, 10, 128),
        "cnn": Case("fashion-mnist", "cnn", 32, 4, 128),
        "cnn-pack-1": Case("fashion-mnist", "cnn", 32, 4, 128, flags=("--pack", 1)),
        "vgg16": Case("fashion-mnist", "vgg16", 8, 1, 128),
    },
}


def matrix_rate(device):
    """Operations a second in large matrix products, on one core or GPU, in its fastest precision."""
    torch.set_num_threads(1)
    side, seconds = 1024 if device == "cpu" else 8192, []
    a = torch.randn(side, side, device=device, dtype=torch.bfloat16 if has_fast_bfloat16(device) else torch.float32)
    for _ in range(10):
        began = time.perf_counter()
        (a @ a)[0, 0].item()
        seconds.append(time.perf_counter() - began)
    return 2 * side**3 / min(seconds)


def ours(case, args, compiled, workers):
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--dataset", case.dataset, "--model", case.model, "--device", args.device, "--workers", workers]
        flags += ["--n-trials", case.trials, "--epochs", case.epochs, "--batch-size", case.batch, "--pruner", "none"]
        flags += ["--survey", case.trials] if case.survey_only or case.trials < 100 else []
        flags += [] if case.dataset == "digits" else ["--data-dir", args.data_dir]
        command = python("study.launch", *flags, *case.flags, "--storage", f"sqlite:///{folder}/study.db")
        return measure(command, STUDY_CACHE=compiled, TORCHINDUCTOR_CACHE_DIR=compiled, TMPDIR=compiled)


@cache
def peer(case, device, split, style, workers):
    flags = ["--dataset", case.dataset, "--split", split, "--model", case.model, "--device", device]
    flags += ["--n-trials", case.trials, "--epochs", case.epochs, "--batch-size", case.batch, "--style", style]
    flags += ["--workers", workers, "--sampler", "random" if case.trials < 100 else "tpe"]
    runs = [measure(python("benchmarks.stock_optuna", *flags, "--optimizer", name)) for name in NAMES]
    epochs = sum(json.loads(run.output.splitlines()[-1])["epochs_trained"] for run in runs)
    return (
        sum(run.seconds for run in runs),
        max(run.peak_mb for run in runs),
        f"{style}, {workers} workers, {epochs} epochs",
    )


def main():
    parser = arguments(__doc__)
    parser.add_argument("cases", nargs="*", help="default: all")
    parser.add_argument("--device", choices=CASES, default="cpu")
    parser.add_argument("--styles", nargs="+", choices=["tuned", "bf16"], help="of the peer (default: both)")
    parser.add_argument("--peer-workers", type=int, nargs="+", default=[4, 8, 16], help="on a GPU; the best counts")
    args = parser.parse_args()
    folder, on_cpu = work_folder(args), args.device == "cpu"
    workers, rate = usable_cores() if on_cpu else 1, matrix_rate(args.device)
    # Without the instructions for it, bfloat16 is emulated, and never the peer's best.
    styles = args.styles or (["tuned", "bf16"] if has_fast_bfloat16(args.device) else ["tuned"])
    print(f"{hardware() if on_cpu else torch.cuda.get_device_name()}; {rate / 1e9:.0f} GFLOPS for each worker")
    table([["Case", "Peer", "Peer, s", "Warm, s", "Ratio", "Cold, s", "Ratio", "Peak MB, ours / peer", "Matrix rate"]])
    with tempfile.TemporaryDirectory() as compiled:
        for name in args.cases or CASES[args.device]:
            case = CASES[args.device][name]
            data, split = split_for_peer(case.dataset, args.data_dir, folder)
            cold = ours(case, args, compiled, workers).seconds if case.cold else None
            warm = ours(case, args, compiled, workers)
            passes = sum(OPTIMIZERS[optimizer].passes * len(data.train.y) + len(data.valid.y) for optimizer in NAMES)
            flops = probe(ModelSpec(case.model, data.shape, 10), data, None).flops * passes * case.epochs * case.trials
            same = case._replace(survey_only=False, cold=False, flags=())
            for style in styles:
                counts = [workers] if on_cpu else sorted({min(count, case.trials) for count in args.peer_workers})
                seconds, memory, about = min(peer(same, args.device, split, style, count) for count in counts)
                times = [f"{seconds:.1f}", f"{warm.seconds:.1f}", f"{seconds / warm.seconds:.2f}×"]
                times += [f"{cold:.1f}", f"{seconds / cold:.2f}×"] if cold else ["", ""]
                share = f"{flops / warm.seconds / workers / rate:.0%}"
                print_row([name, about, *times, f"{warm.peak_mb:.0f} / {memory:.0f}", share])


if __name__ == "__main__":
    main()
