import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Each lane is a group of its own, which commits an offset, waits for the answer, and commits the next. */
final class Commits {
  private final Tally tally = new Tally();
  private final Command command;
  private final TopicPartition partition;
  private final int lanes;
  private final CountDownLatch unanswered;
  private volatile boolean stopping;

  Commits(Command command, String topic) {
    this.command = command;
    partition = new TopicPartition(topic, 0);
    lanes = command.number("in_flight");
    unanswered = new CountDownLatch(lanes);
  }

  Map<String, Object> measure() throws InterruptedException {
    List<Thread> threads = new ArrayList<>();
    for (int lane = 0; lane < lanes; lane++) {
      String group = partition.topic() + "-" + lane;
      threads.add(new Thread(() -> run(group)));
    }
    threads.forEach(Thread::start);
    unanswered.await();
    Thread.sleep(command.number("warmup_ms"));
    tally.restart();
    Thread.sleep(command.number("measure_ms"));
    stopping = true;
    for (Thread thread : threads) {
      thread.join();
    }
    tally.check();
    return tally.figures();
  }

  private void run(String group) {
    Map<String, Object> config = command.clientConfig("consumer.");
    config.putAll(Map.of("group.id", group, "enable.auto.commit", false));
    ByteArrayDeserializer bytes = new ByteArrayDeserializer();
    try (KafkaConsumer<byte[], byte[]> consumer = new KafkaConsumer<>(config, bytes, bytes)) {
      long offset = 0;
      consumer.commitSync(Map.of(partition, new OffsetAndMetadata(offset)));
      unanswered.countDown();
      boolean isPaced = command.values().containsKey("rate");
      Schedule schedule = isPaced ? new Schedule(1_000_000_000L * lanes / command.number("rate")) : null;
      while (!stopping) {
        long due = isPaced ? schedule.awaitNext() : System.nanoTime();
        consumer.commitSync(Map.of(partition, new OffsetAndMetadata(++offset)));
        tally.note(due, 1);
      }
      if (consumer.committed(Set.of(partition)).get(partition).offset() != offset) {
        throw new IllegalStateException("the last commit of " + group + " is not the one that is stored");
      }
    } catch (RuntimeException error) {
      tally.fail(error);
      unanswered.countDown();
    }
  }
}
