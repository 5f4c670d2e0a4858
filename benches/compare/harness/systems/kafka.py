"""Apache Kafka in KRaft mode."""

import base64
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .. import install
from ..common import Figures, Settings
from ..processes import Process, free_addresses, run
from . import kafka_settings as tuned
from .base import NODES, Deployment, Shape
from .driver import Driver

_FILL = Shape(8, batch=256)
_JAVA = install.jdk_tool("java")
_BROKER_CLASSES = ["-cp", f"{install.KAFKA_LIBS}/*"]


class Kafka(Deployment):
    def __init__(self, systems: Sequence[str], warmup_seconds: float, producers: int | None) -> None:
        super().__init__(systems)
        self._warmup_seconds, self._producers = warmup_seconds, producers
        self._driver: Driver | None = None
        self._killed: Process | None = None

    @property
    def driver(self) -> Driver:
        assert self._driver
        return self._driver

    def install(self) -> None:
        install.kafka()

    def settings(self) -> dict[str, object]:
        return {
            "version": next(install.KAFKA_LIBS.glob("kafka_*.jar")).stem,
            "java": run([_JAVA, "--version"]).splitlines()[0],
            "warmup_seconds": self._warmup_seconds,
            "producers_override": self._producers,
            **{name.lower(): value for name, value in vars(tuned).items() if name.isupper() and name != "MIB"},
        }

    def start(self, folder: Path) -> None:
        addresses = free_addresses(6)
        brokers, controllers = addresses[:3], addresses[3:]
        configs = {name: folder / f"{name}.properties" for name in NODES}
        for index, (name, path) in enumerate(configs.items()):
            config = {
                **tuned.BROKER,
                "node.id": index + 1,
                "log.dirs": folder / name,
                "listeners": f"PLAINTEXT://{brokers[index]},CONTROLLER://{controllers[index]}",
                "controller.quorum.voters": ",".join(f"{n}@{address}" for n, address in enumerate(controllers, 1)),
            }
            path.write_text("".join(f"{key}={value}\n" for key, value in config.items()))

        cluster_id = base64.urlsafe_b64encode(os.urandom(16)).decode().rstrip("=")
        tool = [_JAVA, "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", *_BROKER_CLASSES, "kafka.tools.StorageTool"]
        with ThreadPoolExecutor() as pool:
            list(pool.map(run, ([*tool, "format", f"--cluster-id={cluster_id}", "-c", c] for c in configs.values())))
        for name, path in configs.items():
            command = [_JAVA, *tuned.BROKER_JVM, *_BROKER_CLASSES, "kafka.Kafka", str(path)]
            self.launch(name, command, folder)

        classes = ":".join(map(str, [install.KAFKA_CLASSES, *install.kafka_client_jars()]))
        command = [_JAVA, *tuned.DRIVER_JVM, "-cp", classes, "Driver", ",".join(brokers)]
        self._driver, self._killed = Driver(command, folder / "driver.log"), None
        self.driver.ask("ready")

    def stop(self) -> None:
        if self._driver:
            self._driver.close()
        super().stop()

    def warm_up(self) -> None:
        """Most of it is small requests without fsync, which make the most calls for the JIT to count."""
        for system, shape, share in [
            ("kafka-shipped", Shape(64, partitions=8), 0.3),
            ("kafka-shipped", _FILL, 0.1),
            ("kafka-durable", Shape(64), 0.2),
            ("kafka-shipped", Shape(1), 0.4),
        ]:
            self.append(system, shape, 0, self._warmup_seconds * share)
        self.read("kafka-shipped", round(self._warmup_seconds * 5_000))

    def append(self, system: str, shape: Shape, warmup: float, seconds: float) -> Figures:
        return self.driver.append(shape, self._tuning(system, shape), warmup, seconds)

    def read(self, system: str, records: int) -> Figures:
        # One producer, so that the records are stored in the order that the reader expects.
        tuning = {**self._tuning(system, _FILL), **_section("consumer", tuned.CONSUMER), "producers": 1}
        return self.driver.read(_FILL, tuning, records)

    def failover(self, system: str) -> Figures:
        if self._killed:
            self._killed.start()
            self._killed = None
            self.driver.ask("ready")
        figures, self._killed = self.driver.failover(self._tuning(system, Shape(1)), self.nodes)
        return figures

    def _tuning(self, system: str, shape: Shape) -> Settings:
        batched = shape.batch > 1
        producers = self._producers or (tuned.BATCH_PRODUCERS if batched else 1)
        return {
            "producers": min(producers, shape.in_flight),
            **_section("producer", tuned.BATCH_PRODUCER if batched else tuned.PRODUCER),
            **_section("topic", tuned.TOPIC[system]),
        }


def _section(prefix: str, settings: Settings) -> Settings:
    return {f"{prefix}.{name}": value for name, value in settings.items()}
