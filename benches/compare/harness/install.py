"""Fetches and builds the peers and their drivers, with the user's own Maven and Go settings."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from .common import PEERS, ROOT, progress
from .processes import run

KAFKA_LIBS = PEERS / "kafka/libs"
KAFKA_CLASSES = PEERS / "kafka/classes"
NATS_SERVER = PEERS / "nats/nats-server"
NATS_DRIVER = PEERS / "nats/driver"

_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_PATIENCE = 1800


def jdk_tool(name: str) -> str:
    home = os.environ.get("JAVA_HOME")
    return f"{home}/bin/{name}" if home else name


def kafka_client_jars() -> list[Path]:
    return [*KAFKA_LIBS.glob("kafka-clients-*.jar"), *KAFKA_LIBS.glob("slf4j-api-*.jar")]


def kafka() -> None:
    pom = ROOT / "drivers/kafka/pom.xml"
    sources = sorted(pom.parent.glob("*.java"))

    def fetch() -> None:
        shutil.rmtree(KAFKA_LIBS, ignore_errors=True)
        flags = ["-q", "-B", "-DincludeScope=runtime", f"-DoutputDirectory={KAFKA_LIBS}"]
        run(["mvn", "-f", pom, _COPY_JARS, *flags], timeout=_PATIENCE)

    def build() -> None:
        flags = ["--release", "17", "-Xlint:all", "-Werror", "-cp", ":".join(map(str, kafka_client_jars()))]
        run([jdk_tool("javac"), *flags, "-d", KAFKA_CLASSES, *sources])

    _make(KAFKA_LIBS, [pom], fetch)
    _make(KAFKA_CLASSES, [pom, *sources], build)


def nats() -> None:
    module = ROOT / "drivers/nats"

    def build(target: Path, package: str, inputs: Iterable[Path]) -> None:
        _make(target, inputs, lambda: run(["go", "-C", module, "build", "-o", target, package], timeout=_PATIENCE))

    build(NATS_SERVER, "github.com/nats-io/nats-server/v2", [module / "go.mod"])
    build(NATS_DRIVER, ".", sorted(module.iterdir()))


def _make(target: Path, inputs: Iterable[Path], recipe: Callable[[], object]) -> None:
    """Runs the recipe unless the target was made from these same inputs."""
    stamp = target.with_suffix(".stamp")
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()
    if target.exists() and stamp.exists() and stamp.read_text() == digest:
        return
    progress(f"installing {target.relative_to(ROOT)}")
    target.parent.mkdir(parents=True, exist_ok=True)
    stamp.unlink(missing_ok=True)
    recipe()
    stamp.write_text(digest)
