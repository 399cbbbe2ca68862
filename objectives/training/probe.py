"""Runs the model on a few examples before any trial exists, to check it and to learn what it needs."""

import math
import warnings
from collections import Counter
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from objectives.cache import digest
from objectives.data import Data, Split
from objectives.data.labels import IGNORED
from objectives.errors import ModelError, TaskError
from objectives.factories import Source, label
from objectives.models import ModelSpec
from objectives.randomness import generator_states, seeded
from objectives.training.packed.dropout import key_dropout
from objectives.training.packed.obstacles import watch_for_obstacles
from objectives.training.runner import FEW_EXAMPLES, Handling, Loss, ModelRunner, is_double
from objectives.training.task import Traits

_CPU = torch.device("cpu")


def probe(spec: ModelSpec, data: Data, loss: Source | None, batch_size: int = FEW_EXAMPLES) -> Traits:
    """Tries the fastest and most faithful handling first. If none works, the error is that of the plainest."""
    with seeded(0):
        model = spec.build()
    convolutions = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    # `x.view(len(x), -1)` after a convolution needs the ordinary layout.
    layouts = [True, False] if convolutions and not any(map(_unsafe_in_channels_last, convolutions)) else [False]
    inputs = [True, False] if data.mean is None and data.train.x.dtype == torch.float64 else [False]
    precision, errors = "float64" if is_double(model) else "float32", {}
    for batch, keeps_inputs, channels_last in product(dict.fromkeys([FEW_EXAMPLES, batch_size]), inputs, layouts):
        handling = Handling(channels_last, keeps_inputs, batch)
        try:
            with warnings.catch_warnings(action="ignore"):  # the trials will give the same ones
                return _probe(ModelRunner(spec, data, _CPU, precision, handling), loss)
        except (ModelError, TaskError) as error:
            errors[handling] = error
    raise errors[Handling()]


def spread_sample(split: Split, count: int) -> Split:
    """Labelled examples from all over a split."""
    labelled = (split.y != IGNORED).nonzero()[:, 0]
    rows = labelled[torch.linspace(0, len(labelled) - 1, count).long().clamp(max=len(labelled) - 1)]
    return Split(split.x[rows], split.y[rows])


@torch.no_grad()
def perturb(model: nn.Module) -> nn.Module:
    """Moves the trainable weights well away from their start, which may be special: zero, or equal."""
    generator = torch.Generator().manual_seed(0)
    for p in model.parameters():
        if p.requires_grad and p.numel():
            p.add_((0.3 * p.abs().mean() + 0.02) * torch.randn(p.shape, generator=generator).to(p.device))
    return model


def _unsafe_in_channels_last(layer: nn.Conv2d) -> bool:
    # oneDNN's backward pass corrupts memory when a strided 1 × 1 convolution has fewer channels than a vector holds.
    return layer.kernel_size == (1, 1) and layer.stride != (1, 1) and layer.in_channels // layer.groups < 16


