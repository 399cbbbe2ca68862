"""A `[space.OPTIMIZER]` table, checked and laid over the optimizer's starting ranges."""

import math
from collections.abc import Mapping
from typing import Any

from objectives.optimizers import schedules
from objectives.optimizers.entry import MAX_RATES, Limit
from objectives.optimizers.table import OPTIMIZERS, entry_of
from objectives.spaces import (
    OF_THE_MODEL,
    Choices,
    NamedSets,
    Range,
    Space,
    is_complement,
    other_form,
    readable,
    users_name,
)
from study.config.errors import InputError, suggest

MAX_SETS = 100
_POSITIVE = Limit(lambda v: 1e-30 <= v <= 1e30, "above 0 (from 1e-30 to 1e30)")
ANY = Limit(lambda v: True, "")
_NOT_NEGATIVE = Limit(lambda v: 0 <= v <= 1e30, "at least 0")
_SHARE_OF_STEPS = Limit(lambda v: 0 <= v < 1, "a share of all the steps, at least 0 and below 1")
_WEIGHT_DECAY, _WARMUP = Range(1e-6, 1e-2), Range(0, 0.2, log=False)


def configured_space(name: str, table: Mapping[str, Any], weight_decay: Any, switches: Mapping[str, bool]) -> Space:
    optimizer, listed = OPTIMIZERS[name], OPTIMIZERS[name].listed
    starting = {"weight_decay": _WEIGHT_DECAY, **optimizer.optional, **optimizer.space.tuned}
    axes: dict[str, Any] = {**optimizer.space.tuned, **optimizer.space.fixed, **switches}
    sampled = {users_name(name): name for name in starting}
    timing = schedules.KEYS if "lr" in starting else ()
    known = [*sampled, *([listed.name] if listed else []), *timing]
    if weight_decay is not None:
        axes["weight_decay"] = checked_weight_decay(weight_decay)
    keys = {spelt: spelt.lower().replace("-", "_") for spelt in table}
    for spelt, key in keys.items():
        where = f"space.{name}.{spelt}"
        if key not in known:
            raise InputError(f"{where} is not among {', '.join(known)}{suggest(key, known)}")
        if listed and key == listed.name:
            if clash := [other for other in keys if keys[other] in listed.replaces]:
                raise InputError(f"{where} lists the rates themselves, so {clash[0]} cannot be given too")
            axes = {other: axis for other, axis in axes.items() if other not in listed.replaces}
            axes[key] = _rates(where, table[spelt])
        elif key not in timing:
            axes[sampled[key]] = checked_axis(
                where, sampled[key], table[spelt], starting[sampled[key]], _limit(name, key)
            )
    axes |= checked_timing(f"space.{name}", {key: table[spelt] for spelt, key in keys.items()}, can_decay=True)
    if axes.get("schedule", schedules.STEP) != schedules.STEP:
        if "decay" in keys.values():
            raise InputError(f'space.{name}.decay belongs to schedule = "step", not to "{axes["schedule"]}"')
        axes.pop("decay", None)
    elif "decay" in starting:
        axes.setdefault("decay", starting["decay"])
    tuned = {key: axis for key, axis in axes.items() if isinstance(axis, Range | NamedSets | Choices)}
    fixed = {key: value for key, value in axes.items() if key not in tuned and (key, value) != ("weight_decay", 0)}
    return Space(tuned, fixed)


def checked_weight_decay(given: Any) -> Range | float:
    return checked_axis("weight_decay", "weight_decay", given, _WEIGHT_DECAY, _NOT_NEGATIVE)


def checked_timing(where: str, table: Mapping[str, Any], can_decay: bool) -> dict[str, Any]:
    timing, known = (
        schedules.timing_of(table),
        [name for name in schedules.SCHEDULES if can_decay or name != schedules.STEP],
    )
    if "schedule" in timing and timing["schedule"] not in known:
        raise InputError(f"{where}.schedule must be one of {', '.join(known)} (got {timing['schedule']!r:.80})")
    if "warmup" in timing:
        timing["warmup"] = checked_axis(f"{where}.warmup", "warmup", timing["warmup"], _WARMUP, _SHARE_OF_STEPS)
    return timing


