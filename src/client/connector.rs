//! Opening a connection to one node, when the pool has none to spare.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper::Uri;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::env::Stream;
use crate::tls::Trust;

/// Covers looking the name up, connecting, and the TLS handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(super) struct Connector {
    /// `host:port`.
    address: Arc<str>,
    /// Present if the node is reached over TLS.
    trust: Option<Trust>,
}

impl Connector {
    pub fn new(address: &str, trust: Option<Trust>) -> Self {
        Self { address: address.into(), trust }
    }

    async fn connect(&self) -> io::Result<Box<dyn Stream>> {
        let stream = TcpStream::connect(&*self.address).await?;
        stream.set_nodelay(true)?;
        match &self.trust {
            Some(trust) => Ok(Box::new(trust.connect(&self.address, stream).await?)),
            None => Ok(Box::new(stream)),
        }
    }
}

impl tower_service::Service<Uri> for Connector {
    type Response = TokioIo<Box<dyn Stream>>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Each endpoint has a pool of its own, so the URI says nothing new.
    fn call(&mut self, _: Uri) -> Self::Future {
        let connector = self.clone();
        Box::pin(async move {
            match timeout(CONNECT_TIMEOUT, connector.connect()).await {
                Ok(connected) => connected.map(TokioIo::new),
                Err(_) => Err(io::Error::other(format!("no connection within {CONNECT_TIMEOUT:?}"))),
            }
        })
    }
}

impl Connection for Box<dyn Stream> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}