def _probe(runner: ModelRunner, loss_source: Source | None) -> Traits:
    spec, data, examples = runner.spec, runner.data, runner.handling.least_batch
    name = label(spec.source)
    running = f"the model {name}, given a batch of shape {(examples, *data.shape)},"
    try:
        model, loss = runner.build(0), runner.loss(loss_source)
        if runner.handling.channels_last:
            model.to(memory_format=torch.channels_last)
        if not (trainable := [p for p in model.parameters() if p.requires_grad]):
            raise TaskError(f"the model {name} has no parameters to train")
        x, y = spread_sample(data.train, examples)
        keys, work = key_dropout(model), _count_work(model)

        def forward() -> Tensor:
            keys.start(torch.tensor(0))
            return runner.logits(model(runner.inputs(x)))

        with seeded(0):
            model.train()
            before, obstacle = generator_states(), watch_for_obstacles(model)
            logits = forward()
            counts = work.copy()
            if logits.ndim != 2 or len(logits) != examples or logits.shape[1] < spec.num_classes:
                wanted = (examples, spec.num_classes)
                raise TaskError(f"{running} returned {tuple(logits.shape)}, not a score for each class: {wanted}")
            model_running, running = running, f"the loss {label(loss_source or 'cross_entropy')}"
            value = loss(logits.clone(), y.clone())
            if not (isinstance(value, Tensor) and value.ndim == 0 and value.requires_grad):
                raise TaskError(f"{running} must return one differentiable number for a batch of (scores, classes)")
            draws = generator_states() != before
            equal_scores = torch.zeros(len(data.valid.y), logits.shape[1], dtype=logits.dtype)
            guess = loss(equal_scores, data.valid.y.clone()).item() if loss_source else math.log(logits.shape[1])
            if not math.isfinite(guess):
                raise TaskError(f"{running} is {guess} for equal scores. It must take raw scores (logits).")
            signature = _signature(logits, model, loss, data.valid.y)
            strays = _uses_other_weights(value, model)
            if strays and spec.shares_layers and _uses_other_weights(logits, model, spec.original()):
                raise TaskError(
                    f"{name} returns the same layers every time, and reaches them through a closure, so a copy of "
                    "them would never train. Build them within the factory."
                )
            running = f"the backward pass of {name}"
            value.backward()
            found = obstacle(draws)
            running = model_running
            perturb(model)
            with torch.no_grad():
                moved = forward()
                model.eval()
                forward()
    except (TaskError, ModelError):
        raise
    except Exception as error:
        failure = ModelError.of(running, error)
        if data.mean is not None and "indices" in str(error):
            raise TaskError(f"{failure}. Give integer inputs as int64, from a --dataset factory.") from error
        raise failure from error
    n_weights = sum(p.numel() for p in trainable)
    return Traits(
        handling=runner.handling,
        n_weights=n_weights,
        outputs=logits.shape[1],
        # Functional code escapes the hooks, but uses each weight at least once.
        flops=max(counts["flops"] // examples, 2 * n_weights),
        activations=counts["activations"] // examples + math.prod(data.shape),
        convolutional=counts["convolutions"] > 0,
        double=runner.dtype == torch.float64,
        sparse=any(p.grad is not None and p.grad.is_sparse for p in trainable)
        or any(getattr(layer, "sparse", None) is True for layer in model.modules()),
        strays=strays,
        obstacle=found or ("it uses weights that are not its parameters" if strays else None),
        guess_loss=guess,
        signature=signature,
        response=_finite(moved.abs().mean(), moved.std()),
        parameters=digest([(key, tuple(p.shape), p.grad is not None) for key, p in model.named_parameters()])[:8],
    )


def runs_in_bfloat16(spec: ModelSpec, data: Data, traits: Traits) -> bool:
    """Tried on the host."""
    runner = ModelRunner(spec, data, _CPU, "bfloat16", traits.handling)
    try:
        model, (x, _) = runner.place(runner.build(0)), spread_sample(data.train, traits.handling.least_batch)
        model.train()
        with seeded(0), warnings.catch_warnings(action="ignore"):
            with runner.training_precision():
                output = model(runner.inputs(x))
            runner.logits(output).sum().backward()
    except Exception:
        return False
    return True


def _uses_other_weights(value: Tensor, model: nn.Module, among: nn.Module | None = None) -> bool:
    own, seen, waiting = set(model.parameters()), set(), [value.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            leaf = getattr(node, "variable", None)
            if isinstance(leaf, nn.Parameter) and leaf not in own and (not among or leaf in set(among.parameters())):
                return True
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    return False


@torch.no_grad()
def _signature(logits: Tensor, model: nn.Module, loss: Loss, y: Tensor) -> tuple[float, ...]:
    scores = 8 * torch.rand(len(y), logits.shape[1], generator=torch.Generator().manual_seed(0))
    # Confident scores, which tell apart losses that agree on an untrained model's.
    scores[torch.arange(len(y)), y.clamp(min=0)] += 8
    kept = torch.tensor(0.0) + sum(buffer.abs().float().sum() for buffer in map(_as_numbers, model.buffers()))
    return _finite(logits.abs().mean(), logits.std(), kept, loss(scores.to(logits.dtype), y.clone()))


def _as_numbers(buffer: Tensor) -> Tensor:
    return buffer if buffer.is_complex() else buffer.float()


def _finite(*values: Tensor) -> tuple[float, ...]:
    return tuple(value.nan_to_num(0, 0, 0).item() for value in values)


def _count_work(model: nn.Module) -> Counter[str]:
    counts: Counter[str] = Counter()

    def count(layer: nn.Module, _: Any, output: Any) -> None:
        if isinstance(output, Tensor):
            counts["activations"] += output.numel()
            if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d):
                counts["flops"] += 2 * output.numel() * layer.weight[0].numel()
                counts["convolutions"] += not isinstance(layer, nn.Linear)

    for layer in model.modules():
        if not any(layer.children()) and not isinstance(layer, torch.jit.ScriptModule):
            layer.register_forward_hook(count)
    return counts
