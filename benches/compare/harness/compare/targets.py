"""What Waxwing aims for, checked against the medians."""

import operator
from dataclasses import dataclass

from ..common import MIB, RECORD_BYTES, REPLICAS
from . import results as r
from .results import DURABLE, SHIPPED, Metric, Results

_HOLDS = {"at most": operator.le, "at least": operator.ge, "below": operator.lt, "above": operator.gt}


@dataclass(frozen=True)
class Verdict:
    """`value` is Waxwing's median over that of `against`. It and `met` are None if either was not measured."""

    title: str
    against: str
    relation: str
    bound: float
    value: float | None
    met: bool | None


def targets(results: Results) -> list[Verdict]:
    def against_best(metric: Metric, relation: str, bound: float) -> Verdict:
        return _judge(results, metric, "best durable peer", results.best(DURABLE, metric), relation, bound)

    def against_own(metric: Metric, name: str, other: Metric, relation: str, bound: float) -> Verdict:
        return _judge(results, metric, name, results.median("waxwing", other), relation, bound)

    bandwidth = results.median("disk", r.BANDWIDTH)
    disk_records = bandwidth and bandwidth * MIB / (RECORD_BYTES * REPLICAS)
    return [
        against_best(r.ONE_P50, "at most", 1 / 2),
        against_best(r.ONE_P99, "at most", 1 / 3),
        against_best(r.MANY, "at least", 2),
        against_best(r.BATCHES, "at least", 1.5),
        _judge(results, r.BATCHES, "the disk, over three copies", disk_records, "at least", 1 / 2),
        against_best(r.RANGES, "at least", 4),
        against_own(r.RANGES, "own one-range rate", r.MANY, "at least", 0.6),
        _judge(results, r.READ, "best of all peers", results.best(DURABLE + SHIPPED, r.READ), "above", 1),
        against_own(r.READ_JSON, "own binary rate", r.READ, "at least", 1 / 3),
        against_own(r.SEAL, "own one-record p50", r.ONE_P50, "at most", 10),
        against_best(r.GAP, "at most", 1 / 10),
        _judge(results, r.PEAK, "256 MiB", 256, "below", 1),
        _judge(results, r.IDLE, "40 MiB", 40, "below", 1),
    ]


def stretch(results: Results) -> list[Verdict]:
    """Waxwing with fsync, against the peers without."""
    return [
        _judge(
            results,
            metric,
            "best peer as shipped",
            results.best(SHIPPED, metric),
            "at least" if metric.higher_is_better else "at most",
            1,
        )
        for metric in (r.ONE_P50, r.ONE_P99, r.MANY, r.BATCHES, r.RANGES, r.READ, r.GAP)
    ]


def _judge(results: Results, metric: Metric, against: str, base: float | None, relation: str, bound: float) -> Verdict:
    own = results.median("waxwing", metric)
    value = own / base if own is not None and base else None
    met = None if value is None else _HOLDS[relation](value, bound)
    return Verdict(metric.title, against, relation, bound, value, met)
