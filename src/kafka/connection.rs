//! One client's connection: reading requests within bounds, and answering them in order.
//!
//! A produce is queued on its partitions as soon as it has been read, and the next request is read without waiting for
//! its result. So many batches share a sync. Any other request waits for all before it to be answered, and holds up all
//! after it, as on Kafka's own brokers. It therefore sees what the client has sent before.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter, ReadHalf, WriteHalf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::Kafka;
use super::records::ReadAhead;
use super::session::Session;
use super::wire::{Hangup, Reply, Request};
use crate::broker::{Permit, SMALL_BYTES};
use crate::env::Stream;
use crate::patience::{MAX_PAUSE, Patience};

/// The most produces that wait for their results. Past that, the connection is not read.
const MAX_IN_FLIGHT: u32 = 1024;
/// The largest request that is no produce.
const MAX_OTHER_BYTES: usize = 4 << 20;
const BUFFER_BYTES: usize = 8 << 10;
/// How long a TLS handshake may take, and a new connection waits for the node to be ready.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a connection may be idle. Kafka's clients expect to have ten minutes.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// A consumer that takes longer than this over a page gains nothing from having its next one ready.
const READ_AHEAD_KEPT: Duration = Duration::from_millis(250);
/// How long a request waits for its share of the node's budget.
const BUDGET_PATIENCE: Duration = Duration::from_secs(30);

struct Pending {
    reply: BoxFuture<'static, Result<Reply, Hangup>>,
    /// Its place among those in flight, which it keeps until it has been written.
    _turn: OwnedSemaphorePermit,
}

pub(super) async fn serve(kafka: Arc<Kafka>, stream: Box<dyn Stream>, stop: CancellationToken) {
    match converse(kafka, stream, stop).await {
        Ok(()) => {}
        Err(Hangup::Io(error)) => tracing::debug!(%error, "a Kafka connection broke"),
        Err(cause) => tracing::warn!("closed a Kafka connection: {cause}"),
    }
}

async fn converse(kafka: Arc<Kafka>, stream: Box<dyn Stream>, stop: CancellationToken) -> Result<(), Hangup> {
    let control = &kafka.control;
    let stream = timeout(BRIEF_TIMEOUT, control.env.network.greet(stream)).await.map_err(io::Error::from)??;
    let is_registered = || kafka.broker.catalog.is_serving() && control.metadata().kafka_listener(control.me).is_some();
    let mut layout = control.layout();
    if timeout(BRIEF_TIMEOUT, layout.wait_for(|_| is_registered())).await.is_err() {
        return Err(io::Error::other("the node is not serving").into());
    }

    let (input, output) = tokio::io::split(stream);
    let (pending, answers) = mpsc::unbounded_channel();
    let reader = Reader { input: BufReader::with_capacity(BUFFER_BYTES, input), session: Session::new(kafka.clone()) };
    // The requests before a bad one are still answered.
    let reading = stop.run_until_cancelled(reader.run(pending)).map(Ok);
    let (read, ()) = tokio::try_join!(biased; reading, write_answers(output, answers))?;
    read.unwrap_or(Ok(()))
}

struct Reader {
    input: BufReader<ReadHalf<Box<dyn Stream>>>,
    session: Session,
}

impl Reader {
    async fn run(mut self, pending: mpsc::UnboundedSender<Pending>) -> Result<(), Hangup> {
        let turns = Arc::new(Semaphore::new(MAX_IN_FLIGHT as usize));
        let take_turns = async |count| turns.clone().acquire_many_owned(count).await.expect("it is never closed");
        while let Some(size) = self.next_size().await? {
            let (bytes, permit) = self.read_request(size).await?;
            let queued = if Request::is_produce(&bytes) {
                let _turn = take_turns(1).await;
                let reply = self.session.begin_produce(bytes).await?;
                Pending { reply: reply.inspect(move |_| drop(permit)).boxed(), _turn }
            } else {
                let _turn = take_turns(MAX_IN_FLIGHT).await;
                let reply = self.session.answer(bytes).await?;
                Pending { reply: std::future::ready(Ok(reply)).boxed(), _turn }
            };
            // If the writer has ended, so has the connection.
            _ = pending.send(queued);
            self.session.check_may_go_on()?;
        }
        Ok(())
    }

