"""One deployment's turn in a round."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from .. import usage
from ..common import BenchError, Figures, progress
from ..systems.base import Deployment, Shape
from ..systems.waxwing import Waxwing
from ..text import number
from .results import Results, Sample

SHAPES = {"one": Shape(1), "many": Shape(64), "batches": Shape(8, batch=256), "ranges": Shape(64, partitions=64)}
ROWS = (*SHAPES, "read", "read-json", "seal", "memory", "failover")
SATURATING = ("many", "batches", "ranges")
_REST_SECONDS = 1
_SAMPLE_SECONDS = 0.05


@dataclass(frozen=True)
class Plan:
    rows: Sequence[str]
    seconds: float
    warmup_seconds: float
    read_records: int
    seals: int


class Turn:
    def __init__(self, deployment: Deployment, plan: Plan, round_number: int, results: Results) -> None:
        self._deployment, self._plan, self._round, self._results = deployment, plan, round_number, results
        self._systems = deployment.systems[:: 1 if round_number % 2 else -1]
        self._peaks: dict[str, list[float]] = {system: [] for system in self._systems}
        self._idle: Figures = {}

    def run(self) -> None:
        if "memory" in self._plan.rows:
            self._idle = {"idle_resident_mib": self._resident_at_rest()}
        self._deployment.warm_up()
        for row in self._plan.rows:
            for system in self._systems:
                if workload := self._workload(system, row):
                    self._measure(system, row, workload)

    def _workload(self, system: str, row: str) -> Callable[[], Figures] | None:
        deployment, plan = self._deployment, self._plan
        if row in SHAPES:
            return partial(self._append, system, row)
        workloads: dict[str, Callable[[], Figures]] = {
            "read": partial(deployment.read, system, plan.read_records),
            "memory": partial(self._memory, system),
            "failover": partial(deployment.failover, system),
        }
        if isinstance(deployment, Waxwing):
            workloads["read-json"] = partial(deployment.read, system, plan.read_records, "json")
            workloads["seal"] = partial(deployment.seal, plan.seals)
        return workloads.get(row)

    def _measure(self, system: str, row: str, workload: Callable[[], Figures]) -> None:
        # No workload pays for the dirty pages of the one before.
        os.sync()
        try:
            figures = workload()
        except BenchError as error:
            self._results.failures.append(f"round {self._round}, {system}, {row}: {error}")
            progress(f"{system} {row} FAILED: {error}")
            return
        self._results.samples.append(Sample(self._round, system, row, figures))
        progress(f"{system} {row}: " + ", ".join(f"{name} {number(value)}" for name, value in sorted(figures.items())))

    def _append(self, system: str, row: str) -> Figures:
        load = partial(self._deployment.append, system, SHAPES[row], self._plan.warmup_seconds, self._plan.seconds)
        if row not in SATURATING:
            return load()
        with usage.peaks(self._deployment.pids(), _SAMPLE_SECONDS, peak_anonymous_mib=usage.anonymous_mib) as peak:
            figures = load()
        self._peaks[system].extend(peak.values())
        return {**figures, **peak}

    def _memory(self, system: str) -> Figures:
        if not self._peaks[system]:
            self._append(system, "batches")
        peak = max(self._peaks[system])
        return {**self._idle, "peak_anonymous_mib": peak, "after_load_resident_mib": self._resident_at_rest()}

    def _resident_at_rest(self) -> float:
        time.sleep(_REST_SECONDS)
        return usage.resident_mib(self._deployment.pids())
