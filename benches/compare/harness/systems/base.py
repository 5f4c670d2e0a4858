"""What the comparison needs from a product."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..common import Figures
from ..processes import Command, Process

NODES = ("n1", "n2", "n3")


@dataclass(frozen=True)
class Shape:
    """Each of `in_flight` lanes sends `batch` records, and waits until they are acknowledged.

    With a `rate`, in records a second, the requests keep to a schedule and each is timed from when it was due.
    """

    in_flight: int
    batch: int = 1
    partitions: int = 1
    rate: int | None = None


FAILOVER_LOAD = Shape(4)


class Deployment(ABC):
    """Three nodes of one product. They serve two systems if a topic's setting is all that tells those apart."""

    def __init__(self, systems: Sequence[str]) -> None:
        self.systems = systems
        self.nodes: dict[str, Process] = {}
        # A command that each node is run under.
        self.wrapper: Command = []

    @contextmanager
    def running(self, folder: Path) -> Iterator[Self]:
        try:
            self.start(folder)
            yield self
        finally:
            self.stop()

    def pids(self) -> list[int]:
        return [node.pid for node in self.nodes.values()]

    def launch(self, name: str, command: Command, folder: Path, env: Mapping[str, str] | None = None) -> None:
        self.nodes[name] = Process([*self.wrapper, *command], folder / f"{name}.log", env)
        self.nodes[name].start()

    def stop(self) -> None:
        for node in self.nodes.values():
            node.kill()

    @abstractmethod
    def install(self) -> None: ...

    @abstractmethod
    def settings(self) -> dict[str, object]:
        """The version, and everything that is not left at its default."""

    @abstractmethod
    def start(self, folder: Path) -> None:
        """Returns once the cluster can serve."""

    def warm_up(self) -> None:  # noqa: B027
        """Only a JIT needs more than the warm-up that each workload has."""

    @abstractmethod
    def append(self, system: str, shape: Shape, warmup: float, seconds: float) -> Figures: ...

    @abstractmethod
    def read(self, system: str, records: int) -> Figures: ...

    @abstractmethod
    def failover(self, system: str) -> Figures:
        """This comes last, and may leave the cluster short of nodes."""
