"""One minibatch for one trial, and how that becomes one minibatch for a whole pack."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from objectives.optimizers.rule import Minibatch, Rule, State, with_weight_decay
from objectives.training.augmentation import crop_and_flip
from objectives.training.packed.network import Network, buffers_of
from objectives.training.runner import Loss
from objectives.training.task import Task

# Takes a minibatch (x, y, uniform, key, crops), the normalisation and the state, which it updates in place.
Step = Callable[..., object]


def over_pack(function: Callable[..., Any], width: int) -> Callable[..., Any]:
    """vmap; but a pack of one does without."""
    if width > 1:
        return torch.vmap(function)
    return lambda *arguments: tree_map(lambda t: t[None], function(*tree_map(lambda t: t[0], arguments)))


def make_step(
    task: Task, network: Network, loss_of: Loss, rule: Rule, names: list[str], width: int, where: Callable[..., Tensor]
) -> Step:
    def differentiate(function: Callable[[Tensor], tuple[Tensor, Any]], w: Tensor) -> tuple[Tensor, tuple[Tensor, Any]]:
        if width > 1:
            return torch.func.grad_and_value(function, has_aux=True)(w)
        with torch.enable_grad():  # much faster than torch.func when not compiled
            value, extra = function(w := w.detach().requires_grad_())
            return torch.autograd.grad(value, w)[0], (value.detach(), extra)

    def one_trial(state: State, x: Tensor, y: Tensor, uniform: Tensor, key: Tensor, crops: Tensor) -> State:
        if task.augment:
            x = crop_and_flip(x, crops)

        def evaluate(w: Tensor) -> tuple[Tensor, tuple[Tensor, State]]:
            buffers = {name: buffer.clone() for name, buffer in buffers_of(state).items()}
            with network.runner.training_precision():
                output = network.output(w, buffers, x.clone(), key)  # the model may write into it
            return loss_of(output, y), (network.runner.logits(output).detach(), buffers)

        w = state["weights"]
        # The buffers of this first evaluation are the ones that are kept.
        gradient, (loss, (logits, buffers)) = differentiate(evaluate, w)
        batch = Minibatch(loss, gradient, lambda at: evaluate(at)[0], lambda at: differentiate(evaluate, at)[0], where)
        if "weight_decay" in state:
            batch = with_weight_decay(batch, w, state["weight_decay"])
        move = rule.step(w, state, batch, uniform)
        counts = rule.tally(move.events)
        tallies = [loss, *network.runner.scoring.count_correct(logits, y), *(counts[name] for name, _ in rule.tallies)]
        total = state["tallies"] + torch.cat([tally.to(w.dtype).reshape(-1) for tally in tallies])
        return {"weights": move.weights, "tallies": total, **move.changes, **buffers}

    all_trials = over_pack(one_trial, width)

    def step(x: Tensor, y: Tensor, uniform: Tensor, key: Tensor, crops: Tensor, *rest: Tensor) -> tuple[Tensor]:
        scaling, state = rest[: -len(names)], dict(zip(names, rest[-len(names) :], strict=True))
        with torch.no_grad():
            for name, value in all_trials(state, network.runner.inputs(x, scaling), y, uniform, key, crops).items():
                state[name].copy_(value)
        return (key + 1,)  # a compiled graph has to return something

    return step
