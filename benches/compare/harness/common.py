"""Paths, types and small tools that everything shares."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / ".peers"
LOOPBACK = "127.0.0.1"
RECORD_BYTES = 1024
REPLICAS = 3
MIB = 1 << 20

Figures = dict[str, float]
Settings = dict[str, str | int]

_BEGAN = time.monotonic()


class BenchError(Exception):
    """A failure that one line explains."""


def progress(message: str) -> None:
    print(f"[{time.monotonic() - _BEGAN:5.0f}s] {message}", file=sys.stderr, flush=True)


def wait_until(what: str, condition: Callable[[], bool], seconds: float = 90) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise BenchError(f"gave up waiting for {what} after {seconds:.0f} s")
        time.sleep(0.02)
