import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * A closed loop: each lane sends a batch, and the next when all of it is acknowledged. Lanes share
 * producers, which are free to pack the records of many lanes into one request.
 */
final class Load implements AutoCloseable {
  final Tally tally = new Tally();
  final Payloads payloads;
  private final String topic;
  private final int batch;
  private final int lanes;
  private final List<KafkaProducer<byte[], byte[]>> producers = new ArrayList<>();
  private final BlockingQueue<Lane> idle;
  private final CountDownLatch unanswered;
  private Thread sender;
  private volatile boolean stopping;
  private volatile Schedule schedule;

  Load(Command command, String topic) {
    this.topic = topic;
    payloads = new Payloads(command.number("size"));
    batch = command.number("batch");
    lanes = command.number("in_flight");
    idle = new ArrayBlockingQueue<>(lanes);
    unanswered = new CountDownLatch(lanes);
    for (int i = 0; i < command.number("producers"); i++) {
      ByteArraySerializer bytes = new ByteArraySerializer();
      producers.add(new KafkaProducer<>(command.clientConfig("producer."), bytes, bytes));
    }
    for (int i = 0; i < lanes; i++) {
      idle.add(new Lane(producers.get(i * producers.size() / lanes), i % command.number("partitions")));
    }
  }

  /** Sends until told to stop, or until at least {@code limit} records are sent. */
  void start(long limit) {
    sender = new Thread(() -> send(limit));
    sender.setDaemon(true);
    sender.start();
  }

  /** From now on, sends no more than {@code rate} records a second. */
  void pace(int rate) {
    schedule = new Schedule(1_000_000_000L * batch / rate);
  }

  private void send(long limit) {
    try {
      for (long next = 0; next < limit && !stopping; next += batch) {
        Lane lane = idle.take();
        lane.send(next, schedule == null ? System.nanoTime() : schedule.awaitNext());
      }
      for (int i = 0; i < lanes; i++) {
        idle.take();
      }
    } catch (InterruptedException | RuntimeException error) {
      tally.fail(error);
    }
  }

  /** Waits for each lane's first answer, since followers take a moment to find a new partition. */
  void awaitEveryLane() throws InterruptedException {
    unanswered.await();
  }

  void stop() throws InterruptedException {
    stopping = true;
    join();
  }

  /** Waits for every record in flight, and fails if any did. */
  void join() throws InterruptedException {
    sender.join();
    tally.check();
  }

  @Override
  public void close() {
    stopping = true;
    producers.forEach(producer -> producer.close(Duration.ZERO));
  }

  private final class Lane implements Callback {
    private final KafkaProducer<byte[], byte[]> producer;
    private final int partition;
    private final AtomicInteger outstanding = new AtomicInteger();
    private long sent;
    private boolean answered;

    Lane(KafkaProducer<byte[], byte[]> producer, int partition) {
      this.producer = producer;
      this.partition = partition;
    }

    void send(long first, long due) {
      sent = due;
      outstanding.set(batch);
      for (int i = 0; i < batch; i++) {
        producer.send(new ProducerRecord<>(topic, partition, null, payloads.get(first + i)), this);
      }
    }

    @Override
    public void onCompletion(RecordMetadata ack, Exception error) {
      if (error != null) {
        tally.fail(error);
      }
      if (outstanding.decrementAndGet() == 0) {
        tally.note(sent, batch);
        if (!answered) {
          answered = true;
          unanswered.countDown();
        }
        idle.add(this);
      }
    }
  }
}
