"""The update rules, and the three of them that are also `torch.optim.Optimizer` classes.

The classes are imported when they are asked for, since commands that train nothing read the table without torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from objectives.optimizers.sgd_g2 import SGDG2
    from objectives.optimizers.sgd_sa import SGDSA
    from objectives.optimizers.srk import SRK

__all__ = ["SGDG2", "SGDSA", "SRK"]
_MODULES = {"SGDG2": "sgd_g2", "SGDSA": "sgd_sa", "SRK": "srk"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
