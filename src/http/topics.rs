//! The routes that manage topics and their ranges.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::response::Response;
use serde::Deserialize;

use super::access::{Admin, Caller, Reader, Writer};
use super::extract::{AnyCase, Json, Path, Query};
use super::respond::{json, no_content};
use crate::api::Error;
use crate::api::{Checkpoint, SegmentPage, Topic, TopicList, TopicSettings};
use crate::broker::SegmentQuery;

/// List the topics that the token covers
#[utoipa::path(
    get, path = "/v1/topics", operation_id = "list_topics",
    responses((status = 200, description = "By name", body = TopicList)),
)]
pub(super) async fn list(Caller { api, grant }: Caller, _: Query) -> Result<Response, Error> {
    let mut topics = api.broker.topics.list().await?;
    topics.retain(|topic| grant.allows(waxwing_raft::Role::Read, Some(&topic.name)));
    Ok(json(&TopicList { topics }))
}

/// Create a topic
#[utoipa::path(
    put, path = "/v1/topics/{topic}", operation_id = "create_topic",
    params(("topic" = String, Path)),
    request_body = TopicSettings,
    responses(
        (status = 201, description = "Created", body = Topic),
        (status = 200, description = "It exists, and agrees with the settings given", body = Topic),
    ),
)]
pub(super) async fn create(
    api: Admin,
    Path(topic): Path<String>,
    _: Query,
    settings: Json<TopicSettings>,
) -> Result<Response, Error> {
    let creation = api.broker.topics.create(&topic, settings.0).await?;
    Ok((if creation.is_new { StatusCode::CREATED } else { StatusCode::OK }, json(&creation.topic)).into_response())
}

/// A topic's settings and ranges
#[utoipa::path(
    get, path = "/v1/topics/{topic}", operation_id = "show_topic",
    params(("topic" = String, Path)),
    responses((status = 200, description = "The topic", body = Topic)),
)]
pub(super) async fn show(api: Reader, Path(topic): Path<String>, _: Query) -> Result<Response, Error> {
    Ok(json(&api.broker.topics.describe(&topic).await?))
}

/// Change the settings given
#[utoipa::path(
    patch, path = "/v1/topics/{topic}", operation_id = "set_topic",
    params(("topic" = String, Path)),
    request_body = TopicSettings,
    responses((status = 200, description = "The topic", body = Topic)),
)]
pub(super) async fn set(
    api: Admin,
    Path(topic): Path<String>,
    _: Query,
    settings: Json<TopicSettings>,
) -> Result<Response, Error> {
    Ok(json(&api.broker.topics.configure(&topic, settings.0).await?))
}

/// Delete a topic with its records and groups
#[utoipa::path(
    delete, path = "/v1/topics/{topic}", operation_id = "delete_topic",
    params(("topic" = String, Path)),
    responses((status = 204, description = "Deleted")),
)]
pub(super) async fn delete(api: Admin, Path(topic): Path<String>, _: Query, _: Json) -> Result<Response, Error> {
    api.broker.topics.delete(&topic).await.map(|()| no_content())
}

/// How far the program that fills a topic has come, as it last noted that
#[utoipa::path(
    get, path = "/v1/topics/{topic}/checkpoint", operation_id = "show_checkpoint",
    params(("topic" = String, Path)),
    responses((status = 200, description = "The checkpoint", body = Checkpoint)),
)]
pub(super) async fn checkpoint(api: Reader, Path(topic): Path<String>, _: Query) -> Result<Response, Error> {
    Ok(json(&api.broker.checkpoints.get(&topic).await?))
}

/// Save a topic's checkpoint, if its revision is the next
#[utoipa::path(
    put, path = "/v1/topics/{topic}/checkpoint",
    params(("topic" = String, Path)),
    request_body = Checkpoint,
    responses((status = 204, description = "Saved")),
)]
pub(super) async fn save_checkpoint(
    api: Writer,
    Path(topic): Path<String>,
    _: Query,
    Json(checkpoint): Json<Checkpoint>,
) -> Result<Response, Error> {
    api.broker.checkpoints.save(&topic, checkpoint).await.map(|()| no_content())
}

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    /// The last page's `next`.
    after: Option<u64>,
    /// Only the segments of this range.
    range: Option<u32>,
    /// Which come first; `oldest` by default.
    #[param(value_type = Option<Order>, inline)]
    order: Option<AnyCase<Order>>,
    /// The most segments, up to the default of 1,000.
    limit: Option<u32>,
}

#[derive(Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
enum Order {
    Oldest,
    Newest,
}

/// A topic's segments
#[utoipa::path(
    get, path = "/v1/topics/{topic}/segments",
    params(("topic" = String, Path), Paging),
    responses((status = 200, description = "Up to 1,000", body = SegmentPage)),
)]
pub(super) async fn segments(
    api: Reader,
    Path(topic): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Response, Error> {
    let Paging { after, range, order, limit } = paging;
    let newest_first = matches!(order, Some(AnyCase(Order::Newest)));
    Ok(json(&api.broker.topics.segments(&topic, SegmentQuery { range, newest_first, after, limit }).await?))
}

/// Seal a range's segment and open its successor
#[utoipa::path(
    post, path = "/v1/topics/{topic}/ranges/{range}/seal",
    params(("topic" = String, Path), ("range" = u32, Path)),
    responses((status = 200, description = "The topic, once it is done", body = Topic)),
)]
pub(super) async fn seal(
    api: Admin,
    Path((topic, range)): Path<(String, u32)>,
    _: Query,
    _: Json,
) -> Result<Response, Error> {
    Ok(json(&api.broker.ranges.seal(&topic, range).await?))
}

/// Split a range into its two halves
#[utoipa::path(
    post, path = "/v1/topics/{topic}/ranges/{range}/split",
    params(("topic" = String, Path), ("range" = u32, Path)),
    responses((status = 200, description = "The topic, once it is done", body = Topic)),
)]
pub(super) async fn split(
    api: Admin,
    Path((topic, range)): Path<(String, u32)>,
    _: Query,
    _: Json,
) -> Result<Response, Error> {
    Ok(json(&api.broker.ranges.split(&topic, range).await?))
}

/// Merge a range with its buddy
#[utoipa::path(
    post, path = "/v1/topics/{topic}/ranges/{range}/merge",
    params(("topic" = String, Path), ("range" = u32, Path)),
    responses((status = 200, description = "The topic, once it is done", body = Topic)),
)]
pub(super) async fn merge(
    api: Admin,
    Path((topic, range)): Path<(String, u32)>,
    _: Query,
    _: Json,
) -> Result<Response, Error> {
    Ok(json(&api.broker.ranges.merge(&topic, range).await?))
}
