"""Apache Kafka in KRaft mode."""

import base64
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .. import install
from ..processes import free_addresses, run
from . import kafka_settings as tuned
from .base import NODES
from .java_driven import JAVA, JavaDriven

_BROKER_CLASSES = ["-cp", f"{install.KAFKA_LIBS}/*"]


class Kafka(JavaDriven):
    def settings(self) -> dict[str, object]:
        return {
            "version": next(install.KAFKA_LIBS.glob("kafka_*.jar")).stem,
            **super().settings(),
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
        tool = [JAVA, "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", *_BROKER_CLASSES, "kafka.tools.StorageTool"]
        with ThreadPoolExecutor() as pool:
            list(pool.map(run, ([*tool, "format", f"--cluster-id={cluster_id}", "-c", c] for c in configs.values())))
        for name, path in configs.items():
            command = [JAVA, *tuned.BROKER_JVM, *_BROKER_CLASSES, "kafka.Kafka", str(path)]
            self.launch(name, command, folder)
        self.start_driver(brokers, folder)
