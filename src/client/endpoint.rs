//! One node's address, and the exchange of one request with it.
//!
//! When an exchange fails, the caller must know whether the node may have seen the request. A produce
//! without a producer's name is sent again only if it certainly has not, or it could be stored twice.
//!
//! hyper-util keeps the connections. It sends a request again by itself in just one case: an idle
//! connection turned out to be closed before any of the request was written to it.

use std::error::Error as _;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body as _, Incoming};
use hyper::header::{HOST, HeaderValue};
use hyper::http::uri::{Authority, Scheme};
use hyper::{Request, Response, Uri};
use hyper_util::client::legacy::{self, Client as Pool};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::call::{Body, Reply};
use super::connector::Connector;
use crate::api::{Code, Error, Outcome};
use crate::tls::Trust;

const DEFAULT_PORT: u16 = 7701;
/// Past this many idle connections, one that falls idle is closed.
const MAX_IDLE: usize = 1024;
/// A connection is closed once it has been idle this long, so that no request races the node's closing of it.
const MAX_IDLE_TIME: Duration = Duration::from_secs(30);
/// Far above any page, so that only something other than a node can reach it.
const MAX_REPLY_BYTES: usize = 1 << 30;
/// How long a request goes unanswered, and the node answers no other, before the client asks whether the node is there at all.
const FIRST_PROBE: Duration = Duration::from_millis(300);
const PROBE_INTERVAL: Duration = Duration::from_secs(2);
/// How long a probe may take, for a node that is next door and for one that is far away.
const MIN_PROBE_TIMEOUT: Duration = Duration::from_millis(350);
const MAX_PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// A probe may need a new connection, which with TLS makes this many round trips in all.
const PROBE_ROUND_TRIPS: u32 = 4;

pub(super) struct Endpoint {
    /// `host:port`.
    pub address: Authority,
    /// The same, ready to be sent as the `Host` header.
    host: HeaderValue,
    pool: Pool<Connector, Body>,
    answers: Mutex<Answers>,
    /// When a probe last met silence. It is held during a probe, so that all waiting requests share that one.
    last_silence: tokio::sync::Mutex<Option<Instant>>,
}

/// What the node's answers so far show of it.
#[derive(Clone, Copy)]
struct Answers {
    latest: Instant,
    /// A round trip to the node takes no longer than this.
    quickest: Duration,
}

impl Answers {
    fn note(&mut self, sent: Instant) {
        self.latest = Instant::now();
        self.quickest = self.quickest.min(self.latest - sent);
    }

    fn probe_timeout(self) -> Duration {
        MAX_PROBE_TIMEOUT.min(MIN_PROBE_TIMEOUT + PROBE_ROUND_TRIPS * self.quickest)
    }
}

