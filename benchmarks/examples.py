"""An epoch of each example over one of a hand-written loop, and a launch's memory on a Dataset ten times larger."""

import statistics
import subprocess
import sys

import numpy as np
import schedulefree
import torch
from PIL import Image
from torch.nn import functional as F
from torch.utils.data import DataLoader, Subset
from torchvision.transforms.functional import pil_to_tensor

from benchmarks.harness import ROOT, arguments, hardware, measure, print_row, python, table, work_folder
from benchmarks.plain import seconds
from examples import fine_tune_images, fine_tune_text, regression
from objectives.data import load_data
from objectives.training.hardware import tune_process
from objectives.training.plain import PlainTrainer
from objectives.training.run import Run
from study.cli.flags import combine
from study.planning.plan import make_plan

ROUNDS = 5
ADAMW = {"lr": 1e-4, "beta1": 0.9, "weight_decay": 0.01}


def in_memory(split, data, size, shuffle):
    x = split.x if data.mean is None else ((split.x - data.mean) / data.std).float()
    y = split.y.float()[:, None] if data.regression else split.y

    def batches():
        rows = torch.randperm(len(y))[: len(y) // size * size] if shuffle else torch.arange(len(y))
        return ((x[own], y[own]) for own in rows.split(size))

    return batches


def loaders(name, plan, settings):
    """Functions that give an epoch's training batches, and its validation batches."""
    data, size = plan.data, plan.task.batch_size
    if name == "fine_tune_text":

        def collate(items):
            batch = {key: torch.tensor([item[key] for item in items]) for key in items[0]}
            return batch, batch.pop("labels")

        texts = fine_tune_text.Texts()
        train, valid = (Subset(texts, split.rows.tolist()) for split in (data.train, data.valid))
        return DataLoader(train, size, True, collate_fn=collate, drop_last=True).__iter__, DataLoader(
            valid, size, collate_fn=collate
        ).__iter__
    if name == "fine_tune_images":
        x, y = load_data(settings.dataset, image_size=settings.image_size).train
        pairs = [
            (Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy()), label)
            for pixels, label in zip(x, y, strict=True)
        ]

        def augmented(items):
            pixels = torch.stack([pil_to_tensor(fine_tune_images.augment(image)) for image, _ in items])
            return (pixels - data.mean) / data.std, torch.stack([label for _, label in items])

        return DataLoader(pairs, size, True, collate_fn=augmented, drop_last=True).__iter__, in_memory(
            data.valid, data, size, False
        )
    return in_memory(data.train, data, size, True), in_memory(data.valid, data, size, False)


def hand_written(name, plan, settings):
    model, (train, valid) = plan.task.model_spec.build(), loaders(name, plan, settings)
    model = model.to(memory_format=torch.channels_last) if name == "fine_tune_images" else model
    optimizer = (schedulefree.AdamWScheduleFree if name == "rivals" else torch.optim.AdamW)(model.parameters(), 1e-4)

    def outputs(x):
        return model(**x).logits if isinstance(x, dict) else model(x)

    def loss(found, y):
        return F.mse_loss(found, y) if plan.data.regression else F.cross_entropy(found.flatten(0, -2), y.flatten())

    def epoch():
        for each in (model, optimizer) if name == "rivals" else (model,):
            each.train()
        for x, y in train():
            optimizer.zero_grad()
            loss(outputs(x), y).backward()
            optimizer.step()
        for each in (model, optimizer) if name == "rivals" else (model,):
            each.eval()
        with torch.no_grad():
            found, y = map(torch.cat, zip(*((outputs(x), y) for x, y in valid()), strict=True))
        return loss(found, y).item(), plan.data.regression and regression.r2(found, y)

    return epoch


def ours(name, plan, settings):
    optimizer, given = ("schedule-free", {"lr": 1e-4}) if name == "rivals" else ("adamw", ADAMW)
    trainer = PlainTrainer(plan.task, plan.data, torch.device("cpu"))
    trainer.admit(Run(plan.task, settings.entry_of(optimizer).rule, (0,), given))
    return lambda: (trainer.train_epoch(), trainer.record_epoch())


def sizes(data_dir, folder):
    x, y = load_data("fashion-mnist", data_dir).train
    for number in range(540):
        (path := folder / f"photos/{y[number]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(x[number, 0].numpy()).convert("RGB").save(path / f"{number}.png")
    np.savez(folder / "fashion.npz", x=x[:20_000], y=y[:20_000])
    subprocess.run([sys.executable, ROOT / "examples/regression.py", folder / "table.csv"], check=True)
    header, *rows = (folder / "table.csv").read_text().splitlines()
    (folder / "table.csv").write_text("\n".join([header, *rows * 60]))
    return {
        "rivals": {"dataset": str(folder / "fashion.npz"), "width": 512, "batch_size": 256},
        "fine_tune_images": {"dataset": str(folder / "photos"), "image_size": 64},
        "fine_tune_text": {"batch_size": 32},
        "characters": {"batch_size": 64},
        "regression": {"dataset": str(folder / "table.csv"), "width": 512, "batch_size": 256},
    }


class Generated:
    """Images of 12 kB that are made as they are read."""

    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, row):
        return torch.full((3, 32, 32), row % 2) + torch.rand(1), row % 2


def small():
    return Generated(10_000)


def large():
    return Generated(100_000)


def main():
    args = arguments(__doc__).parse_args()
    folder = work_folder(args)
    print(hardware())
    table([["Example", "An epoch by hand, s", "Ours over it"]])
    for name, size in sizes(args.data_dir, folder).items():
        settings = combine(ROOT / f"examples/{name}.toml", size | {"precision": "float32", "device": "cpu"}, str)
        plan = make_plan(settings, None)
        tune_process(1)
        mine, theirs = ours(name, plan, settings), hand_written(name, plan, settings)
        pairs = [(seconds(mine), seconds(theirs)) for _ in range(1 + ROUNDS)][1:]
        print_row(
            [
                name,
                f"{statistics.median(b for _, b in pairs):.2f}",
                f"{statistics.median(a / b for a, b in pairs):.2f}×",
            ]
        )
    for size in ("small", "large"):
        flags = (
            "--dataset",
            f"benchmarks.examples:{size}",
            "--optimizer",
            "sgd",
            "--n-trials",
            2,
            "--epochs",
            1 if size == "large" else 10,
        )
        peak = measure(
            python("study.launch", *flags, "--workers", 1, "--width", 16, "--storage", f"sqlite:///{folder}/{size}.db")
        ).peak_mb
        print(f"Peak memory with the {size} Dataset: {peak:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
