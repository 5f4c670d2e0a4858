"""Talks to a peer's load driver: a line of name=value pairs in, a line of JSON out."""

import json
import select
import subprocess
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..common import RECORD_BYTES, BenchError, Figures, Settings
from ..processes import Command, Process
from .base import FAILOVER_LOAD, Shape

_PATIENCE = 240


class Driver:
    def __init__(self, command: Command, log: Path) -> None:
        self._log = log
        with log.open("ab") as errors:
            pipe = subprocess.PIPE
            self._child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, bufsize=0)

    def ask(self, line: str) -> Any:
        assert self._child.stdin and self._child.stdout
        if self._child.poll() is None:
            self._child.stdin.write(f"{line}\n".encode())
        if not select.select([self._child.stdout], [], [], _PATIENCE)[0]:
            self.close()
            raise BenchError(f"the driver did not answer in {_PATIENCE} s")
        if not (answer := self._child.stdout.readline()):
            raise BenchError(f"the driver has ended: {self._log.read_text(errors='replace')[-1000:]}")
        reply = json.loads(answer)
        if "error" in reply:
            raise BenchError(reply["error"])
        return reply

    def append(self, shape: Shape, tuning: Settings, warmup: float, seconds: float) -> Figures:
        return dict(self._load("append", shape, {**tuning, **_times(warmup, seconds)}))

    def commits(self, shape: Shape, tuning: Settings, warmup: float, seconds: float) -> Figures:
        return dict(self._load("commits", shape, {**tuning, **_times(warmup, seconds)}))

    def read(self, fill: Shape, tuning: Settings, records: int) -> Figures:
        return dict(self._load("consume", fill, {**tuning, "records": records}))

    def failover(self, tuning: Settings, nodes: Mapping[str, Process]) -> tuple[Figures, Process]:
        """Also returns the node that it killed."""
        victim = nodes[self._load("failover", FAILOVER_LOAD, tuning)["leader"]]
        victim.kill()
        return self.ask("killed"), victim

    def _load(self, verb: str, shape: Shape, values: Settings) -> Any:
        pairs = {**asdict(shape), "size": RECORD_BYTES, **values}
        words = [f"{name}={value}" for name, value in pairs.items() if value is not None]
        return self.ask(" ".join([verb, *words]))

    def close(self) -> None:
        self._child.kill()
        self._child.wait()


def _times(warmup: float, seconds: float) -> Settings:
    return {"warmup_ms": round(warmup * 1000), "measure_ms": round(seconds * 1000)}
