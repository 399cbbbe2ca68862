"""Reads `--config FILE.toml`."""

import tomllib
from pathlib import Path
from typing import Any

from study.config.errors import InputError
from study.config.settings import CODE_KEYS, NAMED_DATASETS, each_optimizer

MAX_BYTES = 1_000_000


def read_config(path: Path) -> dict[str, Any]:
    try:
        with path.expanduser().open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES:,} bytes, which is too large for a configuration")
        table = tomllib.loads(raw.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    values: dict[str, Any] = {}
    for spelt, value in table.items():
        key = spelt.replace("-", "_")
        if key in values:
            raise InputError(f"{path} gives {key} twice")
        values[key] = _beside(path.expanduser().parent, key, value)
    for table in classes.values() if isinstance(classes := values.get("optimizers"), dict) else ():
        if isinstance(table, dict) and "class" in table:
            table["class"] = _beside(path.expanduser().parent, "class", table["class"])
    return values


def _beside(folder: Path, key: str, value: Any) -> Any:
    """The path of data or code is relative to the file."""
    if key == "optimizer" and isinstance(value, str | list):
        return [_beside(folder, "class", one) for one in each_optimizer(value)]
    if not isinstance(value, str):
        return value
    is_code = key in (*CODE_KEYS, "class", "objective", "sampler") and ".py:" in value
    is_data = key == "data_dir" or (key == "dataset" and value not in NAMED_DATASETS and ":" not in value)
    return str(folder / Path(value).expanduser()) if is_code or is_data else value
