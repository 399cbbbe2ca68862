"""Runs the model on a few examples before any trial exists, to check it and to learn what it needs."""

import math
import warnings
from collections import Counter
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from objectives.data import Data
from objectives.errors import ModelError, TaskError
from objectives.factories import Source, label
from objectives.models import ModelSpec
from objectives.optimizers.rule import State
from objectives.randomness import generator_states, seeded
from objectives.training.packed.network import Network, buffers_of
from objectives.training.task import Loss, Traits, load_loss

_CPU = torch.device("cpu")
_EXAMPLES = 4


def probe(model_spec: ModelSpec, data: Data, loss: Source | None) -> Traits:
    with seeded(0):
        convolutions = [layer for layer in model_spec.build().modules() if isinstance(layer, nn.Conv2d)]
    if convolutions and not any(map(_unsafe_in_channels_last, convolutions)):
        with suppress(ModelError):  # `x.view(len(x), -1)` after a convolution needs the ordinary layout
            return _probe(model_spec, data, loss, channels_last=True)
    return _probe(model_spec, data, loss, channels_last=False)


def _unsafe_in_channels_last(layer: nn.Conv2d) -> bool:
    # oneDNN's backward pass corrupts memory when a strided 1 × 1 convolution has fewer channels than a vector holds.
    return layer.kernel_size == (1, 1) and layer.stride != (1, 1) and layer.in_channels // layer.groups < 16


def _probe(model_spec: ModelSpec, data: Data, loss_source: Source | None, channels_last: bool) -> Traits:
    name = label(model_spec.source)
    running = f"the model {name}, given a batch of shape {(_EXAMPLES, *data.shape)},"
    try:
        network = Network(model_spec, data, _CPU, "float32", channels_last, packed=False)
        if not network.shapes:
            raise TaskError(f"the model {name} has no parameters to train")
        counts = _count_work(network.model)
        rows = torch.linspace(0, len(data.train.y) - 1, _EXAMPLES).long()
        x, y = network.normalise(data.train.x[rows], network.scaling), data.train.y[rows]
        state, loss = network.initial_state(0), load_loss(loss_source, _CPU)
        w = state["weights"].requires_grad_()
        with seeded(0):
            before = generator_states()
            network.model.train()
            logits = network.logits(w, buffers := buffers_of(state), x, torch.tensor(0))
            if logits.ndim != 2 or len(logits) != _EXAMPLES or logits.shape[1] < model_spec.num_classes:
                wanted = (_EXAMPLES, model_spec.num_classes)
                raise TaskError(f"{running} returned {tuple(logits.shape)}, not a score for each class: {wanted}")
            if _uses_other_weights(logits, w):
                raise TaskError(
                    f"the model {name} computes with weights that are not among its own parameters, so they would "
                    "never train. Keep layers in attributes or an nn.ModuleList, and build them within the factory."
                )
            running = f"the loss {label(loss_source or 'cross_entropy')}"
            value = loss(logits, y)
            if not (isinstance(value, Tensor) and value.ndim == 0 and value.requires_grad):
                raise TaskError(f"{running} must return one differentiable number for a batch of (scores, classes)")
            work = counts.copy()
            draws = generator_states() != before
            guess = float(loss(torch.zeros(len(data.valid.y), logits.shape[1]), data.valid.y))
            if not math.isfinite(guess):
                raise TaskError(f"{running} is {guess} for equal scores. It must take raw scores (logits).")
            signature = _signature(logits.detach(), buffers, loss, data.valid.y)
            running = f"the backward pass of {name}"
            torch.autograd.grad(value, w)
            static = (model_spec.builtin and not loss_source) or _runs_in_a_pack(network, state, x, y, loss)
    except (TaskError, ModelError):
        raise
    except Exception as error:
        failure = ModelError.of(running, error)
        if data.mean is not None and "indices" in str(error):
            raise TaskError(f"{failure}. Give integer inputs as int64, from a --dataset factory.") from error
        raise failure from error
    return Traits(
        n_weights=w.numel(),
        # Functional code escapes the hooks, but uses each weight at least once.
        flops=max(work["flops"] // _EXAMPLES, 2 * w.numel()),
        activations=work["activations"] // _EXAMPLES + x[0].numel(),
        convolutional=counts["convolutions"] > 0,
        channels_last=channels_last,
        draws=draws,
        static=static,
        guess_loss=guess if loss_source else math.log(logits.shape[1]),
        signature=signature,
    )


def runs_in_bfloat16(model_spec: ModelSpec, data: Data, traits: Traits) -> bool:
    """Tried on the host."""
    try:
        network = Network(model_spec, data, _CPU, "bfloat16", traits.channels_last, packed=False)
        state, x = network.initial_state(0), network.normalise(data.train.x[:_EXAMPLES], network.scaling)
        network.model.train()
        with seeded(0):
            network.logits(state["weights"].requires_grad_(), buffers_of(state), x, torch.tensor(0))
    except Exception:
        return False
    return True


def _uses_other_weights(logits: Tensor, w: Tensor) -> bool:
    seen, waiting = set(), [logits.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            if getattr(node, "variable", w) is not w:
                return True
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    return False


def _signature(logits: Tensor, buffers: State, loss: Loss, y: Tensor) -> tuple[float, ...]:
    scores = 8 * torch.rand(len(y), logits.shape[1], generator=torch.Generator().manual_seed(0))
    # Confident scores, which tell apart losses that agree on an untrained model's.
    scores += 8 * nn.functional.one_hot(y, logits.shape[1])
    kept = torch.tensor(0.0) + sum(buffer.detach().float().abs().sum() for buffer in buffers.values())
    return tuple(
        t.detach().nan_to_num(0, 0, 0).item() for t in (logits.abs().mean(), logits.std(), kept, loss(scores, y))
    )


def _runs_in_a_pack(network: Network, state: State, x: Tensor, y: Tensor, loss: Loss) -> bool:
    def evaluate(state: State, x: Tensor, y: Tensor) -> Tensor:
        return loss(network.logits(state["weights"], buffers_of(state), x, torch.tensor(0)), y)

    try:
        with warnings.catch_warnings(action="ignore"):
            torch.vmap(evaluate)(*tree_map(lambda t: torch.stack([t.detach()] * 2), (state, x, y)))
    except Exception:
        return False
    return True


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
