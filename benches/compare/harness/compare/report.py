"""The results as tables and as JSON."""

from dataclasses import asdict

from ..text import number, table
from .results import DISK_METRICS, METRICS, SYSTEMS, Metric, Results
from .targets import Verdict, stretch, targets


def tables(results: Results) -> str:
    def figures(head: str, metrics: tuple[Metric, ...], systems: list[str]) -> list[list[str]]:
        rows = [[f"{m.title} ({m.unit})", *(_cell(results, system, m) for system in systems)] for m in metrics]
        return [[head, *(SYSTEMS.get(s, "Measured") for s in systems)], *(r for r in rows if set(r[1:]) != {"-"})]

    parts = [
        figures("Median (least to most)", METRICS, results.systems),
        figures("The disk", DISK_METRICS, ["disk"]),
        _verdicts("Target", targets(results)),
        _verdicts("With fsync, against peers without", stretch(results)),
    ]
    failures = [f"Failed: {failure}" for failure in results.failures]
    return "\n\n".join([*(table(rows) for rows in parts if len(rows) > 1), *failures]) + "\n"


def document(results: Results) -> dict[str, object]:
    return {
        "summary": [
            {"system": system, **asdict(metric), **asdict(summary)}
            for metric in METRICS + DISK_METRICS
            for system in [*results.systems, "disk"]
            if (summary := results.summary(system, metric))
        ],
        "targets": list(map(asdict, targets(results))),
        "stretch": list(map(asdict, stretch(results))),
        "failures": results.failures,
        "samples": list(map(asdict, results.samples)),
    }


def _cell(results: Results, system: str, metric: Metric) -> str:
    summary = results.summary(system, metric)
    if summary is None:
        return "-"
    spread = f" ({number(summary.least)} to {number(summary.most)})" if summary.rounds > 1 else ""
    return number(summary.median) + spread


def _verdicts(head: str, verdicts: list[Verdict]) -> list[list[str]]:
    if all(verdict.met is None for verdict in verdicts):
        return []
    outcome = {True: "met", False: "MISSED", None: "not measured"}
    rows = [[v.title, v.against, number(v.value), f"{v.relation} {number(v.bound)}", outcome[v.met]] for v in verdicts]
    return [[head, "Against", "Ratio", "Must be", "Result"], *rows]
