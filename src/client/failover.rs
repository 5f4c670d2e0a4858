//! Which node gets a request, and when it is sent again.
//!
//! Any node can serve any request, so after a passing failure the client tries the next one,
//! round-robin, and pauses after each full round. A request starts at the node that served the last one
//! like it. For a produce that is the range's primary, once a reply has named it, which saves a hop.
//!
//! The danger in trying again is to store records twice. Suppose that a produce is refused by n1 with
//! the outcome `none`, and that n2's connection then breaks after the request was sent. n2 may have
//! stored it, so its outcome is now `unknown`, and no later refusal can change that. A named producer's
//! request goes on to n3, since the cluster knows a duplicate by its sequence. Any other stops here.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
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
    /// Each lane holds the index of the endpoint to try first. Produces are spread over the lanes by their range, so
    /// that a lane can follow its primary. Lane 0 is for all other requests.
    lanes: [AtomicUsize; LANES],
    /// Until some node has answered, the likeliest cause of silence is a wrong URL, and waiting will not fix that.
    answered: AtomicBool,
    retries: AtomicU64,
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
            retries: AtomicU64::new(0),
        })
    }

    fn lane(&self, call: &Call) -> &AtomicUsize {
        match call.affinity {
            None => &self.lanes[0],
            Some(affinity) => &self.lanes[1 + affinity as usize % (LANES - 1)],
        }
    }

    /// The endpoint that a reply names as the primary. Such a hint is followed only to an address that the caller gave.
    fn hinted(&self, reply: &Reply) -> Option<usize> {
        let hint = reply.headers().get(PRIMARY_HEADER)?;
        self.endpoints
            .iter()
            .position(|endpoint| endpoint.address.as_str().as_bytes().eq_ignore_ascii_case(hint.as_bytes()))
    }

    async fn attempt(
        &self,
        endpoint: &Endpoint,
        call: &Call,
        authorization: Option<&HeaderValue>,
        is_retry: bool,
    ) -> Result<Reply, Error> {
        let mut request = call.request().map_err(|error| error.or_outcome(Outcome::None))?;
        if let Some(token) = authorization {
            request.headers_mut().insert(AUTHORIZATION, token.clone());
        }
        // Noticing a frozen node early helps only if the request can then go to another.
        let can_go_elsewhere = call.repeatable && self.endpoints.len() > 1;
        let limit = call.hold.saturating_add(ANSWER_MARGIN);
        let reply = tokio::select! {
            biased;
            reply = endpoint.exchange(request) => reply?,
            error = endpoint.frozen(is_retry), if can_go_elsewhere => return Err(error),
            () = sleep(limit) => return Err(endpoint.unreachable(Outcome::Unknown, &format!("no answer in {limit:?}"))),
        };
        self.answered.store(true, Relaxed);
        if reply.status().is_success() { Ok(reply) } else { Err(refusal(&reply, endpoint.address.as_str())) }
    }
}

impl Client {
    /// For `waxwing bench`: how many times this client and its clones have tried a request again.
    /// It is no part of the public API.
    #[doc(hidden)]
    pub fn retries(&self) -> u64 {
        self.nodes.retries.load(Relaxed)
    }

    /// Sends `call` until it succeeds, fails for good, or patience runs out.
    ///
    /// The outcome of a failed produce covers all the attempts: it is `None` only if each one's was.
    pub(super) async fn send(&self, call: Call) -> Result<Reply, Error> {
        let nodes = &*self.nodes;
        let node_count = nodes.endpoints.len();
        let lane = nodes.lane(&call);
        let first = lane.load(Relaxed);
        let began = Instant::now();
        let mut backoff = FIRST_BACKOFF;
        let mut failures = Failures::default();
        loop {
            let index = (first + failures.count) % node_count;
            let attempt =
                nodes.attempt(&nodes.endpoints[index], &call, self.authorization.as_ref(), failures.count > 0);
            let error = match attempt.await {
                Ok(reply) => {
                    lane.store(nodes.hinted(&reply).unwrap_or(index), Relaxed);
                    return Ok(reply);
                }
                Err(error) => error,
            };
            failures.note(&error);

            let is_end_of_round = failures.count % node_count == 0;
            let no_node_has_answered = is_end_of_round && !nodes.answered.load(Relaxed);
            let is_unsafe_to_repeat = !call.repeatable && failures.may_have_taken_effect;
            let is_out_of_patience = began.elapsed() >= self.patience;
            if !error.code.is_transient() || is_unsafe_to_repeat || no_node_has_answered || is_out_of_patience {
                let mut error = failures.into_error(error, &call);
                if no_node_has_answered && error.code == Code::Unreachable {
                    error.detail += "; no node has answered, so check the URLs and that the cluster is running";
                }
                return Err(error);
            }
            if is_end_of_round {
                sleep(backoff).await;
                backoff = MAX_BACKOFF.min(backoff * 2);
            }
            nodes.retries.fetch_add(1, Relaxed);
        }
    }
}

/// What the failed attempts at one call add up to.
#[derive(Default)]
struct Failures {
    count: usize,
    may_have_taken_effect: bool,
    /// The last error that a node gave, as opposed to a failure to reach one.
    last_refusal: Option<Error>,
}

impl Failures {
    fn note(&mut self, error: &Error) {
        self.count += 1;
        if error.outcome != Some(Outcome::None) {
            self.may_have_taken_effect = true;
        }
        if error.code != Code::Unreachable {
            self.last_refusal = Some(error.clone());
        }
    }

    /// The error for the caller. What a live node said of the trouble tells more than that another node is down.
    fn into_error(self, last: Error, call: &Call) -> Error {
        let error = self.last_refusal.unwrap_or(last);
        // The primary has found that no earlier attempt was stored, and none can be now.
        let is_ruled_out = error.code == Code::KeyChanged && call.repeatable;
        let outcome = if self.may_have_taken_effect && !is_ruled_out { Outcome::Unknown } else { Outcome::None };
        let is_produce = call.affinity.is_some();
        Error { outcome: is_produce.then_some(outcome), ..error }
    }
}
