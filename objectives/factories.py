"""Finds the user's own code from `package.module:name` or `path/to/file.py:name`. Importable without torch."""

import importlib
import importlib.util
import re
import sys
from collections.abc import Callable
from functools import cache, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from objectives.cache import digest
from objectives.errors import TaskError, describe

Source = str | Callable[..., Any]
_REFERENCE = re.compile(r"(?P<module>.+\.py|[\w.]+):(?P<name>[^\W\d][\w.]*)")


def is_code(source: Source) -> bool:
    return callable(source) or _REFERENCE.fullmatch(source) is not None


def label(source: Source) -> str:
    """A short name for a data set, model or loss, the same wherever its files lie."""
    if callable(source):
        return getattr(source, "__name__", type(source).__name__).strip("<>")
    if match := _REFERENCE.fullmatch(source):
        return f"{Path(match['module'].removesuffix('.py')).name}.{match['name']}"
    return Path(source).expanduser().absolute().name.removesuffix(".npz")


def resolve(source: Source) -> Callable[..., Any]:
    if callable(source):
        return source
    where, _, name = source.rpartition(":")
    if not is_code(source):
        raise TaskError(f"{source!r} is neither package.module:name nor path/to/file.py:name")
    try:
        module = _import_file(Path(where).expanduser().resolve()) if where.endswith(".py") else _import_module(where)
    except Exception as error:
        raise TaskError(f"cannot import {where}: {describe(error)}") from error
    try:
        found = reduce(getattr, name.split("."), module)
    except AttributeError:
        raise TaskError(f"{where} has no {name!r}") from None
    if not callable(found):
        raise TaskError(f"{source} is a {type(found).__name__}, not a function or class")
    return found


@cache
def _import_module(name: str) -> ModuleType:
    sys.path.append(str(Path.cwd()))  # `python -m` adds it, but a console script does not
    return importlib.import_module(name)


@cache
def _import_file(path: Path) -> ModuleType:
    sys.path.append(str(path.parent))  # so that the file can import its neighbours
    spec = importlib.util.spec_from_file_location(f"_user_{digest(path)}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
