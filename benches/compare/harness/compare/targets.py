"""What Waxwing aims for, checked against the medians."""

import operator
from dataclasses import dataclass, replace

from . import results as r
from .results import SHIPPED, Metric, Results

_HOLDS = {"at most": operator.le, "at least": operator.ge, "below": operator.lt}


@dataclass(frozen=True)
class Verdict:
    """`value` is Waxwing's median, over that of `against` unless it is a plain limit. None means not measured."""

    title: str
    against: str
    relation: str
    bound: float
    value: float | None
    met: bool | None


def targets(results: Results) -> list[Verdict]:
    def outright(metric: Metric, relation: str, bound: float) -> Verdict:
        return _judge(results, metric, f"a limit in {metric.unit}", 1, relation, bound)

    def against_own(metric: Metric, name: str, other: Metric, relation: str, bound: float) -> Verdict:
        return _judge(results, metric, name, results.median("waxwing", other), relation, bound)

    def against_shipped(metric: Metric, relation: str, bound: float) -> Verdict:
        return _judge(results, metric, "best peer as shipped", results.best(SHIPPED, metric), relation, bound)

    return [
        outright(r.BATCH_SYNCS, "below", 1.5),
        outright(r.SEAL_SYNCS, "below", 4),
        outright(r.SEAL_APPENDS, "at most", 8),
        outright(r.PAUSE_APPENDS, "at most", 5),
        outright(r.STEADY_RATE, "at least", r.LEAST_STEADY_RATE),
        against_own(r.STEADY_P99, "own p50", r.STEADY_P50, "at most", 4),
        against_shipped(r.STEADY_P99, "below", 1),
        _judge(results, r.ONE_P99, "NATS as shipped", results.median("nats-shipped", r.ONE_P99), "at most", 1.1),
        against_shipped(r.MANY, "at least", 1.2),
        against_own(r.RANGES, "own one-range rate", r.MANY, "at least", 0.8),
        against_own(r.LINES, "own binary rate", r.BATCHES, "at least", 0.8),
        against_own(r.KEYED_JSON, "own binary rate", r.BATCHES, "at least", 0.6),
        against_own(r.READ_COLD, "direct reads", r.READ_DIRECT, "at least", 0.7),
        outright(r.FREEZE_GAP, "at most", 800),
        _never(results, r.FALSE_FAILOVERS),
        outright(r.PEAK, "at most", 160),
        outright(r.IDLE, "at most", 32),
        *_listener_targets(results),
    ]


def _listener_targets(results: Results) -> list[Verdict]:
    def judge(metric: Metric, against: str, base: float | None, relation: str, bound: float) -> Verdict:
        verdict = _judge(results, metric, against, base, relation, bound, "waxwing-kafka")
        return replace(verdict, title=f"Kafka listener: {verdict.title}")

    def against_kafka(metric: Metric, relation: str, bound: float) -> Verdict:
        return judge(metric, "Kafka as shipped", results.median("kafka-shipped", metric), relation, bound)

    return [
        against_kafka(r.ONE_P50, "at most", 1),
        against_kafka(r.ONE_P99, "at most", 1),
        against_kafka(r.MANY, "at least", 1.3),
        against_kafka(r.BATCHES, "at least", 1.2),
        against_kafka(r.READ, "at least", 1),
        against_kafka(r.RANGES, "at least", 3),
        against_kafka(r.GAP, "at most", 0.1),
        judge(r.COMMITS, "a limit in commits/s", 1, "at least", 3_000),
        judge(r.SEAL_BESIDE_COMMITS, "own with none", results.median("waxwing-kafka", r.SEAL_ALONE), "at most", 1),
        judge(r.PEAK, "a limit in MiB", 1, "below", 256),
    ]


def _never(results: Results, metric: Metric) -> Verdict:
    """Judges the worst round, since a median would hide an event that happened once."""
    summary = results.summary("waxwing", metric)
    most = summary.most if summary else None
    met = None if most is None else most == 0
    return Verdict(metric.title, "a limit on the worst round", "at most", 0, most, met)


def _judge(
    results: Results,
    metric: Metric,
    against: str,
    base: float | None,
    relation: str,
    bound: float,
    system: str = "waxwing",
) -> Verdict:
    own = results.median(system, metric)
    value = own / base if own is not None and base else None
    met = None if value is None else _HOLDS[relation](value, bound)
    return Verdict(metric.title, against, relation, bound, value, met)
