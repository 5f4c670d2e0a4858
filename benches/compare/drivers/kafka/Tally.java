import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.TimeoutException;

/** Acknowledgements, errors and latencies. */
final class Tally {
  private static final long PATIENCE_NANOS = 60_000_000_000L;

  private long[] latencies = new long[1 << 16];
  private int samples;
  private long acknowledged;
  private long measured;
  private long errors;
  private Exception firstError;
  private long since = System.nanoTime();
  private long lastAck = since;
  private long longestGap;
  private volatile long lastSent = since;

  synchronized void note(long sent, int records) {
    long now = System.nanoTime();
    if (samples == latencies.length) {
      latencies = Arrays.copyOf(latencies, samples * 2);
    }
    latencies[samples++] = now - sent;
    acknowledged += records;
    measured += records;
    longestGap = Math.max(longestGap, now - lastAck);
    lastAck = now;
    lastSent = Math.max(lastSent, sent);
  }

  synchronized void fail(Exception error) {
    if (errors++ == 0) {
      firstError = error;
    }
  }

  synchronized void check() {
    if (errors > 0) {
      throw new IllegalStateException(errors + " records failed, the first with " + firstError);
    }
  }

  synchronized void restart() {
    since = System.nanoTime();
    samples = 0;
    measured = 0;
    longestGap = 0;
  }

  /** Waits until a request that is sent from now on is acknowledged. */
  void awaitFreshAck() throws InterruptedException, TimeoutException {
    long began = System.nanoTime();
    while (lastSent <= began) {
      check();
      if (System.nanoTime() - began > PATIENCE_NANOS) {
        throw new TimeoutException("no write is acknowledged");
      }
      Thread.sleep(5);
    }
  }

  synchronized long acknowledged() {
    return acknowledged;
  }

  synchronized Map<String, Object> figures() {
    if (samples == 0) {
      throw new IllegalStateException("nothing was acknowledged while measuring");
    }
    Arrays.sort(latencies, 0, samples);
    return Map.of(
        "records_per_second", measured * 1e9 / (lastAck - since),
        "p50_ms", quantile(0.5),
        "p99_ms", quantile(0.99),
        "gap_ms", longestGap / 1e6,
        "verified", acknowledged,
        "errors", errors);
  }

  private double quantile(double share) {
    return latencies[(int) Math.ceil(share * samples) - 1] / 1e6;
  }
}
