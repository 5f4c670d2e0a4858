//! A client's connection, as hyper sees it. It differs from the plain stream in two ways.
//!
//! **A client may half-close after its request**, as `nc -N` does. hyper would take the end of the input for a
//! client that has gone, and drop the request. So that end is hidden, and the connection closes after the answer.
//! Waxwing's own client never half-closes, and its requests are still dropped at once. That matters to a
//! `produce` that is killed and run again, which must not be overtaken by the last request of the killed run.
//!
//! **A reader may stop reading for as long as it likes**, while there is memory to spare. Its page holds a share
//! of the budget for pages, so if other readers go short meanwhile, the connection is closed.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::header::USER_AGENT;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::sync::CancellationToken;

use crate::api::OWN_AGENT;
use crate::broker::Shortages;
use crate::env::Stream;

/// How long a client may take nothing of its answer, even when memory is short.
const STALL_GRACE: Duration = Duration::from_secs(30);

pub(super) struct Socket {
    stream: Box<dyn Stream>,
    half_close: HalfClose,
    /// Cancelled when the client has sent all that it will.
    last_request: CancellationToken,
    shortages: Shortages,
    stall: Option<Stall>,
}

/// Whether the end of a connection's input may be only a half-close.
#[derive(Clone, Default)]
pub(super) struct HalfClose(Arc<AtomicBool>);

impl HalfClose {
    pub fn note_request(&self, headers: &HeaderMap) {
        let is_own = headers.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(OWN_AGENT.as_bytes()));
        self.0.store(!is_own, Relaxed);
    }
}

/// A time in which the client has taken nothing.
struct Stall {
    next_check: Pin<Box<Sleep>>,
    shortages_before: u64,
}

impl Socket {
    pub fn new(stream: Box<dyn Stream>, last_request: CancellationToken, shortages: Shortages) -> Self {
        Self { stream, half_close: HalfClose::default(), last_request, shortages, stall: None }
    }

    pub fn half_close(&self) -> HalfClose {
        self.half_close.clone()
    }

    /// Passes on the result of a write, unless it has waited too long.
    fn watch<T>(&mut self, context: &mut Context<'_>, write: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if write.is_ready() {
            self.stall = None;
            return write;
        }
        let shortages = self.shortages.count();
        let begin = || Stall { next_check: Box::pin(sleep(STALL_GRACE)), shortages_before: shortages };
        let stall = self.stall.get_or_insert_with(begin);
        loop {
            ready!(stall.next_check.as_mut().poll(context));
            if shortages > stall.shortages_before {
                let cause = "the client has stopped reading, and other readers need the memory";
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, cause)));
            }
            stall.next_check.as_mut().reset(Instant::now() + STALL_GRACE);
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let has_ended = room > 0 && buffer.remaining() == room;
        if has_ended && self.half_close.0.load(Relaxed) {
            self.last_request.cancel();
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.watch(context, write)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.watch(context, write)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flush = Pin::new(&mut self.stream).poll_flush(context);
        self.watch(context, flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stalled_reader_goes_on_unless_others_have_gone_short() {
        let (near, mut far) = duplex(4);
        let shortages = Shortages::default();
        let mut socket = Socket::new(Box::new(near), CancellationToken::new(), shortages.clone());
        let read_late = async {
            sleep(100 * STALL_GRACE).await;
            far.read_exact(&mut [0; 8]).await.unwrap();
        };
        let (written, ()) = tokio::join!(socket.write_all(&[0; 8]), read_late);
        written.unwrap();

        let (written, ()) = tokio::join!(biased; socket.write_all(&[0; 8]), async { shortages.note() });
        assert_eq!(written.unwrap_err().kind(), io::ErrorKind::TimedOut);
    }
}
