//! The outside world, as a node sees it.
//!
//! The disk, blocking work, the network, the wall clock and randomness are all passed in, so that
//! the simulator can run a whole cluster on one thread from a seed.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use waxwing_storage::disk::Disk;
use waxwing_storage::{Executor, Millis};

use crate::metrics::Metrics;
use crate::secrets::Secrets;

/// The pause after a failed accept, which usually means that file descriptors have run out.
pub(crate) const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

pub(crate) trait Listener: Send + 'static {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Box<dyn Stream>>>;
    fn address(&self) -> io::Result<SocketAddr>;
}

/// Addresses are `host:port`.
pub(crate) trait Network: Send + Sync + 'static {
    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>>;
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Stream>>>;

    /// Readies an accepted stream. This may wait for the other end, so it runs on the connection's own task.
    fn greet(&self, accepted: Box<dyn Stream>) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        Box::pin(std::future::ready(Ok(accepted)))
    }
}

#[derive(Clone)]
pub(crate) struct Env {
    pub disk: Arc<dyn Disk>,
    pub executor: Executor,
    pub network: Arc<dyn Network>,
    /// Only [`Clock`](crate::clock::Clock) reads it. Timeouts use tokio's clock.
    pub wall_clock: Arc<dyn Fn() -> Millis + Send + Sync>,
    /// Outside the simulator, it is fit for secrets.
    pub randomness: Arc<dyn Fn() -> u64 + Send + Sync>,
    pub secrets: Arc<Secrets>,
    pub metrics: Arc<Metrics>,
}

impl Env {
    #[allow(clippy::disallowed_methods)]
    pub fn real(disk: impl Disk, metrics: Arc<Metrics>) -> Self {
        Self {
            disk: Arc::new(disk),
            executor: Executor::threads(),
            network: Arc::new(Tcp),
            wall_clock: Arc::new(|| Millis(jiff::Timestamp::now().as_millisecond())),
            randomness: Arc::new(rand::random),
            secrets: Arc::default(),
            metrics,
        }
    }

    pub fn random(&self) -> u64 {
        (self.randomness)()
    }

    pub fn nonce(&self) -> [u8; 32] {
        let words: [_; 4] = std::array::from_fn(|_| self.random().to_le_bytes());
        words.as_flattened().try_into().expect("four words have 32 bytes")
    }
}

struct Tcp;

/// How many connections may wait to be accepted, which the kernel lowers to `net.core.somaxconn`. It ignores
/// the next ones, whose clients try again a second later. All the clients of a failed node arrive at once.
const MAX_UNACCEPTED: i32 = 65_535;

fn tuned(stream: TcpStream) -> io::Result<Box<dyn Stream>> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

#[allow(clippy::disallowed_methods)]
impl Network for Tcp {
    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async move {
            let listener = TcpListener::bind(address).await?;
            // On a socket that already listens, this only sets the length of its queue.
            rustix::net::listen(&listener, MAX_UNACCEPTED)?;
            Ok(Box::new(listener) as Box<dyn Listener>)
        })
    }

    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move { tuned(TcpStream::connect(address).await?) })
    }
}

impl Listener for TcpListener {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        Box::pin(async move { tuned(TcpListener::accept(self).await?.0) })
    }

    fn address(&self) -> io::Result<SocketAddr> {
        self.local_addr()
    }
}
