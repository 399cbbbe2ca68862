"""The update rules, and the three of them that are also `torch.optim.Optimizer` classes."""

from objectives.optimizers import adam, momentum, random_rate, sgd, sgd_g2, sgd_sa, srk
from objectives.optimizers.rule import Rule
from objectives.optimizers.sgd_g2 import SGDG2
from objectives.optimizers.sgd_sa import SGDSA
from objectives.optimizers.srk import SRK

RULES: dict[str, Rule] = {
    "sgd-sa": sgd_sa.RULE,
    "sgd-g2": sgd_g2.RULE,
    "srk": srk.RULE,
    "sgd": sgd.RULE,
    "momentum": momentum.RULE,
    "adam": adam.RULE,
    "random-rate": random_rate.RULE,
}

__all__ = ["RULES", "SGDG2", "SGDSA", "SRK"]
