"""Files that are costly to make and safe to delete: decoded data and compiled steps."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path


def folder(kind: str) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "sgd-study"
    path = Path(os.environ.get("STUDY_CACHE") or default).expanduser() / kind
    path.mkdir(parents=True, exist_ok=True)
    return path


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def made_once(path: Path, make: Callable[[Path], object]) -> Path:
    """`path`, which the first process to ask makes while the others wait. It is never seen half-written."""
    if not path.exists():
        from filelock import FileLock

        with FileLock(f"{path}.lock"):
            if not path.exists():
                partial = path.with_suffix(f".partial{path.suffix}")
                make(partial)
                with partial.open("rb+") as file:
                    os.fsync(file.fileno())
                partial.replace(path)
    return path
