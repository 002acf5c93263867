"""How many processors and how much memory this process may really use."""

from __future__ import annotations

import functools
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

ROOT = Path("/")


def processors() -> int:
    """The processors that the affinity mask and any CPU quota leave."""
    if hasattr(os, "sched_getaffinity"):
        count = len(os.sched_getaffinity(0))
    else:
        count = os.cpu_count() or 1
    return math.ceil(min(count, _cpu_quota(ROOT)))


def memory() -> float:
    """In bytes: the least of physical memory, any control group's limit, and ``ulimit -v``."""
    return min(_physical_memory(), _memory_quota(ROOT), _free_address_space())


@functools.cache
def _physical_memory() -> float:
    import psutil

    return psutil.virtual_memory().total


def _free_address_space() -> float:
    if sys.platform == "win32":
        return math.inf
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit == resource.RLIM_INFINITY:
        return math.inf
    import psutil

    return max(0, limit - psutil.Process().memory_info().vms)


@functools.cache
def _memory_quota(root: Path) -> float:
    limits = [math.inf]
    for group in _control_groups(root, "memory"):
        limits += _numbers(group / "memory.max")
        limits += _numbers(group / "memory.limit_in_bytes")
    return min(limits)


@functools.cache
def _cpu_quota(root: Path) -> float:
    """In processors."""
    shares = [math.inf]
    for group in _control_groups(root, "cpu"):
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        match _numbers(group / "cpu.max") or version_1:
            case [quota, period]:
                shares.append(quota / period)
    return min(shares)


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's groups and of their ancestors, whose limits all apply."""
    groups = {}
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            groups["cgroup2"] = PurePosixPath(path)
        elif controller in controllers.split(","):
            groups["cgroup"] = PurePosixPath(path)
    for line in _text(root / "proc/self/mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind = filesystem.partition(" ")[0]
        options = filesystem.rpartition(" ")[2].split(",")
        if kind not in groups or (kind == "cgroup" and controller not in options):
            continue
        # A container may see only a subtree of the hierarchy.
        subtree, mount_point = map(_unescaped, mount.split()[3:5])
        if groups[kind].is_relative_to(subtree):
            group = groups[kind].relative_to(subtree)
            for folder in (group, *group.parents):
                yield root / mount_point.lstrip("/") / folder


def _unescaped(field: str) -> str:
    """The mount table writes spaces and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _numbers(path: Path) -> list[int]:
    """The numbers in a file, without "max" and -1, which stand for no limit."""
    return [int(word) for word in _text(path).split() if word.isdecimal()]


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:  # not Linux, or a controller that is not in use
        return ""
