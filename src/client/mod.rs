//! The HTTP client.
//!
//! A request passes through the files in this order. `records`, `admin` or `producer` describes it as a
//! `call`. `failover` picks a node, and decides after a failure whether to try again. `endpoint` makes
//! one attempt at one node, on a connection that `connector` opened.

// A client runs outside the node, and so outside the simulator: it uses real sockets and real randomness.
#![allow(clippy::disallowed_methods)]

mod admin;
mod call;
mod connector;
mod endpoint;
mod failover;
mod producer;
mod records;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::HeaderValue;

use crate::api::Error;
use failover::Nodes;

pub use producer::Producer;

/// A client of one cluster. Clones share their connections.
///
/// A request that meets a dead node, a frozen one or a 503 is sent again, to the next node, until the client's
/// patience runs out. The exception is a [`produce`](Self::produce) without a producer's name that may have been
/// stored; a [`Producer`] has no such exception.
///
/// ```no_run
/// # async fn example() -> Result<(), waxwing::Error> {
/// use waxwing::{Client, ReadOptions, Record, TopicSettings};
///
/// let client = Client::new("localhost:7701,localhost:7702,localhost:7703")?;
/// client.create_topic("orders", &TopicSettings::default()).await?;
/// client.producer("orders").send(&[Record::new("hello").with_key("a")]).await?;
/// let page = client.read("orders", &ReadOptions::default()).await?;
/// assert_eq!(page.records[0].value.as_deref(), Some(&b"hello"[..]));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client {
    nodes: Arc<Nodes>,
    patience: Duration,
    authorization: Option<HeaderValue>,
}

impl Client {
    /// A client of the nodes at `urls`: `https://host:port`, `http://host:port` or `host:port`, separated by commas.
    ///
    /// It connects when first used, and never to any other address.
    pub fn new(urls: &str) -> Result<Self, Error> {
        Ok(Self { nodes: Arc::new(Nodes::parse(urls, None)?), patience: Duration::from_secs(30), authorization: None })
    }

    /// Sends a token with every request.
    pub fn with_token(self, token: &str) -> Result<Self, Error> {
        // A token that was read from a file may come with a byte order mark and a line break.
        let token = token.trim_start_matches('\u{feff}').trim();
        let authorization = HeaderValue::try_from(format!("Bearer {token}"));
        let mut authorization = authorization.map_err(|_| Error::invalid("a token is one line of ASCII"))?;
        authorization.set_sensitive(true);
        Ok(Self { authorization: Some(authorization), ..self })
    }

    /// Checks `https` nodes against the certificate authorities in `pem`, in place of the system's.
    pub fn with_ca(self, pem: &[u8]) -> Result<Self, Error> {
        let pem = crate::api::lines::without_bom(pem).map_err(Error::invalid)?;
        Ok(Self { nodes: Arc::new(Nodes::parse(&self.nodes.urls, Some(pem))?), ..self })
    }

    /// Sets how long after a request began it may still be sent again. The default is 30 seconds.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("patience", &self.patience).finish_non_exhaustive()
    }
}
