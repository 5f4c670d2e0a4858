import java.util.HashMap;
import java.util.Map;

/** A line from the harness: a verb, then name=value pairs. */
record Command(String servers, String verb, Map<String, String> values) {
  static Command parse(String servers, String line) {
    String[] words = line.split(" ");
    Map<String, String> values = new HashMap<>();
    for (int i = 1; i < words.length; i++) {
      String[] pair = words[i].split("=", 2);
      values.put(pair[0], pair[1]);
    }
    return new Command(servers, words[0], values);
  }

  int number(String name) {
    return Integer.parseInt(values.get(name));
  }

  /** The pairs whose names have the prefix, without it. */
  Map<String, String> section(String prefix) {
    Map<String, String> section = new HashMap<>();
    values.forEach(
        (name, value) -> {
          if (name.startsWith(prefix)) {
            section.put(name.substring(prefix.length()), value);
          }
        });
    return section;
  }

  Map<String, Object> clientConfig(String prefix) {
    Map<String, Object> config = new HashMap<>(section(prefix));
    config.put("bootstrap.servers", servers);
    return config;
  }
}
