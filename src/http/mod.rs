//! The HTTP API: routes that turn requests into calls on the broker. Nothing here decides anything about a log.

mod access;
mod body;
mod cluster;
mod console;
mod decompress;
mod events;
mod extract;
mod formats;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod groups;
mod node;
mod openapi;
mod page;
mod produce;
mod read;
mod respond;
mod server;
mod socket;
mod summaries;
mod tokens;
mod topics;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{Method, Uri};
use axum::routing::get;
use bytes::Bytes;
use tokio_util::sync::CancellationToken;
use tower_http::CompressionLevel;
use tower_http::compression::CompressionLayer;
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, Any, CorsLayer};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouterExt};
use utoipa_axum::routes;

use self::decompress::Decompressor;
use crate::api::{Code, Error};
use crate::broker::{Broker, FramePage};

pub(crate) use server::serve;

/// What every route is given.
struct Api {
    broker: Broker,
    decompressor: Decompressor,
    stop: CancellationToken,
    openapi: Bytes,
}

impl Api {
    /// Awaits a read or a poll. One that may park for `wait` must not hold up the node's stop.
    async fn parked(
        &self,
        wait: Duration,
        page: impl Future<Output = Result<FramePage, Error>>,
    ) -> Result<FramePage, Error> {
        if wait.is_zero() {
            return page.await;
        }
        let stopping = || Err(Error::new(Code::NotReady, "this node is stopping; ask another"));
        self.stop.run_until_cancelled(page).await.unwrap_or_else(stopping)
    }
}

fn router(broker: Broker, stop: CancellationToken) -> Router {
    let compress = || CompressionLayer::new().quality(CompressionLevel::Fastest);
    let (router, document) = OpenApiRouter::with_openapi(openapi::outline())
        .routes(routes!(topics::list))
        .routes(routes!(summaries::topics).layer(compress()))
        .routes(routes!(topics::create, topics::set, topics::delete))
        .routes(routes!(topics::show).layer(compress()))
        .routes(routes!(produce::produce))
        .routes(routes!(produce::producer))
        .routes(routes!(read::read).layer(compress()))
        .routes(routes!(topics::segments))
        .routes(routes!(topics::checkpoint, topics::save_checkpoint))
        .routes(routes!(topics::seal))
        .routes(routes!(topics::split))
        .routes(routes!(topics::merge))
        .routes(routes!(summaries::groups).layer(compress()))
        .routes(routes!(groups::list))
        .routes(routes!(groups::show, groups::delete))
        .routes(routes!(groups::poll).layer(compress()))
        .routes(routes!(groups::commit))
        .routes(routes!(groups::reset))
        .routes(routes!(groups::leave))
        .routes(routes!(cluster::status).layer(compress()))
        .routes(routes!(cluster::history).layer(compress()))
        .routes(routes!(cluster::upgrade))
        .routes(routes!(cluster::heal))
        .routes(routes!(cluster::rebalance, cluster::cancel_rebalance))
        .routes(routes!(cluster::remove))
        .routes(routes!(cluster::drain, cluster::cancel_drain))
        .routes(routes!(cluster::force_seal))
        .routes(routes!(tokens::access))
        .routes(routes!(tokens::list, tokens::create))
        .routes(routes!(tokens::revoke))
        .routes(routes!(node::alive))
        .routes(routes!(node::ready))
        .routes(routes!(node::metrics))
        .routes(routes!(openapi::document))
        .routes(routes!(console::page))
        .route("/console/{*path}", get(console::file).layer(compress()))
        .split_for_parts();
    let origins = broker.config().cors_origins.clone();
    let decompressor = Decompressor::new(broker.env().executor.clone());
    let api = Arc::new(Api { broker, decompressor, stop, openapi: openapi::finish(document) });
    let router = router.fallback(no_route).method_not_allowed_fallback(wrong_method).with_state(api);
    allowing_origins(router, origins)
}

/// Lets the pages of these origins see a router's answers.
fn allowing_origins(router: Router, origins: Vec<String>) -> Router {
    if origins.is_empty() {
        return router;
    }
    let listed = AllowOrigin::predicate(move |origin, _| origins.iter().any(|listed| origin == listed));
    let cors = CorsLayer::new().allow_origin(listed).allow_methods(AllowMethods::mirror_request());
    router.layer(cors.allow_headers(AllowHeaders::mirror_request()).expose_headers(Any))
}

async fn no_route(uri: Uri) -> Error {
    Error::new(Code::RouteNotFound, format!("no route is {}; the API is under /v1/topics and /v1/cluster", uri.path()))
}

async fn wrong_method(method: Method, uri: Uri) -> Error {
    Error::new(Code::MethodNotAllowed, format!("{} does not take {method}; see the Allow header", uri.path()))
}
