"""A cluster that speaks Kafka's protocol, under load from Kafka's Java client."""

from collections.abc import Sequence
from pathlib import Path

from .. import install
from ..common import Figures, Settings
from ..processes import Process, run
from . import kafka_settings as tuned
from .base import Deployment, Shape
from .driver import Driver

JAVA = install.jdk_tool("java")
COMMITTERS = 16
_FILL = Shape(8, batch=256)


class JavaDriven(Deployment):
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
            "java": run([JAVA, "--version"]).splitlines()[0],
            "warmup_seconds": self._warmup_seconds,
            "producers_override": self._producers,
        }

    def start_driver(self, brokers: Sequence[str], folder: Path) -> None:
        classes = ":".join(map(str, [install.KAFKA_CLASSES, *install.kafka_client_jars()]))
        command = [JAVA, *tuned.DRIVER_JVM, "-cp", classes, "Driver", ",".join(brokers)]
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
        self.commits("kafka-shipped", 0, self._warmup_seconds * 0.1)
        self.read("kafka-shipped", round(self._warmup_seconds * 5_000))

    def append(self, system: str, shape: Shape, warmup: float, seconds: float) -> Figures:
        return self.driver.append(shape, self._tuning(system, shape), warmup, seconds)

    def read(self, system: str, records: int) -> Figures:
        # One producer, so that the records are stored in the order that the reader expects.
        tuning = {**self._tuning(system, _FILL), **_section("consumer", tuned.CONSUMER), "producers": 1}
        return self.driver.read(_FILL, tuning, records)

    def commits(self, system: str, warmup: float, seconds: float, rate: int | None = None) -> Figures:
        return self.driver.commits(Shape(COMMITTERS, rate=rate), self._tuning(system, Shape(1)), warmup, seconds)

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
