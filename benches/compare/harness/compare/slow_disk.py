"""A slow disk for any product, made by holding up every sync of its nodes."""

import sys
from pathlib import Path

from ..common import Figures
from ..processes import run

SYNC_DELAY_MS = 2
WRAPPER = [sys.executable, "-I", str(Path(__file__).with_name("delay_syncs.py")), str(SYNC_DELAY_MS)]

_TIME_SYNCS = """
import os, statistics, sys, timeit
fd = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT)
times = timeit.repeat(lambda: (os.pwrite(fd, bytes(4096), 0), os.fdatasync(fd)), number=1, repeat=100)
print(statistics.median(times) * 1000)
"""


def measure(folder: Path) -> Figures:
    """Times syncs under the wrapper, which adds a little of its own to the delay."""
    milliseconds = run([*WRAPPER, sys.executable, "-c", _TIME_SYNCS, folder / "slow-syncs"])
    return {"slowed_sync_p50_ms": float(milliseconds)}
