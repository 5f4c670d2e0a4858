"""Every Kafka setting that is not left at its default."""

from ..common import MIB, Settings

# What kafka-server-start.sh passes, less JMX.
BROKER_JVM = [
    "-Xms1G",
    "-Xmx1G",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
]
DRIVER_JVM = ["-Xms512M", "-Xmx512M", "-XX:+UseParallelGC"]

BROKER: Settings = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "num.replica.fetchers": 4,
    "replica.fetch.max.bytes": 4 * MIB,
    "replica.fetch.backoff.ms": 50,
    "replica.socket.receive.buffer.bytes": -1,
    "socket.send.buffer.bytes": -1,
    "socket.receive.buffer.bytes": -1,
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 3000,
    "log.segment.delete.delay.ms": 1000,
    "log.initial.task.delay.ms": 0,
}

TOPIC: dict[str, Settings] = {
    "kafka-durable": {"min.insync.replicas": 2, "flush.messages": 1},
    "kafka-shipped": {"min.insync.replicas": 2},
    "waxwing-kafka": {"min.insync.replicas": 2},
}

PRODUCER: Settings = {
    "acks": "all",
    "enable.idempotence": "true",
    "compression.type": "none",
    "linger.ms": 0,
    "batch.size": 128 << 10,
    "send.buffer.bytes": -1,
    "retry.backoff.ms": 20,
    "retry.backoff.max.ms": 100,
}
BATCH_PRODUCER: Settings = {**PRODUCER, "linger.ms": 1, "batch.size": 1_000_000}

CONSUMER: Settings = {
    "max.poll.records": 10_000,
    "max.partition.fetch.bytes": 4 * MIB,
    "receive.buffer.bytes": -1,
    "fetch.max.wait.ms": 50,
}

# How many producers share the lanes of a batched load. Other loads have one.
BATCH_PRODUCERS = 4
