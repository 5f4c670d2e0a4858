import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Java's producer, consumer and admin client, with their default settings. Its argument is the brokers. */
public final class Clients {
  private static final List<String> CODECS = List.of("none", "gzip", "snappy", "lz4", "zstd");
  private static final int RECORDS_PER_CODEC = 2000;
  private static final long RECORDS = (long) RECORDS_PER_CODEC * CODECS.size();
  private static final TopicPartition PARTITION = new TopicPartition("java", 0);
  private static String brokers;

  private Clients() {}

  public static void main(String[] args) throws Exception {
    brokers = args[0];
    try (Admin admin = Admin.create(config(Map.of()))) {
      admin.createTopics(List.of(new NewTopic(PARTITION.topic(), 1, (short) 3))).all().get();
      produce();
      consume();
      administer(admin);
    }
    expectRefusal("Waxwing has no transactions", Clients::beginTransactions);
    expectRefusal("group.protocol=classic", Clients::joinByNewProtocol);
  }

  /** Record n has the value and the timestamp n, a null key, and one header twice, the second time with a null. */
  private static void produce() throws Exception {
    long number = 0;
    for (String codec : CODECS) {
      try (KafkaProducer<String, String> producer = producer(Map.of("compression.type", codec))) {
        for (int i = 0; i < RECORDS_PER_CODEC; i++, number++) {
          var record = new ProducerRecord<String, String>(PARTITION.topic(), 0, number, null, "" + number);
          record.headers().add("twice", new byte[] {1}).add("twice", null);
          producer.send(record);
        }
      }
    }
  }

  private static void consume() {
    try (KafkaConsumer<String, String> consumer = consumer(Map.of("auto.offset.reset", "earliest"))) {
      consumer.subscribe(List.of(PARTITION.topic()));
      List<ConsumerRecord<String, String>> records = new ArrayList<>();
      for (int polls = 0; records.size() < RECORDS && polls < 300; polls++) {
        consumer.poll(Duration.ofMillis(200)).forEach(records::add);
      }
      expect(RECORDS, (long) records.size());
      for (ConsumerRecord<String, String> record : records) {
        expect("" + record.offset(), record.value());
        expect(record.offset(), record.timestamp());
        expect(null, record.key());
        expect(2, record.headers().toArray().length);
        expect(null, record.headers().lastHeader("twice").value());
      }
      expect(4321L, consumer.offsetsForTimes(Map.of(PARTITION, 4321L)).get(PARTITION).offset());
      consumer.commitSync();
    }
  }

  private static void administer(Admin admin) throws Exception {
    expect(3, admin.describeCluster().nodes().get().size());
    expect(RECORDS, admin.listConsumerGroupOffsets("java").partitionsToOffsetAndMetadata().get().get(PARTITION).offset());
    expect("Empty", admin.describeConsumerGroups(List.of("java")).all().get().get("java").groupState().toString());
    admin.deleteRecords(Map.of(PARTITION, RecordsToDelete.beforeOffset(77))).all().get();
    expect(77L, admin.listOffsets(Map.of(PARTITION, OffsetSpec.earliest())).all().get().get(PARTITION).offset());
    admin.deleteConsumerGroups(List.of("java")).all().get();
  }

  private static void beginTransactions() {
    try (KafkaProducer<String, String> producer = producer(Map.of("transactional.id", "any"))) {
      producer.initTransactions();
    }
  }

  private static void joinByNewProtocol() {
    try (KafkaConsumer<String, String> consumer = consumer(Map.of("group.protocol", "consumer"))) {
      consumer.subscribe(List.of(PARTITION.topic()));
      consumer.poll(Duration.ofSeconds(20));
    }
  }

  private static void expectRefusal(String words, Runnable attempt) {
    try {
      attempt.run();
    } catch (KafkaException error) {
      if (error.getMessage().contains(words)) {
        return;
      }
      throw error;
    }
    throw new AssertionError("there was no error with " + words);
  }

  private static void expect(Object wanted, Object got) {
    if (!Objects.equals(wanted, got)) {
      throw new AssertionError("wanted " + wanted + ", and got " + got);
    }
  }

  private static KafkaProducer<String, String> producer(Map<String, Object> more) {
    return new KafkaProducer<>(config(more), new StringSerializer(), new StringSerializer());
  }

  private static KafkaConsumer<String, String> consumer(Map<String, Object> more) {
    Map<String, Object> config = config(more);
    config.put("group.id", "java");
    return new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
  }

  private static Map<String, Object> config(Map<String, Object> more) {
    Map<String, Object> config = new HashMap<>(more);
    config.put("bootstrap.servers", brokers);
    return config;
  }
}
