"""Waxwing, driven by its own `bench` commands."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import web
from ..common import MIB, RECORD_BYTES, REPLICAS, BenchError, Figures, wait_until
from ..processes import free_addresses, run
from .base import FAILOVER_LOAD, NODES, Deployment, Shape

# Other WAXWING_* variables reach the nodes, so that a setting can be tried. These would lead off the local cluster.
_WITHHELD = ("URL", "JOIN", "CONFIG", "ADVERTISE", "TOKEN", "ADMIN", "CLUSTER_SECRET", "TLS")
_ENV = {
    name: value for name, value in os.environ.items() if not name.startswith(tuple(f"WAXWING_{w}" for w in _WITHHELD))
}
# Slow enough that all else is a small part of a request's time, so that the syncs in it can be counted.
_COUNTABLE_SYNC = "20ms"
# The coordinator logs this for each segment that it seals because of a fault, but not for one of a deleted topic.
_FAILOVER_MESSAGE = "sealing at offset"


class Waxwing(Deployment):
    def __init__(self, binary: Path) -> None:
        super().__init__(["waxwing"])
        self._binary = binary.resolve()
        self.folder = Path()
        self.addresses: list[str] = []

    def install(self) -> None:
        if not self._binary.is_file():
            raise BenchError(f"{self._binary} is missing; run `cargo build --release`, or give --binary")

    def settings(self) -> dict[str, object]:
        return {
            "version": run([self._binary, "--version"]).strip(),
            "sha256": hashlib.sha256(self._binary.read_bytes()).hexdigest(),
            "environment": {name: value for name, value in _ENV.items() if name.startswith("WAXWING_")},
        }

    def start(self, folder: Path, kafka_addresses: Sequence[str | None] = (None,) * len(NODES)) -> None:
        addresses = free_addresses(6)
        self.folder, self.addresses, peers = folder, addresses[:3], addresses[3:]
        for name, http, peer, kafka in zip(NODES, self.addresses, peers, kafka_addresses, strict=True):
            flags = _flags(name=name, data_dir=folder / name, http=http, peer=peer, bootstrap=",".join(peers))
            self.launch(name, [self._binary, "serve", *flags, *_flags(kafka=kafka)], folder, _ENV)
        self.wait_until_ready()

    def wait_until_ready(self) -> None:
        def ready(address: str) -> bool:
            if not web.answers(address, "/readyz"):
                return False
            members = web.call(address, "GET", "/v1/cluster")["nodes"]
            return sum(member["alive"] for member in members) == len(NODES)

        wait_until("Waxwing", lambda: bool(self.pids()) and all(map(ready, self.addresses)))

    def append(self, system: str, shape: Shape, warmup: float, seconds: float, bodies: Sequence[str] = ()) -> Figures:
        """`bodies` are the flags that choose a form other than binary."""
        load = _flags(connections=shape.in_flight, batch=shape.batch, ranges=shape.partitions, rate=shape.rate)
        times = _flags(warmup=f"{warmup * 1000:.0f}ms", duration=f"{seconds * 1000:.0f}ms")
        report = self._bench("append", *load, *times, *bodies)
        return {**_rate(report), **_latency(report["latency"]), "retries": report["retries"]}

    def read(self, system: str, records: int, form: str = "binary") -> Figures:
        return _rate(self._bench("consume", *_flags(records=records, format=form)))

    def read_cold(self, records: int) -> Figures:
        report = self._bench("consume", "--cold", *_flags(records=records), own_cluster=True)
        return {
            **_rate(report),
            "mib_per_second": report["throughput"]["bytes_per_second"] / MIB,
            "direct_mib_per_second": report["direct_read_bytes_per_second"] / MIB,
        }

    def seal(self, count: int) -> Figures:
        report = self._bench("seal", *_flags(seals=count))
        in_appends = {name: report[name] for name in ("seal_in_appends", "pause_in_appends")}
        return {**_latency(report["seal"]), **in_appends, "verified": report["verified"]}

    def count_syncs(self) -> Figures:
        """How many syncs, one after another, a request waits for."""

        def slowed(name: str, **flags: object) -> Any:
            return self._bench(name, *_flags(slow_sync=_COUNTABLE_SYNC, **flags), own_cluster=True)

        batch = slowed("append", connections=1, batch=MIB // RECORD_BYTES, warmup="200ms", duration="2s")
        seal = slowed("seal", seals=10, interval="100ms")
        return {
            "append": seal["latency_in_syncs"],
            "batch": batch["latency_in_syncs"],
            "seal_and_append": seal["seal_and_append_in_syncs"],
        }

    def failovers(self) -> float:
        """How many segments have been failed over, by whichever node was the coordinator."""
        if "WAXWING_LOG" in _ENV:
            raise BenchError("failovers are counted in the nodes' logs, so unset WAXWING_LOG")
        logs = [(self.folder / f"{name}.log").read_text(errors="replace") for name in NODES]
        return sum(log.count(_FAILOVER_MESSAGE) for log in logs)

    def freeze(self) -> Figures:
        """The worse of two freezes of a primary that is not the Raft leader, and of two of one that is."""
        flags = _flags(mode="freeze,freeze-leader", kills=2, connections=FAILOVER_LOAD.in_flight)
        report = self._bench("failover", *flags, own_cluster=True)
        gaps = {fault["mode"]: max(fault["gaps_ms"]) for fault in report["faults"]}
        return {
            "primary_gap_ms": gaps["freeze"],
            "leader_gap_ms": gaps["freeze-leader"],
            "verified": report["verified"],
        }

    def failover(self, system: str) -> Figures:
        """The worse of two kills: of a primary that is the Raft leader, and of one that is not."""
        # `bench failover` kills only nodes that it started.
        self.stop()
        flags = _flags(mode="primary,leader", kills=1, connections=FAILOVER_LOAD.in_flight)
        report = self._bench("failover", *flags, own_cluster=True)
        gaps = {f"{fault['mode']}_gap_ms": fault["gaps_ms"][0] for fault in report["faults"]}
        return {"gap_ms": max(gaps.values()), **gaps, "verified": report["verified"]}

    def _bench(self, name: str, *flags: str, own_cluster: bool = False) -> Any:
        site = _flags(dir=self.folder) if own_cluster else _flags(url=",".join(self.addresses))
        common = _flags(record_size=RECORD_BYTES, replicas=REPLICAS)
        return json.loads(run([self._binary, "bench", name, "--json", *site, *common, *flags], env=_ENV))


def _flags(**values: object) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items() if value is not None]


def _rate(report: Any) -> Figures:
    return {"records_per_second": report["throughput"]["records_per_second"], "verified": report["verified"]}


def _latency(latency: Any) -> Figures:
    return {"p50_ms": latency["p50_ms"], "p99_ms": latency["p99_ms"]}
