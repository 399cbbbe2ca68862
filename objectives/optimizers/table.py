"""One entry for each optimizer. Importable without torch."""

from typing import Any

from objectives.factories import Source
from objectives.optimizers.entry import MAX_RATES, Chart, Departure, Limit, ListParameter, Optimizer, Series, Snippet
from objectives.spaces import Range, Space

_SHARE = Limit(lambda v: 0 <= v < 1, "at least 0 and below 1")
_TORCH = "import torch"

# The set H of learning rates.
_GEOMETRIC_RATES = {"lr_max": Range(1e-2, 3), "lr_span": Range(1.5, 300), "n_rates": Range(2, 16, integer=True)}
_LISTED_RATES = ListParameter("rates", replaces=tuple(_GEOMETRIC_RATES))
_RATE_LIMITS = {
    "lr_span": Limit(lambda v: 1 <= v <= 1e30, "at least 1"),
    "n_rates": Limit(lambda v: v == int(v) and 1 <= v <= MAX_RATES, f"a whole number from 1 to {MAX_RATES}"),
}
_AUTHORS_RATES = [0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.09, 0.08, 0.07, 0.06, 0.05]

# The baselines' step decay.
_DECAY = Range(0.05, 1, log=False)
_DECAY_LIMITS = {"decay": Limit(lambda v: 0 < v <= 1, "above 0 and at most 1")}
_DECAY_CODE = "torch.optim.lr_scheduler.MultiStepLR(optimizer, MILESTONES, decay).step"


_ADAM_OPTIONS = {"one_minus_beta2": Range(1e-4, 1e-1), "eps": Range(1e-10, 1e-3)}
_ADAM_LIMITS = {"beta1": _SHARE, "beta2": _SHARE, **_DECAY_LIMITS}


def _adam_code(kind: str) -> Snippet:
    construction = f"torch.optim.{kind}(parameters, lr, (beta1, beta2), eps, weight_decay)"
    return Snippet(_TORCH, "lr, beta1, decay=1.0, beta2=0.999, eps=1e-8", construction, _DECAY_CODE)


def _with_rate_set(values: dict[str, Any]) -> dict[str, Any]:
    others = {name: value for name, value in values.items() if name not in ("rates", *_GEOMETRIC_RATES)}
    if "rates" in values:
        return others | {"learning_rates": values["rates"]}
    top, span, count = (values[name] for name in _GEOMETRIC_RATES)
    return others | {"learning_rates": [top / span ** (i / max(count - 1, 1)) for i in reversed(range(count))]}


