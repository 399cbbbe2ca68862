"""The few lines of PyTorch that build a tuned optimizer."""

from collections.abc import Mapping
from typing import Any

from objectives.spaces import milestones

_TORCH = "import torch"
_DECAY = "torch.optim.lr_scheduler.MultiStepLR(optimizer, MILESTONES, decay).step"
_RANDOM_RATE = "lambda *_: optimizer.param_groups[0].update(lr=random.choice(learning_rates))"
# imports, arguments, body, what to call after each epoch
SNIPPETS = {
    "sgd-sa": (
        "from objectives.optimizers import SGDSA",
        "learning_rates, t0, alpha",
        "SGDSA(parameters, learning_rates, t0=t0, alpha=alpha, weight_decay=weight_decay)",
        "optimizer.cool",
    ),
    "sgd-g2": (
        "from objectives.optimizers import SGDG2",
        "h0, beta, safeguard",
        "SGDG2(parameters, h0=h0, beta=beta, safeguard=safeguard, weight_decay=weight_decay)",
        "lambda: None",
    ),
    "srk": (
        f"{_TORCH}\n\nfrom objectives.optimizers import SRK",
        "lr, decay",
        "SRK(parameters, lr, weight_decay=weight_decay)",
        _DECAY,
    ),
    "sgd": (_TORCH, "lr, decay", "torch.optim.SGD(parameters, lr, weight_decay=weight_decay)", _DECAY),
    "momentum": (
        _TORCH,
        "lr, momentum, decay",
        "torch.optim.SGD(parameters, lr, momentum, weight_decay=weight_decay)",
        _DECAY,
    ),
    "adam": (
        _TORCH,
        "lr, beta1, decay",
        "torch.optim.Adam(parameters, lr, (beta1, 0.999), weight_decay=weight_decay)",
        _DECAY,
    ),
    "random-rate": (
        f"import random\n\n{_TORCH}",
        "learning_rates",
        f"torch.optim.SGD(parameters, weight_decay=weight_decay)\n    optimizer.register_step_pre_hook({_RANDOM_RATE})",
        "lambda: None",
    ),
}


def optimizer_code(definition: Mapping[str, Any], options: Mapping[str, Mapping[str, Any]]) -> str:
    """Whatever comes from the database goes in as a literal."""
    imports, arguments, construction, after_epoch = SNIPPETS[definition["optimizer"]]
    epochs, batch_size = int(definition["epochs"]), int(definition["batch_size"])
    constants = [f"{kind.upper()} = {dict(values)!r}" for kind, values in options.items()]
    constants += [f"MILESTONES = {list(milestones(epochs))}"] if after_epoch == _DECAY else []
    listed = "\n".join(constants)
    return f'''"""Tuned for {epochs} epochs with batches of {batch_size}.

optimizer, end_epoch = build(model.parameters(), **BEST)

Call optimizer.step(closure) for each batch, and end_epoch() after each epoch.
"""

{imports}

{listed}


def build(parameters, {arguments}, weight_decay=0.0):
    optimizer = {construction}
    return optimizer, {after_epoch}
'''
