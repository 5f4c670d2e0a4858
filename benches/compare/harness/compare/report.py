"""The results as tables and as JSON."""

from dataclasses import asdict

from ..text import number, table
from .results import (
    COMPARED_METRICS,
    DISK_METRICS,
    LISTENER_METRICS,
    OWN_METRICS,
    STEADY_RATE,
    SYSTEMS,
    Metric,
    Results,
)
from .targets import targets


def tables(results: Results) -> str:
    """Markdown that can be published as it is, so it has the failures and no targets."""
    parts = [
        _figures(results, "Median (least to most)", COMPARED_METRICS, results.systems),
        _figures(results, "Waxwing alone", OWN_METRICS, ["waxwing"]),
        _figures(results, "Waxwing's Kafka listener alone", LISTENER_METRICS, ["waxwing-kafka"]),
        _figures(results, "The disk", DISK_METRICS, ["disk"]),
    ]
    failures = [f"Failed: {failure}" for failure in results.failures]
    return "\n\n".join([*(table(rows) for rows in parts if len(rows) > 1), *failures]) + "\n"


def verdicts(results: Results) -> str:
    """A table of the targets, or nothing if none was measured."""
    judged = targets(results)
    if all(verdict.met is None for verdict in judged):
        return ""
    outcome = {True: "met", False: "MISSED", None: "not measured"}
    rows = [[v.title, v.against, number(v.value), f"{v.relation} {number(v.bound)}", outcome[v.met]] for v in judged]
    return table([["Target", "Against", "Measured", "Must be", "Result"], *rows]) + "\n"


def document(results: Results) -> dict[str, object]:
    return {
        "summary": [
            {"system": system, **asdict(metric), **asdict(summary)}
            for metric in COMPARED_METRICS + OWN_METRICS + LISTENER_METRICS + DISK_METRICS
            for system in [*results.systems, "disk"]
            if (summary := results.summary(system, metric))
        ],
        "targets": list(map(asdict, targets(results))),
        "failures": results.failures,
        "samples": list(map(asdict, results.samples)),
    }


def _figures(results: Results, head: str, metrics: tuple[Metric, ...], systems: list[str]) -> list[list[str]]:
    rows = [[head, *(SYSTEMS.get(system, "Measured") for system in systems)]]
    for metric in metrics:
        if not any(results.summary(system, metric) for system in systems):
            continue
        # Every system is offered the same steady rate, so that row has no winner.
        has_winner = len(systems) > 1 and metric != STEADY_RATE
        best = results.best(systems, metric) if has_winner else None
        rows.append([f"{metric.title} ({metric.unit})", *(_cell(results, system, metric, best) for system in systems)])
    return rows


def _cell(results: Results, system: str, metric: Metric, best: float | None) -> str:
    summary = results.summary(system, metric)
    if summary is None:
        return "-"
    median = number(summary.median)
    if results.fell_behind(system, metric):
        return f"{median}, fell behind"
    if median == number(best):
        median = f"**{median}**"
    spread = f" ({number(summary.least)} to {number(summary.most)})" if summary.rounds > 1 else ""
    return median + spread
