import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.TopicPartitionInfo;
import org.apache.kafka.common.errors.RetriableException;

/** Makes, inspects and deletes topics. */
final class Topics implements AutoCloseable {
  private static final short REPLICAS = 3;
  private static final long PATIENCE_NANOS = 90_000_000_000L;

  private final Admin admin;
  private int created;

  Topics(String servers) {
    admin = Admin.create(Map.of("bootstrap.servers", servers, "reconnect.backoff.max.ms", "200"));
  }

  void awaitBrokers() throws Exception {
    await("three brokers", () -> admin.describeCluster().nodes().get().size() == REPLICAS);
  }

  /** Returns the new topic's name once every partition is led and has all its replicas in sync. */
  String create(int partitions, Map<String, String> config) throws Exception {
    String topic = "bench-" + created++;
    admin.createTopics(List.of(new NewTopic(topic, partitions, REPLICAS).configs(config))).all().get();
    await("replicas in sync", () -> describe(topic).stream().allMatch(each -> each.isr().size() == REPLICAS));
    await("leaders", () -> records(topic, partitions) == 0);
    return topic;
  }

  int leader(String topic) throws Exception {
    await("a leader", () -> describe(topic).get(0).leader() != null);
    return describe(topic).get(0).leader().id();
  }

  long records(String topic, int partitions) throws Exception {
    Map<TopicPartition, OffsetSpec> ends = new HashMap<>();
    for (int i = 0; i < partitions; i++) {
      ends.put(new TopicPartition(topic, i), OffsetSpec.latest());
    }
    return admin.listOffsets(ends).all().get().values().stream().mapToLong(end -> end.offset()).sum();
  }

  void delete(String topic) throws Exception {
    admin.deleteTopics(List.of(topic)).all().get();
  }

  private List<TopicPartitionInfo> describe(String topic) throws Exception {
    return admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions();
  }

  private static void await(String what, Callable<Boolean> condition) throws Exception {
    for (long began = System.nanoTime(); System.nanoTime() - began < PATIENCE_NANOS; Thread.sleep(50)) {
      try {
        if (condition.call()) {
          return;
        }
      } catch (ExecutionException error) {
        if (!(error.getCause() instanceof RetriableException)) {
          throw error;
        }
      }
    }
    throw new TimeoutException("gave up waiting for " + what);
  }

  @Override
  public void close() {
    admin.close();
  }
}
