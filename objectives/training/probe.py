"""Runs the model on a few examples before any trial exists, to check it and to learn what it needs."""

import math
import warnings
from collections import Counter
from dataclasses import replace
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from objectives.cache import digest
from objectives.data import Data
from objectives.data.splits import sample_of
from objectives.errors import ModelError, TaskError
from objectives.factories import Source, label
from objectives.models import ModelSpec
from objectives.randomness import generator_states, seeded
from objectives.training.packed.dropout import key_dropout
from objectives.training.packed.obstacles import watch_for_obstacles
from objectives.training.runner import FEW_EXAMPLES, Handling, ModelRunner, is_double
from objectives.training.scoring import Layout, is_plain_output, layouts_that_fit
from objectives.training.task import Traits
from objectives.training.untrained import finite, guessed_metric, guessed_outputs, signature_of

_CPU = torch.device("cpu")


def probe(
    spec: ModelSpec, data: Data, loss: Source | None, batch_size: int = FEW_EXAMPLES, metric: Source | None = None
) -> Traits:
    """Tries the fastest and most faithful handling first. If none works, the error is that of the plainest."""
    with seeded(0):
        model = spec.build()
    convolutions = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    # `x.view(len(x), -1)` after a convolution needs the ordinary layout.
    layouts = [True, False] if convolutions and not any(map(_unsafe_in_channels_last, convolutions)) else [False]
    x = sample_of(data.train, 1).x
    inputs = [True, False] if data.mean is None and any(t.dtype == torch.float64 for t in tree_leaves(x)) else [False]
    calls = [True] if isinstance(x, Tensor) else [True, False]
    precision, errors = "float64" if is_double(model) else "float32", {}
    batches = dict.fromkeys([FEW_EXAMPLES, batch_size])
    for batch, unpacks, keeps_inputs, channels_last in product(batches, calls, inputs, layouts):
        handling = Handling(channels_last, keeps_inputs, batch, unpacks)
        try:
            with warnings.catch_warnings(action="ignore"):  # the trials will give the same ones
                return _probe(ModelRunner(spec, data, _CPU, precision, handling), loss, metric)
        except (ModelError, TaskError) as error:
            errors[handling] = error
    raise errors[Handling()]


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


def _probe(runner: ModelRunner, loss_source: Source | None, metric: Source | None) -> Traits:
    spec, data, examples = runner.spec, runner.data, runner.handling.least_batch
    name = label(spec.source)
    running = f"the model {name}, given a batch of shape {(examples, *data.shape)},"
    try:
        model = runner.build(0)
        if runner.handling.channels_last:
            model.to(memory_format=torch.channels_last)
        if not (trainable := [p for p in model.parameters() if p.requires_grad]):
            raise TaskError(f"the model {name} has no parameters to train")
        x, y = sample_of(data.train, examples)
        keys, work = key_dropout(model), _count_work(model)

        def forward() -> Any:
            keys.start(torch.tensor(0))
            return runner.call(model, runner.inputs(x))

        with seeded(0):
            model.train()
            before, obstacle = generator_states(), watch_for_obstacles(model)
            logits = runner.logits(output := forward())
            counts = work.copy()
            layout = _layout(logits, y, data, bool(loss_source), running)
            runner = ModelRunner(
                spec,
                data,
                _CPU,
                "float64" if runner.dtype == torch.float64 else "float32",
                replace(runner.handling, layout=layout),
            )
            loss = runner.loss(loss_source)
            scores = 0 if layout == "numbers" else runner.scoring.by_class(logits, y)[0].shape[1]
            model_running, running = running, f"the loss {label(loss_source or 'cross_entropy')}"
            value = loss(logits.clone() if is_plain_output(output) else output, y.clone())
            if not (isinstance(value, Tensor) and value.ndim == 0 and value.requires_grad):
                raise TaskError(f"{running} must return one differentiable number for a batch of (scores, classes)")
            draws = generator_states() != before
            guesses, labels = guessed_outputs(runner, logits if is_plain_output(output) else output, y)
            guess = loss(guesses, labels.clone()).item() if loss_source or not scores else math.log(scores)
            if not math.isfinite(guess):
                raise TaskError(f"{running} is {guess} for equal scores. It must take raw scores (logits).")
            signature, guess_metric = signature_of(logits, model, loss, guesses, labels, layout), math.nan
            if metric:
                running = f"the metric {label(metric)}"
                guess_metric = guessed_metric(metric, runner, *guessed_outputs(runner, logits, y, whole=True), running)
                signature += (guess_metric,)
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
                moved = runner.logits(forward())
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
    obstacles = {
        "it uses weights that are not its parameters": strays,
        "its data is read through a DataLoader": data.is_streamed,
        "its loss takes several outputs": bool(loss_source) and not is_plain_output(output),
        "its metric is your own": bool(metric),
    }
    return Traits(
        handling=runner.handling,
        n_weights=n_weights,
        outputs=scores,
        # Functional code escapes the hooks, but uses each weight at least once.
        flops=max(counts["flops"] // examples, 2 * n_weights),
        activations=counts["activations"] // examples + math.prod(data.shape),
        convolutional=counts["convolutions"] > 0,
        recurrent=any(isinstance(layer, nn.RNNBase) for layer in model.modules()),
        double=runner.dtype == torch.float64,
        sparse=any(p.grad is not None and p.grad.is_sparse for p in trainable)
        or any(getattr(layer, "sparse", None) is True for layer in model.modules()),
        strays=strays,
        obstacle=found or next((reason for reason, holds in obstacles.items() if holds), None),
        guess_loss=guess,
        guess_metric=guess_metric,
        signature=signature,
        response=finite(moved.abs().mean(), moved.std()),
        parameters=digest([(key, tuple(p.shape), p.grad is not None) for key, p in model.named_parameters()])[:8],
    )


def runs_in_bfloat16(spec: ModelSpec, data: Data, traits: Traits) -> bool:
    """Tried on the host."""
    runner = ModelRunner(spec, data, _CPU, "bfloat16", traits.handling)
    try:
        model, (x, _) = runner.place(runner.build(0)), sample_of(data.train, traits.handling.least_batch)
        model.train()
        with seeded(0), warnings.catch_warnings(action="ignore"):
            with runner.training_precision():
                output = runner.call(model, runner.inputs(x))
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


def _layout(logits: Tensor, y: Tensor, data: Data, own_loss: bool, running: str) -> Layout:
    returned = f"{running} returned {tuple(logits.shape)}"
    if data.regression:
        if logits.shape[:1] != y.shape[:1] or not (own_loss or logits.numel() == y.numel()):
            raise TaskError(f"{returned}, not a number for each target: {tuple(y.shape)}")
        return "numbers"
    fitting = layouts_that_fit(logits.shape, y.shape, data.n_classes)
    if not fitting:
        raise TaskError(f"{returned}, not a score for each class: {(*y.shape, data.n_classes)}")
    if len(fitting) > 1:
        raise TaskError(f"{returned}, so its classes could be on the second axis or the last. Change either size.")
    return fitting[0]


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
