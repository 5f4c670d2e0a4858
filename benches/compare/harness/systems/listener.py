"""Waxwing's Kafka listener, driven by the same client with the same settings as Kafka."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..common import BenchError, Figures
from ..processes import free_addresses
from .java_driven import JavaDriven
from .waxwing import Waxwing

SYSTEM = "waxwing-kafka"
COMMITS_PER_SECOND = 3_000


class Listener(JavaDriven):
    def __init__(self, binary: Path, warmup_seconds: float, producers: int | None) -> None:
        super().__init__([SYSTEM], warmup_seconds, producers)
        self._waxwing = Waxwing(binary)
        self.nodes = self._waxwing.nodes

    def install(self) -> None:
        self._waxwing.install()
        super().install()

    def settings(self) -> dict[str, object]:
        return {**self._waxwing.settings(), **super().settings()}

    def start(self, folder: Path) -> None:
        brokers = free_addresses(3)
        self._waxwing.wrapper = self.wrapper
        self._waxwing.start(folder, brokers)
        self.start_driver(brokers, folder)

    def seal_beside_commits(self, count: int) -> Figures:
        """Seals on a cluster that is otherwise quiet, and then while offsets are committed at a steady rate."""
        began = time.monotonic()
        alone = self._waxwing.seal(count)
        ample_seconds = 2 * (time.monotonic() - began) + 2
        with ThreadPoolExecutor() as pool:
            load = pool.submit(self.commits, SYSTEM, 0, ample_seconds, COMMITS_PER_SECOND)
            time.sleep(1)
            beside = self._waxwing.seal(count)
            if load.done():
                raise BenchError("the commits ended before the seals did")
        rate = load.result()["records_per_second"]
        return {"alone_p50_ms": alone["p50_ms"], "beside_p50_ms": beside["p50_ms"], "commits_per_second": rate}
