//! What a node says about itself: the health probes and the metrics.

use axum::extract::State;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Api;
use super::access::Scraper;
use super::extract::Query;
use super::respond::{json, typed};
use crate::api::Error;

#[derive(Serialize, ToSchema)]
struct Probe {
    status: &'static str,
}

/// Whether the process answers
#[utoipa::path(
    get, path = "/healthz", security(()),
    responses((status = 200, description = "It does", body = Probe)),
)]
pub(super) async fn alive(_: Query) -> Result<Response, Error> {
    Ok(json(&Probe { status: "alive" }))
}

/// Whether this node can serve
#[utoipa::path(
    get, path = "/readyz", security(()),
    responses((status = 200, description = "It can", body = Probe)),
)]
pub(super) async fn ready(api: State<std::sync::Arc<Api>>, _: Query) -> Result<Response, Error> {
    api.broker.readiness()?;
    Ok(json(&Probe { status: "ready" }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Whose {
    /// Another node's name, to have its metrics passed on.
    node: Option<String>,
}

/// A node's metrics
#[utoipa::path(
    get, path = "/metrics", params(Whose),
    responses((status = 200, description = "Prometheus's text form", body = String, content_type = "text/plain")),
)]
pub(super) async fn metrics(Scraper(api): Scraper, Query(whose): Query<Whose>) -> Result<Response, Error> {
    Ok(typed(prometheus::TEXT_FORMAT, api.broker.gauges.metrics(whose.node.as_deref()).await?))
}
