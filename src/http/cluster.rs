//! The operator's routes.

use serde::Deserialize;

use axum::http::HeaderMap;
use axum::response::Response;

use super::access::{Admin, Reader};
use super::console::audience;
use super::extract::{AnyCase, Json, Path, Query};
use super::openapi::Done;
use super::respond::{json, no_content};
use crate::api::Error;
use crate::api::{Cluster, ForcedSeal, HealReport, History};

/// The cluster's members and health
#[utoipa::path(
    get, path = "/v1/cluster", operation_id = "show_cluster",
    responses((status = 200, description = "The cluster", body = Cluster)),
)]
pub(super) async fn status(api: Reader, _: Query, headers: HeaderMap) -> Result<Response, Error> {
    Ok(json(&api.broker.cluster.status_for(audience(&headers)).await?))
}

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    /// The last page's `next`.
    before: Option<u64>,
    /// The most events: 100 by default, and up to 1,000.
    limit: Option<u32>,
}

/// The latest failovers, repairs and operators' actions
#[utoipa::path(
    get, path = "/v1/cluster/history", operation_id = "show_history", params(Paging),
    responses((status = 200, description = "Newest first", body = History)),
)]
pub(super) async fn history(api: Reader, Query(paging): Query<Paging>) -> Result<Response, Error> {
    Ok(json(&api.broker.cluster.history(paging.before, paging.limit).await?))
}

/// Raise the cluster's format to the latest, after which no older release can be a member
#[utoipa::path(
    post, path = "/v1/cluster/upgrade", operation_id = "upgrade_cluster",
    responses((status = 200, description = "The cluster, in its new format", body = Cluster)),
)]
pub(super) async fn upgrade(api: Admin, _: Query, _: Json) -> Result<Response, Error> {
    Ok(json(&api.broker.cluster.upgrade().await?))
}

/// Run one heal pass now
#[utoipa::path(
    post, path = "/v1/cluster/heal",
    responses((status = 200, description = "What it did", body = HealReport)),
)]
pub(super) async fn heal(api: Admin, _: Query, _: Json) -> Result<Response, Error> {
    Ok(json(&api.broker.cluster.heal().await?))
}

/// Start evening out the bytes that the nodes store
#[utoipa::path(
    post, path = "/v1/cluster/rebalance",
    responses((status = 200, description = "Begun; the cluster shows `rebalancing` until it is over", body = Done)),
)]
pub(super) async fn rebalance(api: Admin, _: Query, _: Json) -> Result<Response, Error> {
    api.broker.cluster.rebalance(true).await?;
    Ok(json(&Done {}))
}

/// Stop a rebalance
#[utoipa::path(
    delete, path = "/v1/cluster/rebalance",
    responses((status = 204, description = "Stopped")),
)]
pub(super) async fn cancel_rebalance(api: Admin, _: Query, _: Json) -> Result<Response, Error> {
    api.broker.cluster.rebalance(false).await.map(|()| no_content())
}

/// Start moving a node's copies off
#[utoipa::path(
    post, path = "/v1/cluster/nodes/{node}/drain",
    params(("node" = String, Path)),
    responses((status = 200, description = "Begun", body = Done)),
)]
pub(super) async fn drain(api: Admin, Path(node): Path<String>, _: Query, _: Json) -> Result<Response, Error> {
    api.broker.cluster.drain(&node, true).await?;
    Ok(json(&Done {}))
}

/// Stop moving a node's copies off
#[utoipa::path(
    delete, path = "/v1/cluster/nodes/{node}/drain",
    params(("node" = String, Path)),
    responses((status = 204, description = "Stopped")),
)]
pub(super) async fn cancel_drain(api: Admin, Path(node): Path<String>, _: Query, _: Json) -> Result<Response, Error> {
    api.broker.cluster.drain(&node, false).await.map(|()| no_content())
}

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Removal {
    /// Even if records may be lost with it.
    #[param(value_type = Option<bool>)]
    force: Option<AnyCase<Switch>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Switch {
    True,
    False,
}

/// Retire a node's disk for good
#[utoipa::path(
    delete, path = "/v1/cluster/nodes/{node}", operation_id = "remove_node",
    params(("node" = String, Path), Removal),
    responses((status = 204, description = "Removed")),
)]
pub(super) async fn remove(
    api: Admin,
    Path(node): Path<String>,
    Query(removal): Query<Removal>,
    _: Json,
) -> Result<Response, Error> {
    let force = matches!(removal.force, Some(AnyCase(Switch::True)));
    api.broker.cluster.remove_node(&node, force).await.map(|()| no_content())
}

#[derive(Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Consent {
    /// Without this, nothing is sealed.
    #[serde(default)]
    confirm: bool,
}

/// Seal a blocked segment, which may lose acknowledged records
#[utoipa::path(
    post, path = "/v1/cluster/segments/{segment}/force-seal",
    params(("segment" = u64, Path)),
    request_body = Consent,
    responses((status = 200, description = "What may be lost", body = ForcedSeal)),
)]
pub(super) async fn force_seal(
    api: Admin,
    Path(segment): Path<u64>,
    _: Query,
    Json(consent): Json<Consent>,
) -> Result<Response, Error> {
    Ok(json(&api.broker.cluster.force_seal(segment, consent.confirm).await?))
}
