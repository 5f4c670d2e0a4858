"""What processes use, from /proc. Each figure is that of the process that uses the most."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from .common import Figures

Pids = Sequence[int]


def _status_mib(pid: int, field: str) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith(f"{field}:")), 0)


def resident_mib(pids: Pids) -> float:
    return max(_status_mib(pid, "VmRSS") for pid in pids)


def anonymous_mib(pids: Pids) -> float:
    return max(_status_mib(pid, "RssAnon") for pid in pids)


def open_files(pids: Pids) -> float:
    return max(sum(1 for _ in os.scandir(f"/proc/{pid}/fd")) for pid in pids)


def _cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def cpu_percent(pids: Pids, seconds: float) -> float:
    before = {pid: _cpu_seconds(pid) for pid in pids}
    time.sleep(seconds)
    return max(_cpu_seconds(pid) - before[pid] for pid in pids) / seconds * 100


@contextmanager
def peaks(pids: Pids, interval: float, **gauges: Callable[[Pids], float]) -> Iterator[Figures]:
    """Samples the gauges in the background, and keeps the highest reading of each under its name."""
    highest = {name: gauge(pids) for name, gauge in gauges.items()}
    done = threading.Event()

    def sample() -> None:
        # A node's death is for the workload to report.
        with suppress(OSError):
            while not done.wait(interval):
                for name, gauge in gauges.items():
                    highest[name] = max(highest[name], gauge(pids))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield highest
    finally:
        done.set()
        sampler.join()
