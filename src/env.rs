//! The outside world, as a node sees it.
//!
//! The disk, blocking work, the network, the wall clock and randomness are all passed in, so that
//! the simulator can run a whole cluster on one thread from a seed.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use waxwing_storage::disk::Disk;
use waxwing_storage::{Executor, Millis};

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
}

#[derive(Clone)]
pub(crate) struct Env {
    pub disk: Arc<dyn Disk>,
    pub executor: Executor,
    pub network: Arc<dyn Network>,
    pub clock: Arc<dyn Fn() -> Millis + Send + Sync>,
    pub randomness: Arc<dyn Fn() -> u64 + Send + Sync>,
}

impl Env {
    #[allow(clippy::disallowed_methods)]
    pub fn real(disk: impl Disk) -> Self {
        Self {
            disk: Arc::new(disk),
            executor: Executor::threads(),
            network: Arc::new(Tcp),
            clock: Arc::new(|| Millis(jiff::Timestamp::now().as_millisecond())),
            randomness: Arc::new(rand::random),
        }
    }

    /// The wall clock, which may jump either way. Timeouts use tokio's clock instead.
    pub fn now(&self) -> Millis {
        (self.clock)()
    }

    pub fn random(&self) -> u64 {
        (self.randomness)()
    }
}

struct Tcp;

fn without_delay(stream: TcpStream) -> io::Result<Box<dyn Stream>> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

#[allow(clippy::disallowed_methods)]
impl Network for Tcp {
    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async move { Ok(Box::new(TcpListener::bind(address).await?) as Box<dyn Listener>) })
    }

    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move { without_delay(TcpStream::connect(address).await?) })
    }
}

impl Listener for TcpListener {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        Box::pin(async move { without_delay(TcpListener::accept(self).await?.0) })
    }

    fn address(&self) -> io::Result<SocketAddr> {
        self.local_addr()
    }
}
