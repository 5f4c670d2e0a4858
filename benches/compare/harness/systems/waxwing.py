"""Waxwing, driven by its own `bench` commands."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from .. import web
from ..common import RECORD_BYTES, REPLICAS, BenchError, Figures, wait_until
from ..processes import Process, free_addresses, run
from .base import FAILOVER_LOAD, NODES, Deployment, Shape

# Other WAXWING_* variables reach the nodes, so that a setting can be tried. These would lead off the local cluster.
_WITHHELD = ("URL", "JOIN", "CONFIG", "ADVERTISE", "TOKEN", "ADMIN", "CLUSTER_SECRET", "TLS")
_ENV = {
    name: value for name, value in os.environ.items() if not name.startswith(tuple(f"WAXWING_{w}" for w in _WITHHELD))
}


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

    def start(self, folder: Path) -> None:
        addresses = free_addresses(6)
        self.folder, self.addresses, peers = folder, addresses[:3], addresses[3:]
        for name, http, peer in zip(NODES, self.addresses, peers, strict=True):
            flags = _flags(name=name, data_dir=folder / name, http=http, peer=peer, bootstrap=",".join(peers))
            self.launch(name, Process([self._binary, "serve", *flags], folder / f"{name}.log", _ENV))
        self.wait_until_ready()

    def wait_until_ready(self) -> None:
        def ready(address: str) -> bool:
            if not web.answers(address, "/readyz"):
                return False
            members = web.call(address, "GET", "/v1/cluster")["nodes"]
            return sum(member["alive"] for member in members) == len(NODES)

        wait_until("Waxwing", lambda: bool(self.pids()) and all(map(ready, self.addresses)))

    def append(self, system: str, shape: Shape, warmup: float, seconds: float) -> Figures:
        load = _flags(connections=shape.in_flight, batch=shape.batch, ranges=shape.partitions)
        report = self._bench(
            "append", *load, *_flags(warmup=f"{warmup * 1000:.0f}ms", duration=f"{seconds * 1000:.0f}ms")
        )
        return {**_rate(report), **_latency(report["latency"])}

    def read(self, system: str, records: int, form: str = "binary") -> Figures:
        return _rate(self._bench("consume", *_flags(records=records, format=form)))

    def seal(self, count: int) -> Figures:
        report = self._bench("seal", *_flags(seals=count))
        return {**_latency(report["seal"]), "verified": report["verified"]}

    def failover(self, system: str) -> Figures:
        """The worse of two kills: of a primary that is the Raft leader, and of one that is not."""
        # `bench failover` kills only nodes that it started.
        self.stop()
        flags = _flags(dir=self.folder, mode="primary,leader", kills=1, connections=FAILOVER_LOAD.in_flight)
        report = self._bench("failover", *flags, own_cluster=True)
        gaps = {f"{fault['mode']}_gap_ms": fault["gaps_ms"][0] for fault in report["faults"]}
        return {"gap_ms": max(gaps.values()), **gaps, "verified": report["verified"]}

    def _bench(self, name: str, *flags: str, own_cluster: bool = False) -> Any:
        site = [] if own_cluster else _flags(url=",".join(self.addresses))
        common = _flags(record_size=RECORD_BYTES, replicas=REPLICAS)
        return json.loads(run([self._binary, "bench", name, "--json", *site, *common, *flags], env=_ENV))


def _flags(**values: object) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


def _rate(report: Any) -> Figures:
    return {"records_per_second": report["throughput"]["records_per_second"], "verified": report["verified"]}


def _latency(latency: Any) -> Figures:
    return {"p50_ms": latency["p50_ms"], "p99_ms": latency["p99_ms"]}
