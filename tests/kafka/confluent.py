"""Python's confluent-kafka: a group that is rebalanced cooperatively. Its argument is the brokers."""

import sys
import time
from collections.abc import Callable

from confluent_kafka import Consumer, KafkaException, Producer
from confluent_kafka.admin import AdminClient, NewTopic

BROKERS = {"bootstrap.servers": sys.argv[1]}
TOPIC = "python"
PARTITIONS = 4
RECORDS = 1000
members: list[Consumer] = []
seen: list[int] = []


def produce(first: int) -> None:
    producer = Producer({**BROKERS, "enable.idempotence": True, "compression.type": "lz4"})
    for number in range(first, first + RECORDS):
        producer.produce(TOPIC, str(number), partition=number % PARTITIONS)
    assert producer.flush(60) == 0


def join() -> None:
    settings = {"partition.assignment.strategy": "cooperative-sticky", "heartbeat.interval.ms": 200}
    members.append(Consumer({**BROKERS, **settings, "group.id": "python", "auto.offset.reset": "earliest"}))
    members[-1].subscribe([TOPIC])


def poll_until(holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline, f"stuck with {len(seen)} records"
        for member in members:
            for message in member.consume(RECORDS, 0.1):
                assert message.error() is None, message.error()
                seen.append(int(message.value()))


admin = AdminClient(BROKERS)
admin.create_topics([NewTopic(TOPIC, PARTITIONS, 3)])[TOPIC].result()
produce(0)
join()
poll_until(lambda: len(seen) >= RECORDS)
join()
poll_until(lambda: all(len(member.assignment()) == PARTITIONS // 2 for member in members))
assert len(admin.describe_consumer_groups(["python"])["python"].result().members) == 2
produce(RECORDS)
poll_until(lambda: len(seen) >= 2 * RECORDS)
members.pop(0).close()
produce(2 * RECORDS)
poll_until(lambda: len(seen) >= 3 * RECORDS)
members.pop().close()
assert sorted(seen) == list(range(3 * RECORDS)), "a record was missed, or came twice"

try:
    Producer({**BROKERS, "transactional.id": "any"}).init_transactions(30)
except KafkaException as error:
    assert "Waxwing has no transactions" in str(error), error
else:
    raise AssertionError("a transaction has begun")
