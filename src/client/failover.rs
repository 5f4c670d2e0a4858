//! Which node gets a request, and when it is sent again.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use hyper::header::{AUTHORIZATION, HeaderValue};
use tokio::time::{Instant, sleep};

use super::Client;
use super::call::{Call, Reply, refusal};
use super::endpoint::Endpoint;
use crate::api::{Code, Error, Outcome, PRIMARY_HEADER};

/// The pause after every node has been tried once. It doubles each round.
const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_millis(250);
/// How long past a request's own wait a live node may take to answer.
const ANSWER_MARGIN: Duration = Duration::from_secs(30);
/// Ranges whose affinities collide share a lane, which costs them no more than a forwarding hop.
const LANES: usize = 1024;

pub(super) struct Nodes {
    pub urls: String,
    endpoints: Vec<Endpoint>,
    /// The endpoint to try first: in lane 0 the last that answered, in the others the primary of some range.
    lanes: [AtomicUsize; LANES],
    /// Until some node has answered, the likeliest cause of silence is a wrong URL, and waiting will not mend it.
    answered: AtomicBool,
}

impl Nodes {
    pub fn parse(urls: &str, authorities: Option<&[u8]>) -> Result<Self, Error> {
        let each = urls.split(',').map(str::trim).filter(|url| !url.is_empty());
        let endpoints = each.map(|url| Endpoint::parse(url, authorities)).collect::<Result<Vec<_>, _>>()?;
        if endpoints.is_empty() {
            return Err(Error::invalid("give at least one URL, like http://localhost:7701"));
        }
        Ok(Self {
            urls: urls.to_owned(),
            endpoints,
            lanes: [const { AtomicUsize::new(0) }; LANES],
            answered: AtomicBool::new(false),
        })
    }

    fn lane(&self, call: &Call) -> &AtomicUsize {
        &self.lanes[call.affinity.map_or(0, |affinity| 1 + affinity as usize % (LANES - 1))]
    }

    /// A hint is followed only to an address that the caller gave.
    fn hinted(&self, reply: &Reply) -> Option<usize> {
        let hint = reply.headers().get(PRIMARY_HEADER)?;
        self.endpoints.iter().position(|endpoint| endpoint.host.as_bytes().eq_ignore_ascii_case(hint.as_bytes()))
    }

    async fn attempt(
        &self,
        endpoint: &Endpoint,
        call: &Call,
        authorization: Option<&HeaderValue>,
    ) -> Result<Reply, Error> {
        let mut request = call.request(&endpoint.host).map_err(|error| error.or_outcome(Outcome::None))?;
        request.headers_mut().extend(authorization.map(|token| (AUTHORIZATION, token.clone())));
        let limit = call.hold.saturating_add(ANSWER_MARGIN);
        let reply = tokio::select! {
            biased;
            reply = endpoint.exchange(request) => reply?,
            error = endpoint.frozen(), if call.repeatable && self.endpoints.len() > 1 => return Err(error),
            () = sleep(limit) => return Err(endpoint.unreachable(Outcome::Unknown, &format!("no answer in {limit:?}"))),
        };
        self.answered.store(true, Relaxed);
        if reply.status().is_success() { Ok(reply) } else { Err(refusal(&reply, &endpoint.address)) }
    }
}

impl Client {
    /// Sends `call` until it succeeds, fails for good, or patience runs out.
    ///
    /// The outcome of a failed produce covers all the attempts: it is `None` only if each one's was.
    pub(super) async fn send(&self, call: Call) -> Result<Reply, Error> {
        let (nodes, count) = (&*self.nodes, self.nodes.endpoints.len());
        let (began, first) = (Instant::now(), nodes.lane(&call).load(Relaxed));
        let (mut attempts, mut backoff, mut outcome, mut explained) = (0, FIRST_BACKOFF, Outcome::None, None);
        loop {
            let index = (first + attempts) % count;
            let error = match nodes.attempt(&nodes.endpoints[index], &call, self.authorization.as_ref()).await {
                Ok(reply) => {
                    nodes.lane(&call).store(nodes.hinted(&reply).unwrap_or(index), Relaxed);
                    return Ok(reply);
                }
                Err(error) => error,
            };
            attempts += 1;
            if error.outcome != Some(Outcome::None) {
                outcome = Outcome::Unknown;
            }
            let end_of_round = attempts % count == 0;
            let hopeless = end_of_round && !nodes.answered.load(Relaxed);
            let unsafe_to_repeat = !call.repeatable && outcome == Outcome::Unknown;
            if !error.code.is_transient() || unsafe_to_repeat || hopeless || began.elapsed() >= self.patience {
                // What a live node said of the trouble tells more than that another node is down.
                let mut error = explained.filter(|_| error.code == Code::Unreachable).unwrap_or(error);
                if hopeless && error.code == Code::Unreachable {
                    error.detail += "; no node has answered, so check the URLs and that the cluster is running";
                }
                return Err(Error { outcome: call.affinity.map(|_| outcome), ..error });
            }
            if error.code != Code::Unreachable {
                explained = Some(error);
            }
            if end_of_round {
                sleep(backoff).await;
                backoff = MAX_BACKOFF.min(backoff * 2);
            }
        }
    }
}
