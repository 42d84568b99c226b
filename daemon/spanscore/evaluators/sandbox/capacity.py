"""The CPU and memory that this process may really use: the container's, not the host's."""

import math
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

_MB = 2**20
_KEPT_FOR_DAEMON = 384 * _MB
_WORKER_OVERHEAD = 48 * _MB
_MOST_WORKERS = 64


@dataclass(frozen=True)
class Capacity:
    cores: int
    memory: int

    def workers(self, memory_each: int) -> int:
        """How many workers fit if all reach their memory limit. The pool keeps only `cores` of them busy."""
        spare = self.memory - max(_KEPT_FOR_DAEMON, self.memory // 4)
        return max(1, min(spare // (memory_each + _WORKER_OVERHEAD), max(_MOST_WORKERS, self.cores)))

    def weight(self, memory: int, usual_memory: int) -> float:
        """How many of the usual workers one with `memory` counts as."""
        return max(1, self.workers(usual_memory) / self.workers(memory))


def container_capacity(root: Path = Path("/")) -> Capacity:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for group in _groups(root):
        v1_quota = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        if len(quota := _numbers(group / "cpu.max") or v1_quota) == 2:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
        memory = min([memory, *_numbers(group / "memory.max"), *_numbers(group / "memory.limit_in_bytes")])
    return Capacity(cores, memory)


def _groups(root: Path) -> Iterator[Path]:
    """Our cgroups and their ancestors, since any of them may hold the limit."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        for mount in {"", "cpu", "memory"}.intersection(controllers.split(",")):  # v2 names none.
            # A container often sees its own group mounted as the root, which is the last ancestor.
            yield from (root / "sys/fs/cgroup" / mount / ancestor for ancestor in (group, *group.parents))


def _numbers(file: Path) -> list[int]:
    """Leaves out "max" and -1, which mean no limit."""
    return [int(word) for word in _text(file).split() if word.isdecimal()]


def _text(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
