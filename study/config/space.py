"""A `[space.OPTIMIZER]` table, checked and laid over the optimizer's starting ranges."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from objectives.spaces import COMPLEMENT, GEOMETRIC_RATES, MAX_RATES, METHODS, NamedSets, Range, Space
from study.errors import InputError, suggest

MAX_SETS = 100
Rule = tuple[Callable[[float], bool], str]
_POSITIVE: Rule = (lambda v: 1e-30 <= v <= 1e30, "above 0 (from 1e-30 to 1e30)")
_SHARE: Rule = (lambda v: 0 <= v < 1, "at least 0 and below 1")
_ALLOWED: dict[str, Rule] = {
    "alpha": (lambda v: 0 < v < 1, "between 0 and 1"),
    "lr_span": (lambda v: 1 <= v <= 1e30, "at least 1"),
    "n_rates": (lambda v: v == int(v) and 1 <= v <= MAX_RATES, f"a whole number from 1 to {MAX_RATES}"),
    "decay": (lambda v: 0 < v <= 1, "above 0 and at most 1"),
    "weight_decay": (lambda v: 0 <= v <= 1e30, "at least 0"),
    **dict.fromkeys(("beta", "beta1", "momentum"), _SHARE),
}
_WEIGHT_DECAY = Range(1e-6, 1e-2)


def configured_space(optimizer: str, table: Mapping[str, Any], weight_decay: Any, safeguard: bool) -> Space:
    start = METHODS[optimizer].space
    axes: dict[str, Any] = start.tuned | start.fixed | ({"safeguard": safeguard} if "safeguard" in start.fixed else {})
    sampled = {name.removeprefix(COMPLEMENT): name for name in (*start.tuned, "weight_decay")}
    known = [*sampled, *(["rates"] if "lr_max" in sampled else [])]
    if weight_decay is not None:
        axes["weight_decay"] = _axis("weight_decay", "weight_decay", weight_decay, _WEIGHT_DECAY)
    for spelt, given in table.items():
        key, where = spelt.lower().replace("-", "_"), f"space.{optimizer}.{spelt}"
        if key not in known:
            raise InputError(f"{where} is not among {', '.join(known)}{suggest(key, known)}")
        if key == "rates":
            if clash := [name for name in GEOMETRIC_RATES if name in table]:
                raise InputError(f"{where} lists H itself, so {clash[0]} cannot be given too")
            axes = {name: axis for name, axis in axes.items() if name not in GEOMETRIC_RATES}
            axes["rates"] = _rates(where, given)
        else:
            axes[sampled[key]] = _axis(where, sampled[key], given, start.tuned.get(sampled[key], _WEIGHT_DECAY))
    tuned = {name: axis for name, axis in axes.items() if isinstance(axis, Range | NamedSets)}
    fixed = {name: value for name, value in axes.items() if name not in tuned and (name, value) != ("weight_decay", 0)}
    return Space(tuned, fixed)


def _number(where: str, given: Any, rule: Rule) -> float:
    try:
        value = math.nan if isinstance(given, bool) else float(given)
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{where} must be a finite number (got {given!r:.80})")
    if not rule[0](value):
        raise InputError(f"{where} must be {rule[1]} (got {value:g})")
    return value


def _axis(where: str, name: str, given: Any, start: Any) -> Range | float:
    def sampled(value: Any, place: str) -> float:
        number = _number(place, value, _ALLOWED.get(name.removeprefix(COMPLEMENT), _POSITIVE))
        return int(number) if start.integer else round(1 - number, 15) if name.startswith(COMPLEMENT) else number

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
    low, high = (high, low) if name.startswith(COMPLEMENT) else (low, high)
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
