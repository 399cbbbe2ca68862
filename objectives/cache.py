"""Files that are costly to make and safe to delete: decoded data and compiled steps."""

import hashlib
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

MOST_DATA_BYTES = 10e9
IN_USE_SECONDS, FORGOTTEN_SECONDS = 600, 30 * 86_400


def folder(kind: str) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "sgd-study"
    path = Path(os.environ.get("STUDY_CACHE") or default).expanduser() / kind
    path.mkdir(parents=True, exist_ok=True)
    return path


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def made_once(path: Path, make: Callable[[Path], object]) -> Path:
    """`path`, which the first process to ask makes while the others wait. One that was cut short is made again."""
    if not _is_whole(path):
        from filelock import FileLock

        with FileLock(f"{path}.lock"):
            if not _is_whole(path):
                partial = path.with_suffix(f".partial{path.suffix}")
                try:
                    make(partial)
                    with partial.open("rb+") as file:
                        os.fsync(file.fileno())
                    partial.replace(path)
                finally:
                    partial.unlink(missing_ok=True)
                _size_file(path).write_text(str(path.stat().st_size))
    return path


def _size_file(path: Path) -> Path:
    return Path(f"{path}.size")


def _is_whole(path: Path) -> bool:
    try:
        return _size_file(path).read_bytes() == str(path.stat().st_size).encode()
    except FileNotFoundError:
        return False


def copy_of_data(name: str, make: Callable[[Path], object]) -> Path:
    """As `made_once`. Copies that have not been used lately give way once they pass their limit together."""
    path = made_once(folder("data") / name, make)
    now, total = time.time(), 0
    os.utime(_size_file(path), (now, now))
    with suppress(FileNotFoundError):  # another launch is doing the same
        uses = [(marker.stat().st_mtime, marker.with_suffix("")) for marker in path.parent.glob("*.size")]
        for used, entry in sorted(uses, reverse=True):
            total += entry.stat().st_size if entry.exists() else 0
            if now - used > (IN_USE_SECONDS if total > MOST_DATA_BYTES else FORGOTTEN_SECONDS):
                for file in (entry, Path(f"{entry}.lock"), _size_file(entry)):
                    file.unlink(missing_ok=True)
    return path
