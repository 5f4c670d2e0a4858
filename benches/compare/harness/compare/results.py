"""The samples of a run, and the figures that are reported from them."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..common import Figures
from .slow_disk import SYNC_DELAY_MS

SYSTEMS = {
    "waxwing": "Waxwing",
    "waxwing-kafka": "Waxwing, by Kafka",
    "kafka-durable": "Kafka durable",
    "nats-durable": "NATS durable",
    "kafka-shipped": "Kafka as shipped",
    "nats-shipped": "NATS as shipped",
}
SHIPPED = ("kafka-shipped", "nats-shipped")
STEADY_RECORDS_PER_SECOND = 5_000
# A system that acknowledges fewer records a second than this has fallen behind the steady load.
LEAST_STEADY_RATE = 0.98 * STEADY_RECORDS_PER_SECOND


@dataclass(frozen=True)
class Metric:
    row: str
    figure: str
    title: str
    unit: str

    @property
    def higher_is_better(self) -> bool:
        return self.unit.endswith("/s")


ONE_P50 = Metric("one", "p50_ms", "One record in flight, p50", "ms")
ONE_P99 = Metric("one", "p99_ms", "One record in flight, p99", "ms")
_STEADY = f"A steady {STEADY_RECORDS_PER_SECOND:,} a second"
STEADY_P50 = Metric("steady", "p50_ms", f"{_STEADY}, p50", "ms")
STEADY_P99 = Metric("steady", "p99_ms", f"{_STEADY}, p99", "ms")
STEADY_RATE = Metric("steady", "records_per_second", f"{_STEADY}, reached", "records/s")
MANY = Metric("many", "records_per_second", "64 in flight", "records/s")
BATCHES = Metric("batches", "records_per_second", "8 in flight, 256 records each", "records/s")
RANGES = Metric("ranges", "records_per_second", "64 in flight over 64 ranges", "records/s")
LINES = Metric("lines", "records_per_second", "8 in flight, 256 lines each", "records/s")
KEYED_JSON = Metric("keyed-json", "records_per_second", "8 in flight, 256 keyed JSON records each", "records/s")
READ = Metric("read", "records_per_second", "Reading from the start", "records/s")
READ_JSON = Metric("read-json", "records_per_second", "Reading from the start as JSON", "records/s")
READ_COLD = Metric("read-cold", "mib_per_second", "A cold read", "MiB/s")
READ_DIRECT = Metric("read-cold", "direct_mib_per_second", "Direct reads of the same files", "MiB/s")
SEAL = Metric("seal", "p50_ms", "Seal and roll, p50", "ms")
SEAL_APPENDS = Metric("seal", "seal_in_appends", "Seal and roll, p50", "appends")
PAUSE_APPENDS = Metric("seal", "pause_in_appends", "A producer's pause across a roll, p50", "appends")
APPEND_SYNCS = Metric("syncs", "append", "Syncs in turn for one record", "syncs")
BATCH_SYNCS = Metric("syncs", "batch", "Syncs in turn for a batch of 1 MiB", "syncs")
SEAL_SYNCS = Metric("syncs", "seal_and_append", "Syncs in turn for a seal and the next append", "syncs")
FREEZE_GAP = Metric("freeze", "primary_gap_ms", "Write gap when the primary freezes", "ms")
FREEZE_LEADER_GAP = Metric("freeze", "leader_gap_ms", "Write gap when a primary that leads Raft freezes", "ms")
COMMITS = Metric("commits", "records_per_second", "Offset commits, by 16 groups", "commits/s")
SEAL_ALONE = Metric("seal-commits", "alone_p50_ms", "Seal and roll with no commits, p50", "ms")
SEAL_BESIDE_COMMITS = Metric("seal-commits", "beside_p50_ms", "Seal and roll beside steady commits, p50", "ms")
STEADY_COMMITS = Metric("seal-commits", "commits_per_second", "Those commits", "commits/s")
FALSE_FAILOVERS = Metric("false-failovers", "failovers", "False failovers at saturation", "count")
GAP = Metric("failover", "gap_ms", "Write gap after kill -9", "ms")
PEAK = Metric("memory", "peak_anonymous_mib", "Peak anonymous memory", "MiB")
IDLE = Metric("memory", "idle_resident_mib", "Resident memory when idle", "MiB")
RESTED = Metric("memory", "after_load_resident_mib", "Resident memory after the load", "MiB")

_SLOW = f"Syncs {SYNC_DELAY_MS} ms slower"
SLOW_ONE_P50 = Metric("slow-one", "p50_ms", f"{_SLOW}: one in flight, p50", "ms")
SLOW_ONE_P99 = Metric("slow-one", "p99_ms", f"{_SLOW}: one in flight, p99", "ms")
SLOW_MANY = Metric("slow-many", "records_per_second", f"{_SLOW}: 64 in flight", "records/s")
SLOW_BATCHES = Metric("slow-batches", "records_per_second", f"{_SLOW}: 8 in flight, 256 records each", "records/s")

COMPARED_METRICS = (
    *(ONE_P50, ONE_P99, STEADY_P50, STEADY_P99, STEADY_RATE, MANY, BATCHES, RANGES, READ, COMMITS),
    *(SLOW_ONE_P50, SLOW_ONE_P99, SLOW_MANY, SLOW_BATCHES),
    *(GAP, PEAK, IDLE, RESTED),
)

# These are measured of Waxwing alone.
OWN_METRICS = (
    *(LINES, KEYED_JSON, READ_JSON, READ_COLD, READ_DIRECT),
    *(SEAL, SEAL_APPENDS, PAUSE_APPENDS, APPEND_SYNCS, BATCH_SYNCS, SEAL_SYNCS),
    *(FREEZE_GAP, FREEZE_LEADER_GAP, FALSE_FAILOVERS),
)

LISTENER_METRICS = (SEAL_ALONE, SEAL_BESIDE_COMMITS, STEADY_COMMITS)

DISK_METRICS = (
    Metric("disk", "append_sync_p50_ms", "Append and fdatasync, p50", "ms"),
    Metric("disk", "append_sync_p99_ms", "Append and fdatasync, p99", "ms"),
    Metric("disk", "overwrite_sync_p50_ms", "Overwrite and fdatasync, p50", "ms"),
    Metric("disk", "slowed_sync_p50_ms", "Overwrite and fdatasync as slowed for the slow rows, p50", "ms"),
    Metric("disk", "mib_per_second", "Write bandwidth", "MiB/s"),
)


@dataclass(frozen=True)
class Sample:
    round: int
    system: str
    row: str
    figures: Figures


@dataclass(frozen=True)
class Summary:
    median: float
    least: float
    most: float
    rounds: int


@dataclass
class Results:
    systems: list[str]
    samples: list[Sample] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def summary(self, system: str, metric: Metric) -> Summary | None:
        taken = (s.figures for s in self.samples if (s.system, s.row) == (system, metric.row))
        values = [figures[metric.figure] for figures in taken if metric.figure in figures]
        return Summary(statistics.median(values), min(values), max(values), len(values)) if values else None

    def median(self, system: str, metric: Metric) -> float | None:
        summary = self.summary(system, metric)
        return summary.median if summary else None

    def fell_behind(self, system: str, metric: Metric) -> bool:
        """Whether this is a latency at a rate that was not reached, and so grows with the length of the load."""
        if metric not in (STEADY_P50, STEADY_P99):
            return False
        reached = self.median(system, STEADY_RATE)
        return reached is not None and reached < LEAST_STEADY_RATE

    def best(self, systems: Sequence[str], metric: Metric) -> float | None:
        """None unless every one of them was measured, since the missing one may be the best."""
        medians = [median for system in systems if (median := self.median(system, metric)) is not None]
        if len(medians) < len(systems):
            return None
        return max(medians) if metric.higher_is_better else min(medians)
