//! The routes of consumer groups.

use std::time::Duration;

use axum::http::HeaderMap;
use axum::response::Response;
use serde::Deserialize;

use super::access::{Admin, Reader};
use super::extract::{AnyCase, Json, Path, Query};
use super::openapi::{Done, shapes};
use super::page::{Form, binary_page, json_page};
use super::respond::{json, no_content};
use crate::api::json::Encoding;
use crate::api::units::{Size, Written};
use crate::api::{Error, Group, GroupList, NewPosition, Place, Poll, Start};
use crate::broker::Destination;

/// A topic and a group.
type Names = Path<(String, String)>;

/// A topic's groups
#[utoipa::path(
    get, path = "/v1/topics/{topic}/groups", operation_id = "list_groups",
    params(("topic" = String, Path)),
    responses((status = 200, description = "By name", body = GroupList)),
)]
pub(super) async fn list(api: Reader, Path(topic): Path<String>, _: Query) -> Result<Response, Error> {
    Ok(json(&GroupList { groups: api.broker.groups.list(&topic).await? }))
}

/// A group's members, positions and lag
#[utoipa::path(
    get, path = "/v1/topics/{topic}/groups/{group}", operation_id = "show_group",
    params(("topic" = String, Path), ("group" = String, Path)),
    responses((status = 200, description = "The group", body = Group)),
)]
pub(super) async fn show(api: Reader, Path((topic, group)): Names, _: Query) -> Result<Response, Error> {
    Ok(json(&api.broker.groups.describe(&topic, &group).await?))
}

/// Forget a group and its positions
#[utoipa::path(
    delete, path = "/v1/topics/{topic}/groups/{group}", operation_id = "delete_group",
    params(("topic" = String, Path), ("group" = String, Path)),
    responses((status = 204, description = "Deleted")),
)]
pub(super) async fn delete(api: Admin, Path((topic, group)): Names, _: Query, _: Json) -> Result<Response, Error> {
    api.broker.groups.delete(&topic, &group).await.map(|()| no_content())
}

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct PollParams {
    /// `base64` encodes every key and value.
    #[param(value_type = Option<Encoding>, inline)]
    values: Option<AnyCase<Encoding>>,
}

#[derive(Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PollBody {
    member: String,
    cursor: Option<String>,
    /// Where the group starts if it does not exist yet: `earliest`, `latest`, a time, or a duration ago like `24h`.
    from: Option<String>,
    /// Commit `cursor` first.
    commit: Option<bool>,
    limit: Option<u32>,
    /// The most bytes in the page. One record always fits.
    #[schema(value_type = Option<Size>)]
    max_bytes: Option<Written<usize>>,
    /// How long to wait for a record, up to `60s`.
    #[schema(value_type = Option<String>)]
    wait: Option<Written<Duration>>,
    /// How long the member may stay silent; `15s` by default.
    #[schema(value_type = Option<String>)]
    lease: Option<Written<Duration>>,
}

/// Read as a member, and renew its lease
#[utoipa::path(
    post, path = "/v1/topics/{topic}/groups/{group}/poll",
    params(("topic" = String, Path), ("group" = String, Path), PollParams),
    request_body = PollBody,
    responses((status = 200, description = "A page", content(
        (shapes::Page = "application/json"), ("application/vnd.waxwing.batch"),
    ), headers(
        ("Waxwing-Cursor" = String, description = "On a binary page: where to go on from"),
        ("Waxwing-Ranges" = String, description = "On a binary page: the member's ranges, separated by commas"),
        ("Content-Encoding" = String, description = "gzip or zstd, if Accept-Encoding lists it"),
    ))),
)]
pub(super) async fn poll(
    api: Reader,
    Path((topic, group)): Names,
    Query(params): Query<PollParams>,
    headers: HeaderMap,
    Json(body): Json<PollBody>,
) -> Result<Response, Error> {
    let defaults = Poll::new(body.member);
    let poll = Poll {
        cursor: body.cursor,
        from: Place { from: body.from, ..Place::default() }.start()?.unwrap_or_default(),
        commit: body.commit.unwrap_or(defaults.commit),
        limit: body.limit.unwrap_or(defaults.limit),
        max_bytes: body.max_bytes.map_or(defaults.max_bytes, |bytes| bytes.0),
        wait: body.wait.map_or(defaults.wait, |wait| wait.0),
        lease: body.lease.map_or(defaults.lease, |lease| lease.0),
        ..defaults
    };
    let page = api.parked(poll.wait, api.broker.groups.poll(&topic, &group, &poll)).await?;
    Ok(match Form::accepted(&headers) {
        Form::Binary => binary_page(page),
        _ => json_page(page, params.values.map(|values| values.0).unwrap_or_default()),
    })
}

