"""How much more of the host's memory this process may take."""

import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
# By the controller's name in /proc/self/cgroup: the files of the limit and the use, and the part that is only cache.
_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def available_bytes() -> int:
    return max(0, min(psutil.virtual_memory().available, *_under_process_limits(), *_under_cgroups()))


def _under_process_limits() -> Iterator[int]:
    used = psutil.Process().memory_info()
    for kind, size in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, getattr(used, "data", 0))):
        limit = resource.getrlimit(kind)[0]
        yield sys.maxsize if limit == resource.RLIM_INFINITY else limit - size


def _under_cgroups(membership: Path = Path("/proc/self/cgroup")) -> Iterator[int]:
    """Slurm's and containers' limits, which may be on any group above this process's own."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, group = line.split(":", 2)
        for folder in (Path(group), *Path(group).parents) if controller in _FILES else ():
            limit, use, cached = _FILES[controller]
            with suppress(OSError, ValueError, KeyError):  # a limit reads "max" when there is none
                place = _CGROUPS / controller / folder.relative_to("/")
                statistics = dict(map(str.split, (place / "memory.stat").read_text().splitlines()))
                yield int((place / limit).read_text()) - int((place / use).read_text()) + int(statistics[cached])
