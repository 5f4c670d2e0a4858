//! One node's address, and the idle connections to it.

use std::error::Error as _;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{HOST, HeaderValue};
use hyper::{Request, Response, Uri};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::call::{Body, Reply};
use crate::api::{Code, Error, Outcome};
use crate::env::Stream;
use crate::tls::Trust;

const DEFAULT_PORT: u16 = 7701;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Past this many idle connections, one that falls idle is closed.
const MAX_IDLE: usize = 1024;
/// A connection is not used after this long, so that no request races the node's closing of it.
const MAX_IDLE_TIME: Duration = Duration::from_secs(30);
/// Far above any page, so that only something other than a node can reach it.
const MAX_REPLY_BYTES: usize = 1 << 30;
/// How long a request goes unanswered before the client asks whether the node is there at all.
const FIRST_PROBE: Duration = Duration::from_millis(400);
const PROBE_INTERVAL: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Endpoint {
    /// `host:port`.
    pub address: String,
    pub host: HeaderValue,
    /// For `https`.
    trust: Option<Trust>,
    idle: Mutex<Vec<(SendRequest<Body>, Instant)>>,
}

impl Endpoint {
    pub fn parse(url: &str, authorities: Option<&[u8]>) -> Result<Self, Error> {
        let bad = |cause: &str| Error::invalid(format!("{url:?} is not a URL like http://localhost:7701: {cause}"));
        let uri: Uri = url.trim_end_matches('/').parse().map_err(|error| bad(&format!("{error}")))?;
        let trust = match uri.scheme_str().map(str::to_ascii_lowercase).as_deref() {
            None | Some("http") => None,
            Some("https") => {
                Some(Trust::new(authorities).map_err(|cause| Error::invalid(format!("the CA file: {cause}")))?)
            }
            Some(_) => return Err(bad("its scheme is not http or https")),
        };
        let authority = uri.authority().ok_or_else(|| bad("it has no host"))?;
        if uri.path().len() > 1 || uri.query().is_some() || authority.as_str().contains('@') {
            return Err(bad("it has more than a host and a port"));
        }
        let port = match authority.port_u16() {
            Some(port) => port,
            None if authority.host() != authority.as_str() => return Err(bad("its port is not a number up to 65535")),
            None if trust.is_some() => 443,
            None if uri.scheme().is_some() => 80,
            None => DEFAULT_PORT,
        };
        let address = format!("{}:{port}", authority.host());
        Ok(Self {
            host: address.parse().map_err(|_| bad("its host is malformed"))?,
            address,
            trust,
            idle: Mutex::default(),
        })
    }

    /// Sends a request once. An error's outcome says whether the node may have seen it.
    pub async fn exchange(&self, mut request: Request<Body>) -> Result<Reply, Error> {
        loop {
            let pooled = self.idle.lock().pop().filter(|(_, since)| since.elapsed() < MAX_IDLE_TIME);
            let reused = pooled.is_some();
            let mut connection = match pooled {
                Some((connection, _)) => connection,
                None => self.connect().await?,
            };
            let sent = match connection.ready().await {
                Ok(()) => connection.try_send_request(request).await,
                Err(_) if reused => continue,
                Err(error) => return Err(self.unreachable(Outcome::None, &cause(&error))),
            };
            match sent {
                Ok(response) => return self.receive(response, connection).await,
                Err(mut failure) => match failure.take_message() {
                    // The node had closed this connection while it was idle.
                    Some(unsent) if reused => request = unsent,
                    Some(_) => return Err(self.unreachable(Outcome::None, &cause(failure.error()))),
                    None => return Err(self.unreachable(Outcome::Unknown, &cause(failure.error()))),
                },
            }
        }
    }

    async fn connect(&self) -> Result<SendRequest<Body>, Error> {
        let failed = |cause: String| self.unreachable(Outcome::None, &cause);
        let dial = async {
            let stream = TcpStream::connect(&self.address).await?;
            stream.set_nodelay(true)?;
            match &self.trust {
                Some(trust) => trust.connect(&self.address, stream).await,
                None => Ok(Box::new(stream) as Box<dyn Stream>),
            }
        };
        let connected = timeout(CONNECT_TIMEOUT, dial).await;
        let connected = connected.map_err(|_| failed(format!("no connection within {CONNECT_TIMEOUT:?}")))?;
        let stream = connected.map_err(|error| failed(error.to_string()))?;
        let (sender, connection) =
            http1::handshake(TokioIo::new(stream)).await.map_err(|error| failed(cause(&error)))?;
        // It ends when the sender is dropped, and its errors reach the request that they concern.
        tokio::spawn(connection);
        Ok(sender)
    }

    async fn receive(&self, response: Response<Incoming>, connection: SendRequest<Body>) -> Result<Reply, Error> {
        let (head, body) = response.into_parts();
        let body = gather(body).await.map_err(|error| self.unreachable(Outcome::Unknown, &error.to_string()))?;
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE {
            idle.push((connection, Instant::now()));
        }
        drop(idle);
        Ok(Response::from_parts(head, body))
    }

    /// Resolves once the node fails a health probe. A frozen node keeps its sockets open, so nothing else tells it
    /// from one that is rightly making a request wait.
    pub async fn frozen(&self) -> Error {
        sleep(FIRST_PROBE).await;
        loop {
            let probe = Request::get("/healthz").header(HOST, &self.host).body(Body::default());
            // A refusal is no freeze: a stopping node refuses connections while it finishes its requests.
            if timeout(PROBE_TIMEOUT, Box::pin(self.exchange(probe.expect("a fixed request")))).await.is_err() {
                return self.unreachable(Outcome::Unknown, "it has stopped answering");
            }
            sleep(PROBE_INTERVAL).await;
        }
    }

    pub fn unreachable(&self, outcome: Outcome, cause: &str) -> Error {
        Error::new(Code::Unreachable, format!("cannot reach {}: {cause}", self.address)).or_outcome(outcome)
    }
}

/// Copies each piece as it comes, while the node is still sending the rest, and not all of them at the end.
async fn gather(body: Incoming) -> Result<Bytes, Box<dyn std::error::Error + Send + Sync>> {
    let (mut body, mut whole) = (Limited::new(body, MAX_REPLY_BYTES), Vec::new());
    while let Some(frame) = body.frame().await {
        let piece = frame?.into_data().unwrap_or_default();
        if whole.is_empty() && body.is_end_stream() {
            return Ok(piece);
        }
        whole.reserve(piece.len() + body.size_hint().lower() as usize);
        whole.extend_from_slice(&piece);
    }
    Ok(whole.into())
}

/// hyper keeps the system's own words in the source.
fn cause(error: &hyper::Error) -> String {
    if error.is_parse() {
        return "it does not answer in HTTP; if it uses TLS, begin its URL with https://".into();
    }
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}
