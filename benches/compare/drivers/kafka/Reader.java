import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** One consumer, whose time includes comparing every byte but not finding the partition. */
final class Reader {
  private static final Duration PATIENCE = Duration.ofSeconds(30);

  private Reader() {}

  static Map<String, Object> fromStart(Command command, String topic, Payloads payloads, long records) {
    ByteArrayDeserializer bytes = new ByteArrayDeserializer();
    try (var consumer = new KafkaConsumer<>(command.clientConfig("consumer."), bytes, bytes)) {
      TopicPartition partition = new TopicPartition(topic, 0);
      consumer.assign(List.of(partition));
      consumer.seekToBeginning(List.of(partition));
      long next = consumer.position(partition);
      long began = System.nanoTime();
      while (next < records) {
        ConsumerRecords<byte[], byte[]> page = consumer.poll(PATIENCE);
        if (page.isEmpty()) {
          throw new IllegalStateException("offset " + next + " was acknowledged, and is missing");
        }
        for (ConsumerRecord<byte[], byte[]> record : page) {
          if (record.offset() != next || !Arrays.equals(record.value(), payloads.get(next))) {
            throw new IllegalStateException("offset " + next + " is not what was acknowledged");
          }
          next++;
        }
      }
      return Map.of("records_per_second", records * 1e9 / (System.nanoTime() - began), "verified", records);
    }
  }
}
