"""What the run was measured on."""

import os
import platform
from datetime import UTC, datetime
from pathlib import Path


def filesystem(path: Path) -> str:
    mounts = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
    kinds = {point: kind for _, point, kind, *_ in mounts if path.resolve().is_relative_to(point)}
    return kinds[max(kinds, key=len)]


def describe(data: Path) -> dict[str, object]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "cpu": next(models, platform.machine()),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30, 1),
        "kernel": platform.release(),
        "filesystem": filesystem(data),
        "load_average_before": os.getloadavg()[0],
    }
