"""Arguments that we know nothing of: those of an outside optimizer, and of the model's factory."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from objectives.factories import Source, is_code, label
from objectives.optimizers import schedules
from objectives.optimizers.table import OPTIMIZERS
from objectives.spaces import BATCH_SIZE, OF_THE_MODEL, Choices, Range, Space
from study.config.errors import InputError
from study.config.space import ANY, MAX_SETS, checked_axis, checked_timing, checked_weight_decay

NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,39}")  # it names a study and a folder
_RATE = Range(1e-5, 1)
_LOG_SPAN = 10  # a range of at least this ratio is sampled on a log scale


def name_for(source: Source) -> str:
    """Of a class that is given in place of an optimizer's name."""
    name = label(source).rpartition(".")[2].lower()
    return label(source).lower() if name in OPTIMIZERS else name


def is_torchs_own(source: Source | None) -> bool:
    """Only such a class is ever imported on a database's word."""
    return isinstance(source, str) and re.fullmatch(r"torch\.optim:[A-Z]\w*", source, re.ASCII) is not None


def checked_class(name: str, table: Mapping[str, Any]) -> Source:
    if name in (*OPTIMIZERS, "model") or not NAME.fullmatch(name) or name.endswith("-reruns"):
        raise InputError(f"optimizers.{name} needs a short lower-case name that no built-in optimizer has")
    source = table.get("class")
    if table.keys() != {"class"} or not ((isinstance(source, str) or callable(source)) and is_code(source)):
        raise InputError(f'optimizers.{name} must hold just class = "module:Class". Ranges go in [space.{name}].')
    return source


def outside_space(name: str, table: Mapping[str, Any], weight_decay: Any) -> Space:
    """If the table names none of the class's arguments, its rate is tuned."""
    given = {key: value for key, value in table.items() if key not in schedules.KEYS}
    axes: dict[str, Any] = {} if given else {"lr": _RATE}
    if weight_decay is not None:
        axes["weight_decay"] = checked_weight_decay(weight_decay)
    for key, value in given.items():
        if not key.isidentifier():
            raise InputError(f"space.{name}.{key} is not the name of an argument")
        axes[key] = _axis(f"space.{name}.{key}", key, value)
    axes |= checked_timing(f"space.{name}", table, can_decay=False)
    return _space(axes)


def task_space(batch_sizes: Any, model: Mapping[str, Any]) -> Space:
    axes = {OF_THE_MODEL + key: _axis(f"space.model.{key}", key, value, whole=True) for key, value in model.items()}
    if batch_sizes is not None:
        axis = axes[BATCH_SIZE] = _axis(BATCH_SIZE, BATCH_SIZE, batch_sizes, whole=True)
        sizes = (
            axis.values if isinstance(axis, Choices) else (axis.low, axis.high) if isinstance(axis, Range) else [axis]
        )
        if not all(type(size) is int and 1 <= size <= 1_000_000 for size in sizes):
            raise InputError("batch_size must hold whole numbers from 1 to 1,000,000")
        if isinstance(axis, Range) and "log" not in batch_sizes:
            axes[BATCH_SIZE] = replace(axis, log=True)
    return _space(axes)


def as_table(axis: Any) -> Any:
    """As a user would write it."""
    if isinstance(axis, Range):
        ends = (int(end) if axis.integer else float(end) for end in (axis.low, axis.high))
        return dict(zip(("low", "high"), ends, strict=True)) | {"log": axis.log, "integer": axis.integer}
    return {"choices": list(axis.values)} if isinstance(axis, Choices) else {"value": axis}


def _space(axes: dict[str, Any]) -> Space:
    tuned = {key: axis for key, axis in axes.items() if isinstance(axis, Range | Choices)}
    return Space(dict(tuned), {key: value for key, value in axes.items() if key not in tuned})


def _axis(where: str, key: str, given: Any, whole: bool = False) -> Any:
    """With `whole`, a range between two integers is one of integers; but [0, 1] is a share."""
    if isinstance(given, Mapping) and given.keys() == {"choices"}:
        choices = _axis(where, key, {"value": given["choices"]})
        if not (isinstance(choices, list) and 1 <= len(set(choices)) == len(choices) <= MAX_SETS):
            raise InputError(f"{where}.choices must list 1 to {MAX_SETS} different values")
        return Choices(tuple(choices)) if len(choices) > 1 else choices[0]
    if isinstance(given, Mapping) and given.keys() == {"value"}:
        given = given["value"]
    elif isinstance(given, Mapping | list | tuple) and key != "betas":
        options = dict(given) if isinstance(given, Mapping) else {}
        ends = [options.get("low"), options.get("high")] if options else list(given)
        looks_whole = whole and all(type(end) is int for end in ends) and ends != [0, 1]
        start = Range(0, 1, log=False, integer=options.pop("integer", looks_whole) is True)
        axis = checked_axis(where, key, options or given, start, ANY)
        if isinstance(axis, Range) and "log" not in options:
            return replace(axis, log=0 < _LOG_SPAN * axis.low <= axis.high)
        return axis
    parts = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(part, bool | int | float | str) for part in parts):
        raise InputError(f"{where} must be a number, text, true or false, a list of those, or a range")
    return parts if isinstance(given, list | tuple) else given