    /// `None` if the client has closed the connection.
    async fn next_size(&mut self) -> Result<Option<usize>, Hangup> {
        if !self.session.ahead.is_empty() && timeout(READ_AHEAD_KEPT, self.input.fill_buf()).await.is_err() {
            self.session.ahead = ReadAhead::default();
        }
        let patience = if self.session.is_admitted() { IDLE_TIMEOUT } else { MAX_PAUSE };
        let size = async {
            if self.input.fill_buf().await?.is_empty() {
                return Ok(None);
            }
            Ok(Some(self.input.read_u32().await? as usize))
        };
        timeout(patience, size).await.map_err(io::Error::from)?
    }

    /// A large request takes its share of the node's budget only once it has shown that it is really coming.
    async fn read_request(&mut self, size: usize) -> Result<(Bytes, Option<Permit>), Hangup> {
        let broker = self.session.kafka.broker.clone();
        let limit = if self.session.is_admitted() { broker.config().max_request_bytes as usize } else { SMALL_BYTES };
        if size > limit {
            return Err(Hangup::TooLarge { size, limit });
        }
        let mut bytes = BytesMut::new();
        self.read_up_to(size.min(SMALL_BYTES), &mut bytes).await?;
        let is_produce = Request::is_produce(&bytes);
        if !is_produce && size > MAX_OTHER_BYTES {
            return Err(Hangup::TooLarge { size, limit: MAX_OTHER_BYTES });
        }
        // A heartbeat must not wait behind a flood of produces.
        if !is_produce && size <= SMALL_BYTES {
            return Ok((bytes.freeze(), None));
        }
        let permit = broker.writes.budget.admit(size, size, BUDGET_PATIENCE).await.map_err(Hangup::Refused)?;
        self.read_up_to(size, &mut bytes).await?;
        Ok((bytes.freeze(), Some(permit)))
    }

    async fn read_up_to(&mut self, size: usize, bytes: &mut BytesMut) -> io::Result<()> {
        bytes.reserve(size - bytes.len());
        let mut patience = Patience::full();
        while bytes.len() < size {
            let missing = size - bytes.len();
            transfer_within(&mut patience, self.input.read_buf(&mut bytes.limit(missing))).await?;
        }
        Ok(())
    }
}

async fn write_answers(
    output: WriteHalf<Box<dyn Stream>>,
    mut answers: mpsc::UnboundedReceiver<Pending>,
) -> Result<(), Hangup> {
    let mut output = BufWriter::with_capacity(BUFFER_BYTES, output);
    while let Some(Pending { reply, _turn }) = flush_unless_ready(&mut output, answers.recv()).await? {
        let reply = flush_unless_ready(&mut output, reply).await??;
        let mut unsent = &reply.bytes[..];
        let mut patience = Patience::full();
        while !unsent.is_empty() {
            transfer_within(&mut patience, output.write_buf(&mut unsent)).await?;
        }
    }
    Ok(timeout(MAX_PAUSE, output.shutdown()).await.map_err(io::Error::from)??)
}

/// Answers that are ready together share one write.
async fn flush_unless_ready<T>(
    output: &mut BufWriter<WriteHalf<Box<dyn Stream>>>,
    next: impl Future<Output = T>,
) -> io::Result<T> {
    let mut next = std::pin::pin!(next);
    if let Some(ready) = next.as_mut().now_or_never() {
        return Ok(ready);
    }
    timeout(MAX_PAUSE, output.flush()).await??;
    Ok(next.await)
}

async fn transfer_within(patience: &mut Patience, transfer: impl Future<Output = io::Result<usize>>) -> io::Result<()> {
    let began = Instant::now();
    let bytes = timeout(patience.left(), transfer).await??;
    if bytes == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    patience.note(began.elapsed(), bytes);
    Ok(())
}
