"""The growth command's command line and report."""

import argparse
import json
from dataclasses import asdict

from .. import cli, machine
from ..common import REPLICAS, BenchError, Figures, progress
from ..systems.waxwing import Waxwing
from ..text import number, table
from .parts import PARTS, Plan

# For each unit of a part's size, with room to spare.
_DISK_BYTES = {"data": 1.2 * REPLICAS, "segments": REPLICAS * 32_768, "topics": REPLICAS * 65_536}


def main() -> int:
    args = _arguments()
    cluster = Waxwing(args.binary)
    cluster.install()
    for folder in (args.dir, args.out):
        folder.mkdir(parents=True, exist_ok=True)
    parts: dict[str, object] = {}
    failures: list[str] = []
    document = {"machine": machine.describe(args.dir), "settings": cluster.settings(), "parts": parts}
    text = ""
    for name in args.parts:
        part, base = PARTS[name]
        size = max(round(base * args.scale), 1)
        plan = Plan((size, 10 * size), args.seconds, args.fill_seconds)
        steps: list[Figures] = []
        progress(f"growing {name}")
        try:
            with cli.scratch(args.dir, 10 * size * _DISK_BYTES.get(name, 0)) as folder, cluster.running(folder):
                for figures in part(cluster, plan):
                    steps.append(figures)
                    progress(f"measured {name}, size {len(steps)} of 2")
        except (BenchError, OSError) as error:
            failures.append(f"{name}: {error}")
            progress(f"{name} FAILED: {error}")
        parts[name] = {**asdict(plan), "figures": steps}
        text += _table(name, plan, steps)
        (args.out / "growth.json").write_text(json.dumps({**document, "failures": failures}, indent=2) + "\n")
    text += "".join(f"Failed: {failure}\n" for failure in failures)
    (args.out / "growth.md").write_text(text)
    print(text, end="")
    progress(f"wrote growth.json and growth.md in {args.out}")
    return 1 if failures else 0


def _table(name: str, plan: Plan, steps: list[Figures]) -> str:
    if not steps:
        return ""
    rows = [[name.capitalize(), *(f"Aim: {size:,}" for size in plan.sizes), "Growth"]]
    for figure, small in steps[0].items():
        large = steps[1][figure] if len(steps) > 1 else None
        rows.append([figure, number(small), number(large), number(large / small if large and small else None)])
    return table(rows) + "\n\n"


def _arguments() -> argparse.Namespace:
    flags = cli.parser("Measures Waxwing at a size, and at ten times it.")
    cli.add_list(flags, "--parts", PARTS)
    flags.add_argument("--scale", type=cli.between(0.001, 1), default=1, help="shrinks every size, for a quick check")
    flags.add_argument("--seconds", type=cli.between(0.2, 10), default=1.5, help="the length of each probe")
    flags.add_argument(
        "--fill-seconds", type=cli.between(1, 3600), default=110, help="the longest that a fill may take"
    )
    return flags.parse_args()
