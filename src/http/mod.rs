//! The HTTP API: routes that turn requests into calls on the broker. Nothing here decides anything about a log.

mod answer;
mod body;
mod cluster;
mod events;
mod extract;
mod formats;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod groups;
mod produce;
mod read;
mod server;
mod topics;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{Method, Uri};
use axum::routing::{delete, get, post, put};
use tokio_util::sync::CancellationToken;

use crate::api::{Code, Error};
use crate::broker::{Broker, Fetched};

pub(crate) use server::serve;

/// What every route is given.
struct Api {
    broker: Broker,
    stop: CancellationToken,
}

type State = axum::extract::State<Arc<Api>>;

impl Api {
    /// Awaits a read or a poll. One that may park for `wait` must not hold up the node's stop.
    async fn parked(
        &self,
        wait: Duration,
        page: impl Future<Output = Result<Fetched, Error>>,
    ) -> Result<Fetched, Error> {
        if wait.is_zero() {
            return page.await;
        }
        let stopping = || Err(Error::new(Code::NotReady, "this node is stopping; ask another"));
        self.stop.run_until_cancelled(page).await.unwrap_or_else(stopping)
    }
}

fn router(api: Api) -> Router {
    Router::new()
        .route("/v1/topics", get(topics::list))
        .route("/v1/topics/{topic}", put(topics::create).get(topics::show).patch(topics::set).delete(topics::delete))
        .route("/v1/topics/{topic}/records", post(produce::produce).get(read::read))
        .route("/v1/topics/{topic}/segments", get(topics::segments))
        .route("/v1/topics/{topic}/ranges/{range}/seal", post(topics::seal))
        .route("/v1/topics/{topic}/ranges/{range}/split", post(topics::split))
        .route("/v1/topics/{topic}/ranges/{range}/merge", post(topics::merge))
        .route("/v1/topics/{topic}/groups", get(groups::list))
        .route("/v1/topics/{topic}/groups/{group}", get(groups::show).delete(groups::delete))
        .route("/v1/topics/{topic}/groups/{group}/poll", post(groups::poll))
        .route("/v1/topics/{topic}/groups/{group}/commit", post(groups::commit))
        .route("/v1/topics/{topic}/groups/{group}/position", put(groups::reset))
        .route("/v1/topics/{topic}/groups/{group}/members/{member}", delete(groups::leave))
        .route("/v1/cluster", get(cluster::status))
        .route("/v1/cluster/heal", post(cluster::heal))
        .route("/v1/cluster/nodes/{node}", delete(cluster::remove))
        .route("/v1/cluster/nodes/{node}/drain", post(cluster::drain).delete(cluster::cancel_drain))
        .route("/v1/cluster/segments/{segment}/force-seal", post(cluster::force_seal))
        .route("/healthz", get(cluster::alive))
        .route("/readyz", get(cluster::ready))
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .with_state(Arc::new(api))
}

async fn no_route(uri: Uri) -> Error {
    Error::new(Code::RouteNotFound, format!("no route is {}; the API is under /v1/topics and /v1/cluster", uri.path()))
}

async fn wrong_method(method: Method, uri: Uri) -> Error {
    Error::new(Code::MethodNotAllowed, format!("{} does not take {method}; see the Allow header", uri.path()))
}