impl Endpoint {
    /// `authorities` are the certificate authorities to trust for `https`, if not the system's.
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
        let pool = Pool::builder(TokioExecutor::new())
            .pool_max_idle_per_host(MAX_IDLE)
            .pool_idle_timeout(MAX_IDLE_TIME)
            .pool_timer(TokioTimer::new())
            .set_host(false)
            .build(Connector::new(&address, trust));
        Ok(Self {
            address: address.parse().map_err(|_| bad("its host is malformed"))?,
            host: address.parse().map_err(|_| bad("its host is malformed"))?,
            pool,
            last_silence: tokio::sync::Mutex::default(),
            answers: Mutex::new(Answers { latest: Instant::now(), quickest: MAX_PROBE_TIMEOUT }),
        })
    }

    /// Sends a request, whose URI is only a path and a query.
    ///
    /// An error's outcome says whether the node may have seen it.
    pub async fn exchange(&self, mut request: Request<Body>) -> Result<Reply, Error> {
        *request.uri_mut() = self.absolute(request.uri());
        request.headers_mut().insert(HOST, self.host.clone());

        let sent = Instant::now();
        let response = match self.pool.request(request).await {
            Ok(response) => response,
            Err(error) => return Err(self.unreachable(outcome_of(&error), &cause_of(&error))),
        };
        self.answers.lock().note(sent);
        let (head, body) = response.into_parts();
        match gather(body).await {
            Ok(body) => Ok(Response::from_parts(head, body)),
            Err(error) => Err(self.unreachable(Outcome::Unknown, &error.to_string())),
        }
    }

    /// The pool files its connections under a scheme and an address. The connector decides on TLS, whatever this says.
    fn absolute(&self, target: &Uri) -> Uri {
        let mut parts = target.clone().into_parts();
        parts.scheme = Some(Scheme::HTTP);
        parts.authority = Some(self.address.clone());
        Uri::from_parts(parts).expect("every request has a path")
    }

    /// Resolves once the node fails a health probe. A frozen node keeps its sockets open, so nothing else tells it
    /// from one that is rightly making a request wait.
    ///
    /// A retry waits as long as any probe may, in case it is the request itself that fills the link.
    pub async fn frozen(&self, is_retry: bool) -> Error {
        sleep(FIRST_PROBE).await;
        loop {
            // A node that is answering other requests is only busy, and a probe would make it busier.
            let latest = self.answers.lock().latest;
            if latest.elapsed() < FIRST_PROBE {
                sleep_until(latest + FIRST_PROBE).await;
                continue;
            }
            if self.is_silent_since(latest, is_retry).await {
                return self.unreachable(Outcome::Unknown, "it has stopped answering");
            }
            sleep(PROBE_INTERVAL).await;
        }
    }

    /// Whether a probe goes unanswered, and the node's `latest` answer is still its last.
    async fn is_silent_since(&self, latest: Instant, is_retry: bool) -> bool {
        let asked = Instant::now();
        let mut last_silence = self.last_silence.lock().await;
        let answers = *self.answers.lock();
        if answers.latest > latest {
            return false;
        }
        if last_silence.is_some_and(|time| time >= asked) {
            return true;
        }
        let probe = Request::get("/healthz").body(Body::default()).expect("a fixed request");
        let patience = if is_retry { MAX_PROBE_TIMEOUT } else { answers.probe_timeout() };
        // Only silence counts. A node that is stopping refuses connections while it finishes its requests.
        let has_timed_out = timeout(patience, Box::pin(self.exchange(probe))).await.is_err();
        let is_silent = has_timed_out && self.answers.lock().latest == latest;
        if is_silent {
            *last_silence = Some(Instant::now());
        }
        is_silent
    }

    pub fn unreachable(&self, outcome: Outcome, cause: &str) -> Error {
        Error::new(Code::Unreachable, format!("cannot reach {}: {cause}", self.address)).or_outcome(outcome)
    }
}

/// A request was certainly not sent if it never got a connection, or if hyper canceled it. hyper cancels a request
/// only while it is still queued for its connection.
fn outcome_of(error: &legacy::Error) -> Outcome {
    let never_had_a_connection = error.connect_info().is_none();
    let was_still_queued = hyper_error(error).is_some_and(hyper::Error::is_canceled);
    if never_had_a_connection || was_still_queued { Outcome::None } else { Outcome::Unknown }
}

/// The pool's error and hyper's name only a kind of failure. The system's own words are in their sources.
fn cause_of(error: &legacy::Error) -> String {
    match hyper_error(error) {
        Some(error) if error.is_parse() => {
            "it does not answer in HTTP; if it uses TLS, begin its URL with https://".into()
        }
        Some(error) => error.source().unwrap_or(error).to_string(),
        None => error.source().unwrap_or(error).to_string(),
    }
}

fn hyper_error(error: &legacy::Error) -> Option<&hyper::Error> {
    error.source()?.downcast_ref()
}

/// Reads a whole body. Each piece is copied as it comes, while the node is still sending the rest.
async fn gather(body: Incoming) -> Result<Bytes, Box<dyn std::error::Error + Send + Sync>> {
    let mut body = Limited::new(body, MAX_REPLY_BYTES);
    let mut whole = Vec::new();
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
