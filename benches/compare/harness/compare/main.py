"""The comparison's command line, and its rounds."""

import argparse
import json
import time
from dataclasses import asdict, replace

from .. import cli, machine
from ..common import RECORD_BYTES, BenchError, progress
from ..systems.base import FAILOVER_LOAD, Deployment
from ..systems.kafka import Kafka
from ..systems.listener import Listener
from ..systems.nats import Nats
from ..systems.waxwing import Waxwing
from . import chart, disk, report, slow_disk
from .results import SYSTEMS, Results, Sample
from .workloads import ROWS, SHAPES, SLOW_SHAPES, Plan, Turn

_DISK_BYTES_PER_SECOND = 3e9


def main() -> int:
    args = _arguments()
    deployments = _deployments(args)
    for deployment in deployments:
        deployment.install()
    if args.install_only:
        return 0
    slow_deployments = _slow_deployments(args)

    seconds = args.seconds
    plan = Plan(args.rows, seconds, seconds / 4, read_records=round(50_000 * seconds), seals=round(40 * seconds))
    usual_plan = replace(plan, rows=[row for row in plan.rows if row not in SLOW_SHAPES])
    slow_plan = replace(plan, rows=[row for row in plan.rows if row in SLOW_SHAPES])
    for folder in (args.dir, args.out):
        folder.mkdir(parents=True, exist_ok=True)
    loads = {name: asdict(shape) for name, shape in {**SHAPES, **SLOW_SHAPES, "failover": FAILOVER_LOAD}.items()}
    conditions = {
        "machine": machine.describe(args.dir),
        "plan": {**asdict(plan), "record_bytes": RECORD_BYTES, "loads": loads},
        "slow_sync_delay_ms": slow_disk.SYNC_DELAY_MS,
        "settings": {",".join(deployment.systems): deployment.settings() for deployment in deployments},
    }

    results = Results(args.systems)
    began = time.monotonic()
    for number in range(1, args.rounds + 1):
        with cli.scratch(args.dir, _DISK_BYTES_PER_SECOND * (seconds + 1)) as folder:
            results.samples.append(Sample(number, "disk", "disk", disk.measure(folder, min(seconds, 4))))
            if slow_deployments:
                results.samples.append(Sample(number, "disk", "disk", slow_disk.measure(folder)))
        _round(number, deployments, usual_plan, results, args)
        _round(number, slow_deployments, slow_plan, results, args)
        elapsed = time.monotonic() - began
        # Written after every round, so that an interrupted run keeps what it had.
        document = {**conditions, "rounds": number, "elapsed_seconds": round(elapsed), **report.document(results)}
        (args.out / "compare.json").write_text(json.dumps(document, indent=2) + "\n")
        (args.out / "compare.md").write_text(report.tables(results))
        (args.out / "targets.md").write_text(report.verdicts(results))
        (args.out / "compare.svg").write_text(chart.svg(results))
        if number < args.rounds and elapsed + elapsed / number > args.minutes * 60:
            progress(f"stopping after {number} of {args.rounds} rounds: another would pass --minutes")
            break
    print(report.tables(results))
    print(report.verdicts(results))
    progress(f"wrote compare.json, compare.md, compare.svg and targets.md in {args.out}")
    return 1 if results.failures else 0


def _round(number: int, deployments: list[Deployment], plan: Plan, results: Results, args: argparse.Namespace) -> None:
    if not deployments or not plan.rows:
        return
    first = (number - 1) % len(deployments)
    for deployment in deployments[first:] + deployments[:first]:
        names = " and ".join(deployment.systems)
        progress(f"round {number}: starting {names}")
        try:
            with cli.scratch(args.dir) as folder, deployment.running(folder):
                Turn(deployment, plan, number, results).run()
        except BenchError as error:
            results.failures.append(f"round {number}, {names}: {error}")
            progress(f"{names} FAILED: {error}")


def _deployments(args: argparse.Namespace) -> list[Deployment]:
    needs_waxwing = "waxwing" in args.systems and not args.install_only
    deployments: list[Deployment] = [Waxwing(args.binary)] if needs_waxwing else []
    if "waxwing-kafka" in args.systems and not args.install_only:
        deployments.append(Listener(args.binary, args.jvm_warmup, args.kafka_producers))
    if kafkas := [system for system in args.systems if system.startswith("kafka")]:
        deployments.append(Kafka(kafkas, args.jvm_warmup, args.kafka_producers))
    return deployments + [Nats(system) for system in args.systems if system.startswith("nats")]


def _slow_deployments(args: argparse.Namespace) -> list[Deployment]:
    if not any(row in SLOW_SHAPES for row in args.rows):
        return []
    deployments = _deployments(args)
    for deployment in deployments:
        deployment.wrapper = slow_disk.WRAPPER
    return deployments


def _arguments() -> argparse.Namespace:
    flags = cli.parser("Measures Waxwing, Apache Kafka and NATS JetStream side by side.")
    cli.add_list(flags, "--systems", SYSTEMS)
    cli.add_list(flags, "--rows", ROWS)
    flags.add_argument("--rounds", type=int, choices=range(1, 100), metavar="N", default=3, help="fresh starts of each")
    flags.add_argument("--seconds", type=cli.between(0.2, 30), default=2, help="how long each load is measured")
    flags.add_argument("--jvm-warmup", type=cli.between(2, 300), default=25, help="seconds of load on a new Kafka")
    flags.add_argument("--kafka-producers", type=int, choices=range(1, 65), metavar="N", help="to share each load")
    flags.add_argument("--minutes", type=cli.between(1, 1440), default=30, help="start no round that would end later")
    flags.add_argument("--install-only", action="store_true", help="install the peers, and measure nothing")
    return flags.parse_args()
