"""The flags, the exit and the scratch folder that both commands share."""

import argparse
import resource
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from . import machine
from .common import ROOT, BenchError


def enter(main: Callable[[], int]) -> None:
    # An exception unwinds through everything that stops a process or removes its data.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        sys.exit(main())
    except (BenchError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted")


def parser(description: str) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    built = ROOT.parent.parent / "target/release/waxwing"
    flags.add_argument("--binary", type=Path, default=built, help="a release build of waxwing")
    flags.add_argument("--dir", type=Path, default=ROOT / "results", help="a folder on the disk to measure")
    flags.add_argument("--out", type=Path, default=ROOT / "results", help="where the results go")
    return flags


def add_list(flags: argparse.ArgumentParser, name: str, known: Collection[str]) -> None:
    def parse(text: str) -> list[str]:
        chosen = text.split(",")
        if unknown := set(chosen).difference(known):
            raise argparse.ArgumentTypeError(f"unknown: {', '.join(unknown)}; choose from {', '.join(known)}")
        return [each for each in known if each in chosen]

    flags.add_argument(name, type=parse, default=",".join(known), metavar="A,B", help="which to run")


def between(least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= float(text) <= most:
            raise argparse.ArgumentTypeError(f"must be from {least} to {most}")
        return float(text)

    return number


@contextmanager
def scratch(parent: Path, needs_bytes: float = 0) -> Iterator[Path]:
    parent.mkdir(parents=True, exist_ok=True)
    if machine.filesystem(parent) in ("tmpfs", "ramfs"):
        raise BenchError(f"{parent} is in memory, where fsync costs nothing; give --dir on a disk")
    if shutil.disk_usage(parent).free < needs_bytes:
        raise BenchError(f"{parent} needs {needs_bytes / 1e9:.0f} GB free; give another --dir or a smaller run")
    with tempfile.TemporaryDirectory(prefix="data-", dir=parent) as folder:
        yield Path(folder).resolve()
