"""One deployment's turn in a round."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from .. import usage
from ..common import BenchError, Figures, progress
from ..systems.base import Deployment, Shape
from ..systems.java_driven import JavaDriven
from ..systems.listener import Listener
from ..systems.waxwing import Waxwing
from ..text import number
from .results import STEADY_RECORDS_PER_SECOND, Results, Sample

SHAPES = {
    "one": Shape(1),
    "steady": Shape(64, rate=STEADY_RECORDS_PER_SECOND),
    "many": Shape(64),
    "batches": Shape(8, batch=256),
    "ranges": Shape(64, partitions=64),
}
# These run on clusters of their own, whose syncs are slowed.
SLOW_SHAPES = {f"slow-{row}": SHAPES[row] for row in ("one", "many", "batches")}
_TEXT_BODIES = {"lines": ["--format=lines"], "keyed-json": ["--format=json", "--keyed"]}
_READS = ("read", "read-json", "read-cold")
_FAULTS = ("false-failovers", "freeze", "failover")
ROWS = (*SHAPES, *_TEXT_BODIES, *_READS, "commits", "seal-commits", "seal", "syncs", "memory", *_FAULTS, *SLOW_SHAPES)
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
        if row in SLOW_SHAPES:
            return partial(deployment.append, system, SLOW_SHAPES[row], plan.warmup_seconds, plan.seconds)
        workloads: dict[str, Callable[[], Figures]] = {
            "read": partial(deployment.read, system, plan.read_records),
            "memory": partial(self._memory, system),
            "failover": partial(deployment.failover, system),
        }
        if isinstance(deployment, JavaDriven):
            workloads["commits"] = partial(deployment.commits, system, plan.warmup_seconds, plan.seconds)
        if isinstance(deployment, Listener):
            workloads["seal-commits"] = partial(deployment.seal_beside_commits, plan.seals)
        if isinstance(deployment, Waxwing):
            workloads["read-json"] = partial(deployment.read, system, plan.read_records, "json")
            workloads["seal"] = partial(deployment.seal, plan.seals)
            workloads["read-cold"] = partial(deployment.read_cold, plan.read_records)
            workloads["syncs"] = deployment.count_syncs
            workloads["false-failovers"] = partial(self._false_failovers, deployment)
            workloads["freeze"] = deployment.freeze
            batches = partial(deployment.append, system, SHAPES["batches"], plan.warmup_seconds, plan.seconds)
            for name, bodies in _TEXT_BODIES.items():
                workloads[name] = partial(batches, bodies)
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

    def _false_failovers(self, waxwing: Waxwing) -> Figures:
        """No node of this cluster has been harmed, so any failover since it started was a false one."""
        if not self._peaks["waxwing"]:
            self._append("waxwing", "batches")
        return {"failovers": waxwing.failovers()}

    def _resident_at_rest(self) -> float:
        time.sleep(_REST_SECONDS)
        return usage.resident_mib(self._deployment.pids())
