"""How much main memory this process may use."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By the controller that a membership names: none in version 2 of control groups.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def available_memory() -> int:
    """The machine's memory, or what a container, systemd or Slurm allows of it."""
    return min([psutil.virtual_memory().total, *_group_limits(), *_slurm_limits()])


def _group_limits() -> Iterator[int]:
    """Those of this process's control group, and of every group above it."""
    lines = _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else []
    for _, controller, place in (line.split(":", 2) for line in lines):
        if controller in _LIMIT_FILES:
            own = PurePosixPath(place.lstrip("/"))
            for group in (own, *own.parents):
                path = _GROUPS / controller / group / _LIMIT_FILES[controller]
                if os.access(path, os.R_OK) and (text := path.read_text().strip()).isdigit():
                    yield int(text)


def _slurm_limits() -> list[int]:
    """Slurm may enforce them by watching the job, with no control group. 0 means all."""
    names = ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE")
    texts = (os.environ.get(name, "") for name in names)
    per_node, per_cpu, cpus = (int(text) if text.isdecimal() else 0 for text in texts)
    return [megabytes * 2**20 for megabytes in (per_node, per_cpu * cpus) if megabytes]
