//! One connection, the same at both ends: a queue out, messages in, and a watch for silence.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use waxwing_raft::{DiskId, codec};

use super::wire::{Decoded, MAX_HANDSHAKE_BYTES, Message, tag};
use crate::env::Stream;

/// Dialling and the handshake must be over in this time.
pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
const KEEPALIVE_EVERY: Duration = Duration::from_millis(500);
/// For a connection that is at rest. It also keeps a firewall from forgetting the connection.
const RESTING_KEEPALIVE_EVERY: Duration = Duration::from_secs(30);
/// A connection that is silent for this many keepalives is closed. They are counted and not timed,
/// so that a pause of this process is not blamed on the other.
const SILENT_KEEPALIVES: u32 = 6;
/// A payload this large is written from where it is, and a smaller one is copied.
const COPY_BELOW_BYTES: usize = 16 << 10;
const READ_BYTES: usize = 64 << 10;

/// Messages waiting to be written. All that queue during one write go out in the next.
#[derive(Default)]
pub(super) struct Outbox {
    queue: Mutex<(Vec<Bytes>, BytesMut)>,
    filled: Notify,
}

impl Outbox {
    pub fn push(&self, message: Message) {
        let mut queue = self.queue.lock();
        let (chunks, last) = &mut *queue;
        let was_empty = chunks.is_empty() && last.is_empty();
        message.encode_head(last);
        if message.body.payload.len() < COPY_BELOW_BYTES {
            last.extend_from_slice(&message.body.payload);
        } else {
            chunks.extend([last.split().freeze(), message.body.payload]);
        }
        drop(queue);
        if was_empty {
            self.filled.notify_one();
        }
    }

    async fn drain_into(&self, mut stream: impl AsyncWrite + Unpin, activity: &Activity) -> io::Result<()> {
        let mut chunks = Vec::new();
        loop {
            self.filled.notified().await;
            activity.stirred.notify_one();
            {
                let (queued, last) = &mut *self.queue.lock();
                std::mem::swap(queued, &mut chunks);
                chunks.extend((!last.is_empty()).then(|| last.split().freeze()));
            }
            let mut slices: Vec<_> = chunks.iter().map(|chunk| IoSlice::new(chunk)).collect();
            let mut unwritten = &mut slices[..];
            while !unwritten.is_empty() {
                match stream.write_vectored(unwritten).await? {
                    0 => return Err(io::ErrorKind::WriteZero.into()),
                    written => IoSlice::advance_slices(&mut unwritten, written),
                }
            }
            stream.flush().await?;
            chunks.clear();
        }
    }
}

/// What the watch for silence knows of a connection's traffic.
#[derive(Default)]
struct Activity {
    /// Bytes have arrived since the last keepalive was sent.
    has_heard: AtomicBool,
    /// They may be only the start of a message.
    is_mid_message: AtomicBool,
    /// Notified by traffic either way.
    stirred: Notify,
}

impl Activity {
    fn note_bytes(&self) {
        self.has_heard.store(true, Relaxed);
        self.is_mid_message.store(true, Relaxed);
        self.stirred.notify_one();
    }

    /// Sends keepalives, and returns once the other end has been silent for too many of them.
    async fn keep_alive(&self, outbox: &Outbox, may_rest: impl Fn() -> bool) -> io::Result<()> {
        let mut silent = 0;
        let mut last_sent = Instant::now();
        while silent < SILENT_KEEPALIVES {
            sleep(KEEPALIVE_EVERY).await;
            if may_rest() && !self.is_mid_message.load(Relaxed) {
                let rest = timeout_at(last_sent + RESTING_KEEPALIVE_EVERY, self.stirred.notified());
                if rest.await.is_ok() {
                    continue;
                }
            }
            outbox.push(Message::bare(0, tag::KEEPALIVE));
            last_sent = Instant::now();
            silent = if self.has_heard.swap(false, Relaxed) { 0 } else { silent + 1 };
        }
        Err(io::Error::new(io::ErrorKind::TimedOut, "the other end fell silent"))
    }
}

pub(super) struct Connection {
    stream: Box<dyn Stream>,
    buffer: BytesMut,
}

