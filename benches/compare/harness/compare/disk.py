"""The disk's own speed."""

import errno
import mmap
import os
import statistics
import time
from pathlib import Path

from ..common import MIB, Figures

_PAGE = 4096
_SYNCS = 500
_CHUNK = 8 * MIB
_MOST_BYTES = 2048 * MIB


def measure(folder: Path, seconds: float) -> Figures:
    with (folder / "syncs").open("wb", buffering=0) as file:
        appends = _sync_times(file.fileno())
        overwrites = _sync_times(file.fileno())
    ways = {"buffered_mib_per_second": _bandwidth(folder / "buffered", 0, seconds / 2)}
    try:
        ways["direct_mib_per_second"] = _bandwidth(folder / "direct", os.O_DIRECT, seconds / 2)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
    return {
        "append_sync_p50_ms": statistics.median(appends),
        "append_sync_p99_ms": statistics.quantiles(appends, n=100)[98],
        "overwrite_sync_p50_ms": statistics.median(overwrites),
        "mib_per_second": max(ways.values()),
        **ways,
    }


def _sync_times(fd: int) -> list[float]:
    """Writes pages from the start of the file, each followed by fdatasync."""
    page, times = os.urandom(_PAGE), []
    for index in range(_SYNCS):
        began = time.perf_counter()
        os.pwrite(fd, page, index * _PAGE)
        os.fdatasync(fd)
        times.append((time.perf_counter() - began) * 1000)
    return times


def _bandwidth(path: Path, flags: int, seconds: float) -> float:
    # A mapping is aligned, as direct I/O needs.
    with mmap.mmap(-1, _CHUNK) as chunk:
        chunk.write(os.urandom(_CHUNK))
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o600)
        try:
            began, written = time.perf_counter(), 0
            while written < _MOST_BYTES and time.perf_counter() - began < seconds:
                written += os.write(fd, chunk)
                os.fdatasync(fd)
            return written / MIB / (time.perf_counter() - began)
        finally:
            os.close(fd)
