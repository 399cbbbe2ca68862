"""SGD-SA: Fischetti and Stringher, "Embedding Simulated Annealing within Stochastic Gradient Descent", 2021."""

import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT

from objectives.optimizers.adapter import RuleOptimizer, drive, require
from objectives.optimizers.entry import MAX_RATES
from objectives.optimizers.rule import Minibatch, Move, Rule, State, descend, scalars


def rate_set(w: Tensor, learning_rates: Sequence[float]) -> State:
    """H, padded so that sets of different sizes share a pack."""
    padding = [0.0] * (MAX_RATES - len(learning_rates))
    return {"rates": w.new_tensor([*learning_rates, *padding]), **scalars(w, n_rates=len(learning_rates))}


def draw_rate(state: State, uniform: Tensor) -> tuple[Tensor, Tensor]:
    index = (uniform * state["n_rates"]).long().unsqueeze(0)
    return index, state["rates"].gather(0, index).squeeze(0)


def start(w: Tensor, learning_rates: Sequence[float], t0: float, alpha: float) -> State:
    return rate_set(w, learning_rates) | scalars(w, temperature=t0, alpha=alpha)


def attempt(w: Tensor, batch: Minibatch, eta: Any, temperature: Any, u: Any) -> Move:
    candidate = descend(w, eta, batch.gradient)
    worsening = batch.loss_at(candidate) - batch.loss
    # u < exp(−worsening / T), in a form that cannot overflow and still holds once T has underflowed to 0.
    accepted = batch.xp.isfinite(worsening) & ((worsening <= 0) | (worsening < -temperature * batch.xp.log(u)))
    return Move(batch.where(accepted, candidate, w), {}, {"worsening": worsening, "accepted": accepted})


def step(w: Tensor, state: State, batch: Minibatch, draws: Tensor) -> Move:
    index, eta = draw_rate(state, draws[0])
    move = attempt(w, batch, eta, state["temperature"], draws[1])
    return move._replace(events=move.events | {"index": index})


def cool(state: Mapping[str, Any]) -> dict[str, Any]:
    return {"temperature": state["alpha"] * state["temperature"]}


def tally(events: State) -> State:
    drawn = torch.arange(MAX_RATES, device=events["index"].device) == events["index"]
    worse, accepted = ~(events["worsening"] <= 0), events["accepted"]
    return {"drawn": drawn, "taken": drawn & accepted, "worse": worse, "worse_taken": worse & accepted}


def curves(state: Mapping[str, float], tallies: Mapping[str, list[float]]) -> dict[str, float | None]:
    (worse,), (taken,) = tallies["worse"], tallies["worse_taken"]
    return {"temperature": state["temperature"], "worsening_accepted": taken / worse if worse else None}


def summary(tallies: Mapping[str, list[float]], hyperparameters: Mapping[str, Any]) -> dict[str, Any]:
    pairs = list(zip(tallies["taken"], tallies["drawn"], strict=True))[: len(hyperparameters["learning_rates"])]
    return {"acceptance_by_rate": [round(taken / drawn, 4) if drawn else None for taken, drawn in pairs]}


class SGDSA(RuleOptimizer):
    """Moves to w − ηv, with η drawn from H, with probability min(1, exp(−worsening / T)).

    Args:
        learning_rates: the set H.
        t0: the first temperature T, in units of the loss.
        alpha: `cool`, which is to be called once an epoch, multiplies T by it.
        seed: for the draws of η and of acceptance. By default it comes from torch's global generator.
        weight_decay: λ in a penalty of (λ/2)·‖w‖², which the acceptance test sees too.
        model: whose buffers must advance once a step. By default it is found from the parameters.

    `param_groups[0]["lr"]` is the last η, for tools that log it. No scheduler may change it.

    >>> w = torch.ones(1, requires_grad=True)
    >>> optimizer = SGDSA([w], learning_rates=[0.25], t0=1.0, alpha=0.8, seed=0)
    >>> def closure():
    ...     optimizer.zero_grad()
    ...     loss = w.square().sum()
    ...     loss.backward()
    ...     return loss
    >>> _ = optimizer.step(closure)
    >>> optimizer.cool()
    >>> w.item(), optimizer.temperature
    (0.5, 0.8)
    """

    def __init__(
        self,
        params: ParamsT,
        learning_rates: Iterable[float],
        t0: float = 1.0,
        alpha: float = 0.8,
        seed: int | None = None,
        weight_decay: float = 0.0,
        model: nn.Module | None = None,
    ) -> None:
        rates = [float(rate) for rate in learning_rates]
        if not rates:
            raise ValueError("learning_rates must hold at least one rate")
        for rate in rates:
            require("each of learning_rates", rate, rate > 0, "above 0")
        require("t0", t0, t0 > 0, "above 0")
        require("alpha", alpha, 0 < alpha < 1, "between 0 and 1")
        seed = int(torch.randint(2**62, ())) if seed is None else int(seed)
        defaults = {"learning_rates": rates, "temperature": float(t0), "alpha": float(alpha), "seed": seed, "steps": 0}
        super().__init__(params, defaults | {"lr": max(rates), "weight_decay": weight_decay}, model)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:  # version 0.1 saved none
            group.setdefault("lr", max(group["learning_rates"]))

    @property
    def temperature(self) -> float:
        return self.param_groups[0]["temperature"]

    def cool(self) -> None:
        self._store(**cool(self.param_groups[0]))

    def _move(self, w: Tensor, batch: Minibatch, draws: Sequence[float] | None) -> Move:
        group = self.param_groups[0]
        rates = group["learning_rates"]
        if group["lr"] not in rates and group["learning_rates"] == self.defaults["learning_rates"]:
            raise ValueError("SGDSA draws its rate from learning_rates, so a scheduler cannot set it")
        if draws:
            index, uniform = int(draws[0] * len(rates)), draws[1]
        else:
            generator = random.Random(f"{group['seed']}/{group['steps']}")
            index, uniform = generator.randrange(len(rates)), generator.random()
        move = attempt(w, batch, rates[index], group["temperature"], uniform)
        self._store(steps=group["steps"] + 1, lr=rates[index])
        return move._replace(events=move.events | {"index": np.int64(index)})  # type: ignore[arg-type]


def build(model: nn.Module, **hyperparameters: Any) -> SGDSA:
    return SGDSA(model.parameters(), **hyperparameters, seed=0, model=model)


RULE = Rule(
    start,
    step,
    build,
    {"temperature": "temperature"},
    drive=drive,
    end_epoch=lambda state, finished, epochs: cool(state),
    tally=tally,
    tallies=(("drawn", MAX_RATES), ("taken", MAX_RATES), ("worse", 1), ("worse_taken", 1)),
    curves=curves,
    summary=summary,
)
