"""The samples of a run, and the figures that are reported from them."""

import statistics
from dataclasses import dataclass, field

from ..common import Figures

SYSTEMS = {
    "waxwing": "Waxwing",
    "kafka-durable": "Kafka durable",
    "nats-durable": "NATS durable",
    "kafka-shipped": "Kafka as shipped",
    "nats-shipped": "NATS as shipped",
}
DURABLE = ("kafka-durable", "nats-durable")
SHIPPED = ("kafka-shipped", "nats-shipped")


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
MANY = Metric("many", "records_per_second", "64 in flight", "records/s")
BATCHES = Metric("batches", "records_per_second", "8 in flight, 256 records each", "records/s")
RANGES = Metric("ranges", "records_per_second", "64 in flight over 64 ranges", "records/s")
READ = Metric("read", "records_per_second", "Reading from the start", "records/s")
READ_JSON = Metric("read-json", "records_per_second", "Reading from the start as JSON", "records/s")
SEAL = Metric("seal", "p50_ms", "Seal and roll, p50", "ms")
GAP = Metric("failover", "gap_ms", "Write gap after kill -9", "ms")
PEAK = Metric("memory", "peak_anonymous_mib", "Peak anonymous memory", "MiB")
IDLE = Metric("memory", "idle_resident_mib", "Resident memory when idle", "MiB")
RESTED = Metric("memory", "after_load_resident_mib", "Resident memory after the load", "MiB")
METRICS = (ONE_P50, ONE_P99, MANY, BATCHES, RANGES, READ, READ_JSON, SEAL, GAP, PEAK, IDLE, RESTED)

BANDWIDTH = Metric("disk", "mib_per_second", "Write bandwidth", "MiB/s")
DISK_METRICS = (
    Metric("disk", "append_sync_p50_ms", "Append and fdatasync, p50", "ms"),
    Metric("disk", "append_sync_p99_ms", "Append and fdatasync, p99", "ms"),
    Metric("disk", "overwrite_sync_p50_ms", "Overwrite and fdatasync, p50", "ms"),
    BANDWIDTH,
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

    def best(self, systems: tuple[str, ...], metric: Metric) -> float | None:
        """None unless every one of them was measured, since the missing one may be the best."""
        medians = [median for system in systems if (median := self.median(system, metric)) is not None]
        if len(medians) < len(systems):
            return None
        return max(medians) if metric.higher_is_better else min(medians)