impl Connection {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream, buffer: BytesMut::new() }
    }

    pub async fn send(&mut self, greeting: &impl Serialize) -> io::Result<()> {
        self.write(&Message::handshake(greeting)).await
    }

    async fn write(&mut self, message: &Message) -> io::Result<()> {
        let mut bytes = BytesMut::new();
        message.encode_head(&mut bytes);
        self.stream.write_all(&bytes).await?;
        self.stream.flush().await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let message = next(&mut self.stream, &mut self.buffer, MAX_HANDSHAKE_BYTES, || {}).await?;
        let greeting = codec::decode(&message.body.head).ok().filter(|_| message.tag == tag::HANDSHAKE);
        greeting.ok_or_else(|| io::Error::other("the other end is not a Waxwing peer port"))
    }

    /// Asks the other end to pass all that follows on to `to`.
    pub async fn request_relay(&mut self, to: DiskId) -> io::Result<()> {
        self.write(&Message { tag: tag::RELAY, ..Message::handshake(&to) }).await
    }

    /// Waits for the first message after the handshake, and takes it if it asks for a relay.
    pub async fn relay_request(&mut self) -> io::Result<Option<DiskId>> {
        while Message::peek_tag(&self.buffer).is_none() {
            if self.stream.read_buf(&mut self.buffer).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        if Message::peek_tag(&self.buffer) != Some(tag::RELAY) {
            return Ok(None);
        }
        let message = next(&mut self.stream, &mut self.buffer, MAX_HANDSHAKE_BYTES, || {}).await?;
        codec::decode(&message.body.head).map(Some).map_err(io::Error::other)
    }

    /// Passes bytes between this connection and `onward` until either ends, and returns what ended it.
    pub async fn splice(self, onward: Box<dyn Stream>) -> io::Error {
        let (near_reader, near_writer) = tokio::io::split(self.stream);
        let (far_reader, far_writer) = tokio::io::split(onward);
        let already_read = &self.buffer[..];
        let Err(cause) = tokio::select! {
            biased;
            ended = pass_on(already_read.chain(near_reader), far_writer) => ended,
            ended = pass_on(far_reader, near_writer) => ended,
        };
        cause
    }

    /// Carries messages both ways until something goes wrong, and returns what did.
    ///
    /// While `may_rest` holds, keepalives are few, and the other end's are not missed for long.
    pub async fn run(
        self,
        outbox: &Outbox,
        limit: usize,
        may_rest: impl Fn() -> bool,
        mut deliver: impl FnMut(Message) -> io::Result<()>,
    ) -> io::Error {
        let Self { stream, mut buffer } = self;
        let activity = Activity::default();
        let (mut reader, writer) = tokio::io::split(stream);
        let read = async {
            loop {
                let message = next(&mut reader, &mut buffer, limit, || activity.note_bytes()).await?;
                activity.is_mid_message.store(!buffer.is_empty(), Relaxed);
                if message.tag != tag::KEEPALIVE {
                    deliver(message)?;
                }
            }
        };
        let ended: io::Result<()> = tokio::select! {
            biased;
            ended = outbox.drain_into(writer, &activity) => ended,
            ended = read => ended,
            ended = activity.keep_alive(outbox, may_rest) => ended,
        };
        ended.expect_err("a connection ends only with an error")
    }
}

/// Both ends send keepalives, so a long silence means that one is gone.
async fn pass_on(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<Infallible> {
    let mut bytes = vec![0; READ_BYTES];
    loop {
        let count = timeout(RESTING_KEEPALIVE_EVERY * SILENT_KEEPALIVES, from.read(&mut bytes)).await??;
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        to.write_all(&bytes[..count]).await?;
        to.flush().await?;
    }
}

async fn next(
    stream: &mut (impl AsyncRead + Unpin),
    buffer: &mut BytesMut,
    limit: usize,
    heard: impl Fn(),
) -> io::Result<Message> {
    loop {
        let lacking = match Message::decode(buffer, limit)? {
            Decoded::Whole(message) => return Ok(message),
            Decoded::Lacks(bytes) => bytes,
        };
        if buffer.capacity() - buffer.len() < lacking.max(READ_BYTES / 8) {
            buffer.reserve(lacking + READ_BYTES);
        }
        if stream.read_buf(buffer).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        heard();
    }
}
