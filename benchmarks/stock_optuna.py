"""The peer: the study a user would write today, with stock Optuna and PyTorch alone.

Three styles, from the usual to the best:
  tutorial  a DataLoader that converts each image, float32
  tuned     all data in one tensor, fused updates, channels-last, float32
  bf16      tuned, under bfloat16 autocast

One process per worker, one thread each. Prints one line of JSON.
"""

import argparse
import gzip
import json
import math
import multiprocessing
import random
import tempfile
import time
from pathlib import Path

import numpy as np
import optuna
import torch
from torch import nn
from torch.nn.functional import cross_entropy


def read_images(dataset: str, folder: Path) -> tuple[np.ndarray, np.ndarray]:
    if dataset == "digits":
        from sklearn.datasets import load_digits

        digits = load_digits()
        return (digits.images * 15).astype(np.uint8), digits.target

    def idx(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    return idx("train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28), idx("train-labels-idx1-ubyte.gz", 8)


class Data:
    def __init__(self, args: argparse.Namespace) -> None:
        if args.split:
            split = np.load(args.split)
            images, labels = (np.concatenate([split[f"{part}_train"], split[f"{part}_val"]]) for part in "xy")
            n_train, n_valid = len(split["y_train"]), len(split["y_val"])
        else:
            images, labels = read_images(args.dataset, args.data_dir)
            order = np.random.default_rng(0).permutation(len(images))
            images, labels = images[order], labels[order].astype(np.int64)
            n_train, n_valid = (1077, 360) if args.dataset == "digits" else (54_000, 6_000)
        x = torch.from_numpy(images).to(args.device).float().div(255).unsqueeze(1)
        mean, std = x[:n_train].mean().item(), x[:n_train].std().item()
        x, y = (x - mean) / std, torch.from_numpy(labels).to(args.device)
        self.args, self.side = args, x.shape[-1]
        self.x, self.y = x[:n_train], y[:n_train]
        self.valid = x[n_train : n_train + n_valid], y[n_train : n_train + n_valid]
        if args.style == "tutorial":
            from PIL import Image
            from torchvision import transforms

            convert = transforms.Compose([transforms.ToTensor(), transforms.Normalize(mean, std)])

            class Images(torch.utils.data.Dataset):
                def __len__(self) -> int:
                    return n_train

                def __getitem__(self, i: int) -> tuple[torch.Tensor, int]:
                    return convert(Image.fromarray(images[i])), labels[i]

            self.loader = torch.utils.data.DataLoader(Images(), args.batch_size, shuffle=True, drop_last=True)

    def batches(self):
        device, size = self.args.device, self.args.batch_size
        if self.args.style == "tutorial":
            return ((x.to(device), y.to(device)) for x, y in self.loader)
        order = torch.randperm(len(self.x), device=device)[: len(self.x) // size * size]
        return ((self.x[rows], self.y[rows]) for rows in order.split(size))


def build_model(args: argparse.Namespace, side: int) -> nn.Module:
    if args.model == "mlp":
        width = 64 if args.dataset == "digits" else 256
        layers = [nn.Flatten(), nn.Linear(side * side, width), nn.ReLU()]
        layers += [nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 10)]
    elif args.model == "vgg16":
        from objectives.models.vgg import vgg16

        return vgg16((1, side, side), 10).to(args.device, memory_format=torch.channels_last)
    else:
        layers = [nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
        layers += [nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
        layers += [nn.Linear(32 * (side // 4) ** 2, 64), nn.ReLU(), nn.Linear(64, 10)]
    for layer in layers:
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    model = nn.Sequential(*layers).to(args.device)
    return model if args.style == "tutorial" else model.to(memory_format=torch.channels_last)


class Annealing:
    def __init__(self, trial: optuna.Trial) -> None:
        self.temperature = trial.suggest_float("t0", 1e-4, 1e3, log=True)
        self.alpha = trial.suggest_float("alpha", 0.3, 0.99)
        top = trial.suggest_float("lr_max", 1e-2, 3.0, log=True)
        span = trial.suggest_float("lr_span", 1.5, 300.0, log=True)
        self.rates = np.geomspace(top / span, top, trial.suggest_int("n_rates", 2, 16, log=True)).tolist()

    def step(self, weights, loss) -> None:
        before = loss()
        gradient = torch.autograd.grad(before, weights)
        with torch.no_grad():
            saved = [w.clone() for w in weights]
            torch._foreach_add_(weights, gradient, alpha=-random.choice(self.rates))
            worsening = (loss() - before).item()
            if not (worsening <= 0 or random.random() < math.exp(-worsening / self.temperature)):
                torch._foreach_copy_(weights, saved)

    def end_epoch(self) -> None:
        self.temperature *= self.alpha


class Adaptive:
    def __init__(self, trial: optuna.Trial) -> None:
        self.beta = 1 - trial.suggest_float("one_minus_beta", 1e-3, 1.0, log=True)
        self.h = trial.suggest_float("h0", 1e-6, 1.0, log=True)

    def step(self, weights, loss) -> None:
        gradient = torch.autograd.grad(loss(), weights)
        with torch.no_grad():
            torch._foreach_add_(weights, gradient, alpha=-self.h)
        probed = torch.autograd.grad(loss(), weights)
        with torch.no_grad():
            change = [d.flatten() for d in torch._foreach_sub(gradient, probed)]
            along = sum(d @ g.flatten() for d, g in zip(change, gradient)).item()
            best = 1.5 * self.h * along / sum(d @ d for d in change).item() if along > 0 else self.h
            h = self.beta * self.h + (1 - self.beta) * best if best > self.h else best
            torch._foreach_add_(weights, gradient, alpha=max(self.h - h, -1e30))
            self.h = min(h, 1e30)

    def end_epoch(self) -> None:
        pass


def train(trial: optuna.Trial, args: argparse.Namespace, data: Data) -> float:
    torch.manual_seed(trial.number)
    random.seed(trial.number)
    model = build_model(args, data.side)
    weights = list(model.parameters())
    rule = {"sgd-sa": Annealing, "sgd-g2": Adaptive}[args.optimizer](trial)

    def logits(x: torch.Tensor) -> torch.Tensor:
        with torch.autocast(torch.device(args.device).type, torch.bfloat16, enabled=args.style == "bf16"):
            return model(x).float()

    best = math.log(10)  # the loss of guessing
    for epoch in range(args.epochs):
        for x, y in data.batches():
            rule.step(weights, lambda: cross_entropy(logits(x), y))
        rule.end_epoch()
        with torch.no_grad():
            scores = torch.cat([logits(x) for x in data.valid[0].split(512)])
        loss = cross_entropy(scores, data.valid[1]).item()
        if not math.isfinite(loss):
            break
        if loss < best:
            best = loss
            trial.set_user_attr("accuracy", (scores.argmax(1) == data.valid[1]).float().mean().item())
        trial.report(loss, epoch)
        if trial.should_prune():
            raise optuna.TrialPruned
    return best


def work(args: argparse.Namespace, index: int) -> None:
    torch.set_num_threads(1)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    samplers = {
        "tpe": optuna.samplers.TPESampler,
        "random": optuna.samplers.RandomSampler,
        "gp": optuna.samplers.GPSampler,
    }
    pruners = {
        "none": optuna.pruners.NopPruner,
        "median": optuna.pruners.MedianPruner,
        "asha": optuna.pruners.SuccessiveHalvingPruner,
        "hyperband": lambda: optuna.pruners.HyperbandPruner(max_resource=args.epochs),
    }
    sampler = samplers[args.sampler](seed=1000 * args.seed + index)
    study = optuna.load_study(study_name="peer", storage=args.storage, sampler=sampler, pruner=pruners[args.pruner]())
    data = Data(args)
    study.optimize(lambda trial: train(trial, args, data), n_trials=len(range(index, args.n_trials, args.workers)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--style", choices=["tutorial", "tuned", "bf16"], default="tuned")
    parser.add_argument("--dataset", choices=["digits", "fashion-mnist"], default="digits")
    parser.add_argument("--data-dir", type=Path, default=Path(), help="the folder with Fashion-MNIST's four .gz files")
    parser.add_argument("--split", type=Path, help="an .npz with x_train, y_train, x_val and y_val, to use as they are")
    parser.add_argument("--model", choices=["mlp", "cnn", "vgg16"], default="mlp")
    parser.add_argument("--optimizer", choices=["sgd-sa", "sgd-g2"], default="sgd-sa")
    parser.add_argument("--sampler", choices=["tpe", "random", "gp"], default="tpe")
    parser.add_argument("--pruner", choices=["none", "median", "asha", "hyperband"], default="none")
    parser.add_argument("--n-trials", type=int, default=200)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--storage")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        args.storage = args.storage or f"sqlite:///{folder}/peer.db"
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(study_name="peer", storage=args.storage)
        context = multiprocessing.get_context("spawn")
        workers = [context.Process(target=work, args=(args, i)) for i in range(args.workers)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        if any(worker.exitcode for worker in workers):
            raise SystemExit("a worker failed")
        result = {
            "seconds": round(time.perf_counter() - start, 2),
            "epochs_trained": sum(len(trial.intermediate_values) for trial in study.trials),
            "best_loss": round(study.best_value, 4),
            "best_accuracy": study.best_trial.user_attrs.get("accuracy"),
            "best_params": study.best_params,
        }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