def checked_setting(name: str, space: Space, given: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """Tuned parameters, given by users' names or Optuna's, as Optuna holds them. They may lie outside the ranges."""
    setting: dict[str, Any] = {}
    fixed = readable(space.fixed)
    sampled = {spelling: key for key in space.tuned for spelling in (key, users_name(key))}
    for spelt, value in given.items():
        where, key = f"{origin}: {spelt}", spelt if spelt in sampled else spelt.lower().replace("-", "_")
        if key in fixed and fixed[key] == value:
            continue
        if key not in sampled:
            known = list(map(users_name, space.tuned))
            raise InputError(f"{where} is not tuned in this study, whose parameters are {', '.join(known)}")
        if isinstance(axis := space.tuned[sampled[key]], NamedSets):
            named = [label for label, rates in axis.sets.items() if value in (label, rates)]
            if not named:
                raise InputError(f"{where} must be one of {', '.join(axis.sets)} (got {value!r:.80})")
            setting[sampled[key]] = named[0]
            continue
        if isinstance(axis, Choices):
            if value not in axis.values:
                raise InputError(f"{where} must be one of {list(axis.values)} (got {value!r:.80})")
            setting[sampled[key]] = value
            continue
        number = _number(where, value, ANY)
        _number(f"{origin}: {users_name(key)}", other_form(key, number), _limit(name, users_name(key)))
        number = number if key == sampled[key] else round(other_form(sampled[key], number), 15)
        if axis.log and number <= 0:
            raise InputError(f"{where} is tuned on a log scale, which has no place for {value}")
        setting[sampled[key]] = int(number) if axis.integer else number
    return setting


def _limit(name: str, key: str) -> Limit:
    shared = {"weight_decay": _NOT_NEGATIVE, "warmup": _SHARE_OF_STEPS}
    return {**shared, **entry_of(name).limits}.get(
        key, _POSITIVE if name in OPTIMIZERS and not key.startswith(OF_THE_MODEL) else ANY
    )


def _number(where: str, given: Any, limit: Limit) -> float:
    try:
        value = math.nan if isinstance(given, bool) else float(given)
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{where} must be a finite number (got {given!r:.80})")
    if not limit.holds(value):
        raise InputError(f"{where} must be {limit.words} (got {value:g})")
    return value


def checked_axis(where: str, name: str, given: Any, start: Any, limit: Limit) -> Range | float:
    def sampled(value: Any, place: str) -> float:
        number = _number(place, value, limit)
        if is_complement(name):
            return round(other_form(name, number), 15)
        return int(number) if start.integer else number

    if isinstance(given, list | tuple):
        if len(given) != 2:
            raise InputError(f"{where} must be one value or a range [low, high] (got {len(given)} values)")
        given = {"low": given[0], "high": given[1]}
    if not isinstance(given, Mapping):
        return sampled(given, where)
    for key in given:
        if key not in ("low", "high", "log"):
            raise InputError(f"{where}.{key} is not among low, high, log{suggest(key, ('low', 'high', 'log'))}")
    if not isinstance(log := given.get("log", start.log), bool):
        raise InputError(f"{where}.log must be true or false")
    if "low" not in given or "high" not in given:
        raise InputError(f"{where} needs both low and high")
    low, high = (sampled(given[end], f"{where}.{end}") for end in ("low", "high"))
    low, high = (high, low) if is_complement(name) else (low, high)
    if low > high:
        raise InputError(f"{where}: low ({given['low']}) is above high ({given['high']})")
    if log and low <= 0 < high:
        raise InputError(f"{where}: a log range cannot touch 0. Raise low, or add log = false.")
    return low if low == high else Range(low, high, log, start.integer)


def _rates(where: str, given: Any) -> NamedSets | list[float]:
    def one_set(place: str, rates: Any) -> list[float]:
        if not isinstance(rates, list | tuple) or not 1 <= len(rates) <= MAX_RATES:
            raise InputError(f"{place} must be a list of 1 to {MAX_RATES} learning rates (got {rates!r:.80})")
        return [_number(place, rate, _POSITIVE) for rate in rates]

    if not isinstance(given, Mapping):
        return one_set(where, given)
    if not 1 <= len(given) <= MAX_SETS:
        raise InputError(f"{where} must name 1 to {MAX_SETS} sets of learning rates (got {len(given)})")
    sets = {name: one_set(f"{where}.{name}", rates) for name, rates in given.items()}
    return NamedSets(sets) if len(sets) > 1 else next(iter(sets.values()))