OPTIMIZERS = {
    "sgd-sa": Optimizer(
        "sgd_sa",
        Space({"t0": Range(1e-4, 1e3), "alpha": Range(0.3, 0.99, log=False), **_GEOMETRIC_RATES}),
        # The authors' code divides the mean loss by its batch of 512 again, so its T0 = 1 is 512 here.
        untuned={"t0": 512.0, "alpha": 0.97, "learning_rates": _AUTHORS_RATES},
        passes=4,
        snippet=Snippet(
            "from objectives.optimizers import SGDSA",
            "learning_rates, t0, alpha",
            "SGDSA(parameters, learning_rates, t0=t0, alpha=alpha, weight_decay=weight_decay)",
            "optimizer.cool",
        ),
        limits={"alpha": Limit(lambda v: 0 < v < 1, "between 0 and 1"), **_RATE_LIMITS},
        listed=_LISTED_RATES,
        arguments=_with_rate_set,
        featured=("learning_rates",),
        columns=("learning_rates",),
        symbols={"t0": "T0", "alpha": "α", "learning_rates": "H"},
        pairs=(("t0", "alpha"), ("lr_max", "lr_span")),
        charts=(
            Chart(
                "annealing",
                "Annealing in the best trials",
                "Best trial first. The line has a gap where an epoch proposed no worsening move",
                (
                    Series("worsening_accepted", "worsening moves accepted", is_share=True),
                    Series("temperature", "temperature T"),
                ),
            ),
            Chart(
                "rates",
                "Acceptance by learning rate",
                "The share of moves accepted at each rate in H, in the best trials",
                (Series("acceptance_by_rate", "moves accepted", is_share=True),),
                against=Series("learning_rates", "learning rate"),
            ),
        ),
    ),
    "sgd-g2": Optimizer(
        "sgd_g2",
        Space({"one_minus_beta": Range(1e-3, 1), "h0": Range(1e-6, 1)}, {"safeguard": True}),
        untuned={"beta": 0.9, "h0": 1e-6},
        passes=6,
        snippet=Snippet(
            "from objectives.optimizers import SGDG2",
            "h0, beta, safeguard",
            "SGDG2(parameters, h0=h0, beta=beta, safeguard=safeguard, weight_decay=weight_decay)",
        ),
        switches=("safeguard",),
        limits={"beta": _SHARE},
        featured=("beta",),
        columns=("safeguard_share",),
        departure=Departure("SGD-G2's safeguard", "safeguard_share"),
        symbols={"beta": "β"},
        pairs=(("one_minus_beta", "h0"),),
        charts=(
            Chart(
                "step-size",
                "The step size h over time",
                "Lines that meet have forgotten their start",
                (Series("h", "h"),),
                start="h0",
            ),
        ),
    ),
    "srk": Optimizer(
        "srk",
        Space({"lr": Range(3e-3, 3), "decay": _DECAY}),
        untuned={"lr": 0.1, "decay": 1.0},
        passes=6,
        snippet=Snippet(
            f"{_TORCH}\n\nfrom objectives.optimizers import SRK",
            "lr, decay=1.0",
            "SRK(parameters, lr, weight_decay=weight_decay)",
            _DECAY_CODE,
        ),
        limits=_DECAY_LIMITS,
    ),
    "random-rate": Optimizer(
        "random_rate",
        Space({**_GEOMETRIC_RATES}),
        untuned={"learning_rates": _AUTHORS_RATES},
        passes=3,
        snippet=Snippet(
            f"import random\n\n{_TORCH}",
            "learning_rates",
            "torch.optim.SGD(parameters, weight_decay=weight_decay)\n    optimizer.register_step_pre_hook("
            "lambda *_: optimizer.param_groups[0].update(lr=random.choice(learning_rates)))",
        ),
        limits=_RATE_LIMITS,
        listed=_LISTED_RATES,
        arguments=_with_rate_set,
        featured=("learning_rates",),
        columns=("learning_rates",),
        symbols={"learning_rates": "H"},
        pairs=(("lr_max", "lr_span"),),
    ),
    "sgd": Optimizer(
        "sgd",
        Space({"lr": Range(3e-3, 3), "decay": _DECAY}),
        untuned={"lr": 0.1, "decay": 0.1},
        passes=3,
        snippet=Snippet(
            _TORCH, "lr, decay=1.0", "torch.optim.SGD(parameters, lr, weight_decay=weight_decay)", _DECAY_CODE
        ),
        baseline=True,
        limits=_DECAY_LIMITS,
    ),
    "momentum": Optimizer(
        "momentum",
        Space({"lr": Range(1e-3, 1), "one_minus_momentum": Range(1e-2, 0.5), "decay": _DECAY}),
        untuned={"lr": 0.01, "momentum": 0.9, "decay": 1.0},
        passes=3,
        snippet=Snippet(
            _TORCH,
            "lr, momentum, decay=1.0",
            "torch.optim.SGD(parameters, lr, momentum, weight_decay=weight_decay)",
            _DECAY_CODE,
        ),
        baseline=True,
        limits={"momentum": _SHARE, **_DECAY_LIMITS},
    ),
    "adam": Optimizer(
        "adam",
        Space({"lr": Range(1e-4, 1e-1), "one_minus_beta1": Range(1e-2, 0.5), "decay": _DECAY}),
        untuned={"lr": 1e-3, "beta1": 0.9, "decay": 1.0},
        passes=3,
        snippet=_adam_code("Adam"),
        baseline=True,
        optional=_ADAM_OPTIONS,
        limits=_ADAM_LIMITS,
    ),
    "adamw": Optimizer(
        "adamw",
        Space(
            {"lr": Range(1e-4, 1e-1), "one_minus_beta1": Range(1e-2, 0.5), "weight_decay": Range(1e-3, 1)},
            {"schedule": "cosine", "warmup": 0.05},
        ),
        untuned={"lr": 1e-3, "beta1": 0.9, "weight_decay": 0.01, "schedule": "cosine", "warmup": 0.05},
        passes=3,
        snippet=_adam_code("AdamW"),
        baseline=True,
        optional={**_ADAM_OPTIONS, "decay": _DECAY},
        limits=_ADAM_LIMITS,
    ),
}
BASELINES = [name for name, optimizer in OPTIMIZERS.items() if optimizer.baseline]


def outside(source: Source | None = None) -> Optimizer:
    """The entry of anyone's `torch.optim` class. Without a source it can be described, but not run."""
    snippet = Snippet(
        "from objectives.optimizers.outside import make",
        "**settings",
        "make(CLASS, model, **settings)",
        takes_model=True,
    )
    return Optimizer("outside", Space({}), untuned={}, passes=3, snippet=snippet, baseline=True, source=source)


def entry_of(name: str) -> Optimizer:
    return OPTIMIZERS.get(name) or outside()
