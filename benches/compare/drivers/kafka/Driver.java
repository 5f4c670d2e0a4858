import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.stream.Collectors;

/**
 * The Kafka load driver. It answers each line of standard input with a line of JSON, and stays up
 * between workloads so that its own code is as warm as the brokers'.
 */
public final class Driver {
  private static final long STEADY_MILLIS = 300;
  private static final BufferedReader INPUT =
      new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));

  private Driver() {}

  public static void main(String[] args) throws Exception {
    try (Topics topics = new Topics(args[0])) {
      for (String line = INPUT.readLine(); line != null; line = INPUT.readLine()) {
        try {
          reply(run(Command.parse(args[0], line), topics));
        } catch (Exception failure) {
          reply(Map.of("error", failure.toString()));
        }
      }
    }
  }

  private static Map<String, Object> run(Command command, Topics topics) throws Exception {
    if (command.verb().equals("ready")) {
      topics.awaitBrokers();
      return Map.of();
    }
    String topic = topics.create(command.number("partitions"), command.section("topic."));
    try (Load load = new Load(command, topic)) {
      Map<String, Object> figures =
          switch (command.verb()) {
            case "append" -> append(command, load);
            case "consume" -> consume(command, load, topic);
            case "commits" -> new Commits(command, topic).measure();
            case "failover" -> failover(load, topics.leader(topic));
            default -> throw new IllegalArgumentException("unknown command " + command.verb());
          };
      long stored = topics.records(topic, command.number("partitions"));
      if (stored != load.tally.acknowledged()) {
        throw new IllegalStateException(load.tally.acknowledged() + " records acknowledged, " + stored + " stored");
      }
      return figures;
    } finally {
      topics.delete(topic);
    }
  }

  private static Map<String, Object> append(Command command, Load load) throws Exception {
    load.start(Long.MAX_VALUE);
    load.tally.awaitFreshAck();
    load.awaitEveryLane();
    if (command.values().containsKey("rate")) {
      load.pace(command.number("rate"));
    }
    Thread.sleep(command.number("warmup_ms"));
    load.tally.restart();
    Thread.sleep(command.number("measure_ms"));
    load.stop();
    return load.tally.figures();
  }

  private static Map<String, Object> consume(Command command, Load load, String topic) throws Exception {
    load.start(command.number("records"));
    load.join();
    return Reader.fromStart(command, topic, load.payloads, load.tally.acknowledged());
  }

  /** Names the leader once the load is steady, and then waits for a line that says it was killed. */
  private static Map<String, Object> failover(Load load, int leader) throws Exception {
    load.start(Long.MAX_VALUE);
    load.tally.awaitFreshAck();
    Thread.sleep(STEADY_MILLIS);
    load.tally.restart();
    reply(Map.of("leader", "n" + leader));
    INPUT.readLine();
    Thread.sleep(STEADY_MILLIS);
    load.tally.awaitFreshAck();
    load.stop();
    return load.tally.figures();
  }

  private static void reply(Map<String, Object> fields) {
    System.out.println(
        fields.entrySet().stream()
            .map(field -> json(field.getKey()) + ":" + json(field.getValue()))
            .collect(Collectors.joining(",", "{", "}")));
  }

  private static String json(Object value) {
    return value instanceof String text ? '"' + text.replaceAll("[\"\\\\\\p{Cntrl}]", " ") + '"' : value.toString();
  }
}
