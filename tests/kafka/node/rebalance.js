// Produces with kafkajs, and consumes in a group through two rebalances. Its argument is the brokers.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import kafkajs from "kafkajs";

const TOPIC = "kafkajs";
const PARTITIONS = 4;
const RECORDS = 200;
const kafka = new kafkajs.Kafka({ brokers: process.argv[2].split(","), logLevel: kafkajs.logLevel.NOTHING });
const seen = new Set();

async function produce(first) {
  const producer = kafka.producer({ idempotent: true });
  await producer.connect();
  const messages = Array.from({ length: RECORDS }, (_, index) => ({ key: `${index}`, value: `${first + index}` }));
  await producer.send({ topic: TOPIC, messages, compression: kafkajs.CompressionTypes.GZIP });
  await producer.disconnect();
}

async function join() {
  const consumer = kafka.consumer({ groupId: "kafkajs", heartbeatInterval: 200, maxWaitTimeInMs: 200 });
  const member = { consumer, claimed: 0 };
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => (member.claimed = payload.memberAssignment[TOPIC].length));
  await consumer.connect();
  await consumer.subscribe({ topic: TOPIC, fromBeginning: true });
  await consumer.run({ eachMessage: async ({ message }) => void seen.add(message.value.toString()) });
  return member;
}

async function until(what, holds) {
  for (let tries = 0; !holds(); tries++) {
    assert(tries < 3000, `gave up waiting for ${what}, with ${seen.size} records`);
    await sleep(20);
  }
}

const admin = kafka.admin();
await admin.connect();
await admin.createTopics({ topics: [{ topic: TOPIC, numPartitions: PARTITIONS, replicationFactor: 3 }] });

await produce(0);
const first = await join();
await until("the first records", () => seen.size === RECORDS);
const second = await join();
await until("an even split", () => first.claimed === PARTITIONS / 2 && second.claimed === PARTITIONS / 2);
await produce(RECORDS);
await until("the next records", () => seen.size === 2 * RECORDS);
await first.consumer.disconnect();
await produce(2 * RECORDS);
await until("the last records", () => seen.size === 3 * RECORDS);
await second.consumer.disconnect();

const [{ partitions }] = await admin.fetchOffsets({ groupId: "kafkajs", topics: [TOPIC] });
assert.equal(partitions.reduce((sum, { offset }) => sum + Number(offset), 0), 3 * RECORDS);
await admin.disconnect();
