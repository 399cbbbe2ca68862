"""A finished run's best epoch, as the user's own module: its weights, and its figures on the test split."""

import math

import torch
from torch import Tensor, nn

from objectives.data import Data
from objectives.training.plain import PlainTrainer
from objectives.training.run import Run
from objectives.training.snapshot import restore_model


def _best_model(trainer: PlainTrainer, run: Run) -> nn.Module:
    assert run.best
    trainer.take_on(run.hyperparameters)
    return restore_model(trainer.build(run.seed), run.best.snapshot(), trainer.device)


def best_weights(run: Run, data: Data) -> dict[str, Tensor]:
    """What the model's `load_state_dict` takes, as far as safetensors can hold it."""
    entries = _best_model(PlainTrainer(run.task, data, torch.device("cpu")), run).state_dict().items()
    return {
        name: value.to(torch.complex64 if value.is_complex() else value.dtype, copy=True).contiguous()
        for name, value in entries
        if isinstance(value, Tensor) and value.layout == torch.strided
    }


def figures_on_test(run: Run, data: Data, device: torch.device) -> dict[str, float] | None:
    """As measured; None if there is no finite result."""
    assert data.test is not None
    if not run.best:
        return None
    trainer = PlainTrainer(run.task, data, device)
    figures = trainer.evaluate(_best_model(trainer, run), trainer.runner.loss(run.task.loss), data.test)
    return (
        {m.on_test: value for m, value in run.task.by_metric(figures).items()}
        if all(map(math.isfinite, figures))
        else None
    )
