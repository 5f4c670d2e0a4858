"""Child processes, and ports for them."""

import random
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from .common import LOOPBACK, BenchError

Command = Sequence[str | Path]


def run(command: Command, *, timeout: float = 300, env: Mapping[str, str] | None = None) -> str:
    """Runs a command to its end, and returns its standard output."""
    name = Path(command[0]).name
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=env, check=False)
    except FileNotFoundError:
        raise BenchError(f"{name} is needed, and was not found") from None
    except subprocess.TimeoutExpired:
        raise BenchError(f"{name} did not finish in {timeout:.0f} s") from None
    if done.returncode:
        raise BenchError(f"{name} failed: {(done.stdout + done.stderr).strip()[-2000:]}")
    return done.stdout


def free_addresses(count: int) -> list[str]:
    """The ports are below the ephemeral range, so that no client takes one while its node is down."""
    found: list[str] = []
    for port in random.sample(range(20_000, 32_000), 1_000):
        with socket.socket() as probe:
            try:
                probe.bind((LOOPBACK, port))
            except OSError:
                continue
        found.append(f"{LOOPBACK}:{port}")
        if len(found) == count:
            return found
    raise BenchError("cannot find free ports")


class Process:
    """A server that can be killed and started again, with its output in a log."""

    def __init__(self, command: Command, log: Path, env: Mapping[str, str] | None = None) -> None:
        self._command, self._log, self._env = command, log, env
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        """Fails with the end of the log if the process has exited."""
        if self._child is None or self._child.poll() is not None:
            raise BenchError(f"{self._log.stem} is not running: {self._log.read_text(errors='replace')[-1000:]}")
        return self._child.pid

    def start(self) -> None:
        with self._log.open("ab") as log:
            self._child = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self._log.parent, env=self._env
            )

    def kill(self) -> None:
        if self._child:
            self._child.kill()
            self._child.wait()
            self._child = None
