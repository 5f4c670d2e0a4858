import java.util.List;
import java.util.Map;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;

/** Counts the words of one topic into another, until it is stopped. Its arguments are the brokers and a folder. */
public final class WordCount {
  private WordCount() {}

  public static void main(String[] args) {
    StreamsBuilder builder = new StreamsBuilder();
    builder
        .<String, String>stream("words")
        .flatMapValues(line -> List.of(line.split(" ")))
        .groupBy((key, word) -> word)
        .count()
        .toStream()
        .mapValues(count -> count.toString())
        .to("counts");
    Map<String, Object> config =
        Map.of(
            "application.id", "word-count",
            "bootstrap.servers", args[0],
            "state.dir", args[1],
            "default.key.serde", Serdes.StringSerde.class,
            "default.value.serde", Serdes.StringSerde.class,
            "commit.interval.ms", 200,
            "session.timeout.ms", 6000);
    KafkaStreams streams = new KafkaStreams(builder.build(), new StreamsConfig(config));
    Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
    streams.start();
  }
}
