import java.util.Arrays;
import java.util.Random;

/** Random values, made ahead so that sending one costs nothing. */
final class Payloads {
  private static final int POOL_BYTES = 8 << 20;
  private final byte[][] values;

  Payloads(int size) {
    Random random = new Random();
    values = new byte[POOL_BYTES / size][size];
    Arrays.stream(values).forEach(random::nextBytes);
  }

  byte[] get(long index) {
    return values[(int) (index % values.length)];
  }
}