#[derive(Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Commit {
    member: String,
    /// A page's cursor. With `positions`, it only makes sure that the group has not been reset since that page.
    cursor: Option<String>,
    /// How far the member has come, if that is not the end of a page.
    positions: Option<Vec<NewPosition>>,
}

/// Commit a member's cursor, or its positions
#[utoipa::path(
    post, path = "/v1/topics/{topic}/groups/{group}/commit",
    params(("topic" = String, Path), ("group" = String, Path)),
    request_body = Commit,
    responses((status = 200, description = "Committed", body = Done)),
)]
pub(super) async fn commit(
    api: Reader,
    Path((topic, group)): Names,
    _: Query,
    Json(commit): Json<Commit>,
) -> Result<Response, Error> {
    let Commit { member, cursor, positions } = commit;
    let groups = &api.broker.groups;
    match (cursor.as_deref(), positions) {
        (cursor, Some(positions)) => {
            groups.commit_positions(&topic, &group, &member, &NewPosition::by_range(positions)?, cursor).await?;
        }
        (Some(cursor), None) => groups.commit(&topic, &group, &member, cursor).await?,
        (None, None) => return Err(Error::invalid("say what to commit, with cursor or positions")),
    }
    Ok(json(&Done {}))
}

/// One of `from`, `cursor`, `range` with `offset`, and `positions`.
#[derive(Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Reset {
    /// `earliest`, `latest`, an RFC 3339 time, or a duration ago like `24h`.
    from: Option<String>,
    /// From a read of the whole topic.
    cursor: Option<String>,
    /// Move only this range, to `offset`.
    range: Option<u32>,
    offset: Option<u64>,
    /// Move only these ranges.
    positions: Option<Vec<NewPosition>>,
    /// Change nothing, and answer the group as it would be.
    #[serde(default)]
    dry_run: bool,
}

/// Move a group's positions, and void its earlier cursors
#[utoipa::path(
    put, path = "/v1/topics/{topic}/groups/{group}/position", operation_id = "reset_group",
    params(("topic" = String, Path), ("group" = String, Path)),
    request_body = Reset,
    responses((status = 200, description = "The group", body = Group)),
)]
pub(super) async fn reset(
    api: Admin,
    Path((topic, group)): Names,
    _: Query,
    Json(reset): Json<Reset>,
) -> Result<Response, Error> {
    let Reset { from, cursor, range, offset, positions, dry_run } = reset;
    if let Some(from) = &from {
        Start::parse_for_reset(from).map_err(|error| Error::invalid(format!("from: {error}")))?;
    }
    let start = Place { from, cursor, range, offset }.start()?;
    let to = match (start, positions) {
        (Some(start), None) => Destination::Start(start),
        (None, Some(positions)) => Destination::Offsets(NewPosition::by_range(positions)?),
        _ => return Err(Error::invalid(r#"say where to reset to, with either {"from": "earliest"} or positions"#)),
    };
    if dry_run {
        return Ok(json(&api.broker.groups.preview_reset(&topic, &group, &to).await?));
    }
    Ok(json(&api.broker.groups.reset(&topic, &group, &to).await?))
}

/// Hand a member's ranges to the others
#[utoipa::path(
    delete, path = "/v1/topics/{topic}/groups/{group}/members/{member}", operation_id = "leave_group",
    params(("topic" = String, Path), ("group" = String, Path), ("member" = String, Path)),
    responses((status = 204, description = "It has left")),
)]
pub(super) async fn leave(
    api: Reader,
    names: Path<(String, String, String)>,
    _: Query,
    _: Json,
) -> Result<Response, Error> {
    let Path((topic, group, member)) = names;
    api.broker.groups.leave(&topic, &group, &member).await.map(|()| no_content())
}
