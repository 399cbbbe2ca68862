"""What a study measures: stored when it is created, and compared on every later launch."""

import math
from itertools import zip_longest
from typing import Any

from objectives.spaces import Choices, NamedSets, Range, Space, other_form, users_name
from study.config.errors import InputError
from study.records.studies import Definition

# The data set's name may change with its path, and the value of guessing follows from the rest.
_NOT_COMPARED = ("dataset", "guess", "signature", "response", "parameters")


def check_definition(study: str, stored: Definition, wanted: Definition) -> None:
    differences = [
        f"the data is not the {stored.dataset} that it was created with"
        if key == "data"
        else f"{key} is {getattr(stored, key)}, not {value}"
        for key, value in wanted
        if key not in _NOT_COMPARED and getattr(stored, key) != value
    ]
    if not differences and stored.parameters not in (None, wanted.parameters):
        differences.append(
            f"the code of the model has other trainable parameters: {wanted.parameters}, not {stored.parameters}"
        )
    responds_alike = stored.response is None or _close(stored.response, wanted.response or [])
    if not differences and not (_close(stored.signature, wanted.signature) and responds_alike):
        differences.append("the code of the model or the loss now gives other results")
    _refuse(study, differences, "Launch it with the same settings")


def _close(stored: list[float], wanted: list[float]) -> bool:
    """The tolerance is for another machine's rounding."""
    pairs = zip_longest(stored, wanted, fillvalue=math.nan)
    return all(math.isclose(a, b, rel_tol=1e-3, abs_tol=1e-6) for a, b in pairs)


def check_space(study: str, stored: Space, wanted: Space, widen: bool) -> Space:
    """The space to go on with."""
    before, after = stored.tuned | stored.fixed, wanted.tuned | wanted.fixed
    changed = [name for name in before | after if before.get(name) != after.get(name)]
    wider = all(_contains(after.get(name), before.get(name)) for name in changed)
    if not (wider and widen):
        differences = [
            f"{users_name(name)} is {_show(name, before.get(name))}, not {_show(name, after.get(name))}"
            for name in changed
        ]
        _refuse(study, differences, "Add --widen to keep its trials" if wider else "Launch it with the same space")
    # The stored order decides which Sobol coordinate and which category index is which.
    return Space(
        {name: wanted.tuned[name] if name in changed else axis for name, axis in stored.tuned.items()}, stored.fixed
    )


def _refuse(study: str, differences: list[str], remedy: str) -> None:
    if differences:
        raise InputError(f"in the study {study}, {'; '.join(differences)}. {remedy}, or choose another --name.")


def _contains(outer: Any, inner: Any) -> bool:
    if not (isinstance(outer, Range) and isinstance(inner, Range)):
        return False
    return outer.log == inner.log and outer.low <= inner.low and outer.high >= inner.high


def _show(name: str, axis: Any) -> str:
    if isinstance(axis, Range):
        low, high = sorted(other_form(name, end) for end in (axis.low, axis.high))
        return f"{low:.6g}..{high:.6g}{' (log)' if axis.log else ''}"
    if isinstance(axis, Choices):
        return f"one of {list(axis.values)}"
    if isinstance(axis, NamedSets):
        return f"one of {axis.sets}"
    return "unset" if axis is None else str(other_form(name, axis))
