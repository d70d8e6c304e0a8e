"""How many cores this process may use. Python, torch and ONNX Runtime all overlook a container's CPU quota."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def usable_cores(root: Path = Path("/")) -> int:
    return max(min([len(allowed_cores()), *_quotas(root)]), 1)


def _quotas(root: Path) -> Iterator[int]:
    """The whole cores that Linux grants to this process's control group, and to each group above it."""
    groups = root / "sys/fs/cgroup"
    files = [[groups / "cpu/cpu.cfs_quota_us", groups / "cpu/cpu.cfs_period_us"]]  # version 1
    with suppress(OSError):
        group = Path((root / "proc/self/cgroup").read_text().rpartition("0::/")[2].strip())
        files += [[groups / folder / "cpu.max"] for folder in (group, *group.parents)]
    for parts in files:
        with suppress(OSError):
            quota, period = " ".join(file.read_text() for file in parts).split()
            if quota.isdigit():  # no limit is "max" or -1
                yield int(quota) // int(period)
