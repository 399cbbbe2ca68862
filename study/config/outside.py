"""`[optimizers.NAME]` tables, and the `[space.NAME]` of an optimizer whose arguments we do not know."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from objectives.factories import Source, is_code, label
from objectives.optimizers import schedules
from objectives.optimizers.table import OPTIMIZERS
from objectives.spaces import Range, Space
from study.config.errors import InputError
from study.config.space import ANY, checked_axis, checked_timing

NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,39}")  # it names a study and a folder
_RATE = Range(1e-5, 1)
_LOG_SPAN = 10  # a range of at least this ratio is sampled on a log scale


def name_for(source: Source) -> str:
    """Of a class that is given in place of an optimizer's name."""
    name = label(source).rpartition(".")[2].lower()
    return label(source).lower() if name in OPTIMIZERS else name


def checked_class(name: str, table: Mapping[str, Any]) -> Source:
    if name in OPTIMIZERS or not NAME.fullmatch(name) or name.endswith("-reruns"):
        raise InputError(f"optimizers.{name} needs a short lower-case name that no built-in optimizer has")
    source = table.get("class")
    if table.keys() != {"class"} or not ((isinstance(source, str) or callable(source)) and is_code(source)):
        raise InputError(f'optimizers.{name} must hold just class = "module:Class". Ranges go in [space.{name}].')
    return source


def outside_space(name: str, table: Mapping[str, Any], weight_decay: Any) -> Space:
    """If the table names none of the class's arguments, its rate is tuned."""
    given = {key: value for key, value in table.items() if key not in schedules.KEYS}
    axes: dict[str, Any] = {} if given else {"lr": _RATE}
    for key, value in (({} if weight_decay is None else {"weight_decay": weight_decay}) | given).items():
        if not key.isidentifier():
            raise InputError(f"space.{name}.{key} is not the name of an argument")
        axes[key] = _axis(f"space.{name}.{key}", key, value)
    axes |= checked_timing(f"space.{name}", table, can_decay=False)
    tuned = {key: axis for key, axis in axes.items() if isinstance(axis, Range)}
    return Space(dict(tuned), {key: value for key, value in axes.items() if key not in tuned})


def _axis(where: str, key: str, given: Any) -> Any:
    if isinstance(given, Mapping) and given.keys() == {"value"}:
        given = given["value"]
    elif isinstance(given, Mapping | list | tuple) and key != "betas":
        options = dict(given) if isinstance(given, Mapping) else {}
        start = Range(0, 1, log=False, integer=options.pop("integer", False) is True)
        axis = checked_axis(where, key, options or given, start, ANY)
        if isinstance(axis, Range) and "log" not in options:
            return replace(axis, log=0 < _LOG_SPAN * axis.low <= axis.high)
        return axis
    parts = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(part, bool | int | float | str) for part in parts):
        raise InputError(f"{where} must be a number, text, true or false, a list of those, or a range")
    return parts if isinstance(given, list | tuple) else given
