"""NATS JetStream."""

import json
from pathlib import Path

from .. import install, web
from ..common import Figures, Settings, wait_until
from ..processes import free_addresses, run
from .base import NODES, Deployment, Shape
from .driver import Driver

JETSTREAM: dict[str, Settings] = {"nats-durable": {"sync_interval": "always"}, "nats-shipped": {}}
CLIENT: dict[str, Settings] = {
    "single": {"publish": "sync"},
    "batches": {"publish": "async"},
    "read": {"publish": "async", "pull_messages": 4096},
    "failover": {"publish": "retry", "ack_wait_ms": 100, "retry_pause_ms": 10},
}
# One lane, so that the records are stored in the order that the reader expects.
_FILL = Shape(1, batch=2048)


class Nats(Deployment):
    def __init__(self, system: str) -> None:
        super().__init__([system])
        self._jetstream = JETSTREAM[system]
        self._driver: Driver | None = None

    @property
    def driver(self) -> Driver:
        assert self._driver
        return self._driver

    def install(self) -> None:
        install.nats()

    def settings(self) -> dict[str, object]:
        modules = (line.split() for line in run(["go", "version", "-m", install.NATS_DRIVER]).splitlines())
        return {
            "version": run([install.NATS_SERVER, "--version"]).strip(),
            "client_modules": {words[1]: words[2] for words in modules if words[0] == "dep"},
            "jetstream": self._jetstream,
            "stream": {"storage": "file", "replicas": len(NODES)},
            "consumer": {"ack_policy": "none", "replicas": 1, "memory_storage": True},
            "client": CLIENT,
        }

    def start(self, folder: Path) -> None:
        addresses = free_addresses(9)
        clients, routes, monitors = addresses[:3], addresses[3:6], addresses[6:]
        for name, client, route, monitor in zip(NODES, clients, routes, monitors, strict=True):
            config = {
                "server_name": name,
                "listen": client,
                "http": monitor,
                "jetstream": {"store_dir": str(folder / name), **self._jetstream},
                "cluster": {"name": "bench", "listen": route, "routes": [f"nats://{each}" for each in routes]},
            }
            path = folder / f"{name}.conf"
            path.write_text(json.dumps(config, indent=2))
            self.launch(name, [install.NATS_SERVER, "-c", path], folder)
        wait_until("NATS", lambda: bool(self.pids()) and all(web.answers(each, "/healthz") for each in monitors))
        self._driver = Driver([install.NATS_DRIVER, ",".join(clients)], folder / "driver.log")

    def stop(self) -> None:
        if self._driver:
            self._driver.close()
        super().stop()

    def append(self, system: str, shape: Shape, warmup: float, seconds: float) -> Figures:
        return self.driver.append(shape, CLIENT["batches" if shape.batch > 1 else "single"], warmup, seconds)

    def read(self, system: str, records: int) -> Figures:
        return self.driver.read(_FILL, CLIENT["read"], records)

    def failover(self, system: str) -> Figures:
        return self.driver.failover(CLIENT["failover"], self.nodes)[0]
