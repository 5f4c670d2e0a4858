import java.util.concurrent.locks.LockSupport;

/**
 * The time at which each request is due. A request is timed from then, so that a stall counts
 * against every request that it held up.
 */
final class Schedule {
  private final long nanosApart;
  private long next = System.nanoTime();

  Schedule(long nanosApart) {
    this.nanosApart = nanosApart;
  }

  /** Waits until the next request is due, and returns that time. */
  long awaitNext() {
    long due = next;
    next += nanosApart;
    for (long left = due - System.nanoTime(); left > 0; left = due - System.nanoTime()) {
      LockSupport.parkNanos(left);
    }
    return due;
  }
}
