"""The command line, generated from the settings."""

import argparse
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

from study.config.errors import InputError, suggest
from study.config.file import read_config
from study.config.settings import Settings

_DATA = ("dataset", "data_dir", "image_size", "target", "task", "augment", "transform", "normalise", "stream")
_TRAINING = (
    "loss",
    "metric",
    "direction",
    "epochs",
    "batch_size",
    "average",
    "weight_decay",
    "safeguard",
    "precision",
    "seed",
)
TASK = ("optimizer", *_DATA, "model", "width", *_TRAINING)
RUNNING = ("workers", "device", "pack", "compile", "timeout", "trial_timeout", "lease_seconds", "checkpoint_seconds")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def flag(key: str) -> str:
    return "--" + key.removeprefix("as_").replace("_", "-")


def parse(command: str, about: str | None, keys: Sequence[str], arguments: Sequence[str] | None) -> Settings:
    parser = _Parser(
        f"python -m study.{command}", description=about, argument_default=argparse.SUPPRESS, allow_abbrev=False
    )
    parser.add_argument("--config", type=Path, metavar="FILE.toml", help="settings and search space; flags override it")
    keys = ("storage", "name", *keys)
    for key in keys:
        field = Settings.model_fields[key]
        default = " and ".join(field.default) if isinstance(field.default, list) else field.default
        text = f"{field.description}{'' if default is None or default is False else f' (default: {default})'}"
        if field.annotation is bool:
            parser.add_argument(flag(key), dest=key, action=argparse.BooleanOptionalAction, help=text)
        else:
            choices = "|".join(get_args(field.annotation)) if get_origin(field.annotation) is Literal else None
            action = "append" if key == "optimizer" else "store"
            parser.add_argument(flag(key), action=action, metavar=choices or key.split("_")[-1].upper(), help=text)
    parsed, unknown = parser.parse_known_args(arguments)
    if unknown:  # only up to "=", since what follows a mistyped --storage holds a password
        word = unknown[0].partition("=")[0] if unknown[0].startswith("-") else "an argument without a flag"
        raise InputError(f"{word} is not an option of {command}{suggest(word, map(flag, keys))}")
    flags = vars(parsed)
    return combine(flags.pop("config", None), flags, flag)


def combine(config: Path | None, given: Mapping[str, Any], spelling: Callable[[str], str]) -> Settings:
    """What is given directly overrides the configuration file, which overrides the environment."""
    values = environment() | (read_config(config) if config else {}) | dict(given)
    return Settings.checked(values, lambda key: spelling(key) if key in given or not config else f"{config}: {key}")


def environment() -> dict[str, str]:
    return {"storage": url} if (url := os.environ.get("STUDY_STORAGE")) else {}
