//! The routes of consumer groups.

use std::time::Duration;

use axum::http::HeaderMap;
use serde::Deserialize;

use super::State;
use super::answer::{Answer, json, no_content};
use super::extract::{AnyCase, Json, Path, Query};
use super::read::{Form, binary_page, json_page};
use crate::api::json::Encoding;
use crate::api::units::Written;
use crate::api::{Error, GroupList, Place, Poll};

/// A topic and a group.
type Names = Path<(String, String)>;

pub(super) async fn list(api: State, Path(topic): Path<String>, _: Query) -> Answer {
    Ok(json(&GroupList { groups: api.broker.groups(&topic).await? }))
}

pub(super) async fn show(api: State, Path((topic, group)): Names, _: Query) -> Answer {
    Ok(json(&api.broker.group(&topic, &group).await?))
}

pub(super) async fn delete(api: State, Path((topic, group)): Names, _: Query, _: Json) -> Answer {
    api.broker.delete_group(&topic, &group).await.map(|()| no_content())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PollParams {
    values: Option<AnyCase<Encoding>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PollBody {
    member: String,
    cursor: Option<String>,
    commit: Option<bool>,
    limit: Option<u32>,
    max_bytes: Option<Written<usize>>,
    wait: Option<Written<Duration>>,
    lease: Option<Written<Duration>>,
}

pub(super) async fn poll(
    api: State,
    Path((topic, group)): Names,
    Query(params): Query<PollParams>,
    headers: HeaderMap,
    Json(body): Json<PollBody>,
) -> Answer {
    let defaults = Poll::new(body.member);
    let poll = Poll {
        cursor: body.cursor,
        commit: body.commit.unwrap_or(defaults.commit),
        limit: body.limit.unwrap_or(defaults.limit),
        max_bytes: body.max_bytes.map_or(defaults.max_bytes, |bytes| bytes.0),
        wait: body.wait.map_or(defaults.wait, |wait| wait.0),
        lease: body.lease.map_or(defaults.lease, |lease| lease.0),
        ..defaults
    };
    let page = api.parked(poll.wait, api.broker.poll(&topic, &group, &poll)).await?;
    Ok(match Form::accepted(&headers) {
        Form::Binary => binary_page(page.frames, &page.cursor, Some(&page.ranges)),
        _ => json_page(&page, Some(&page.ranges), params.values.map(|values| values.0).unwrap_or_default()),
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Commit {
    member: String,
    cursor: String,
}

pub(super) async fn commit(api: State, Path((topic, group)): Names, _: Query, Json(commit): Json<Commit>) -> Answer {
    api.broker.commit(&topic, &group, &commit.member, &commit.cursor).await?;
    Ok(json(&serde_json::json!({})))
}

pub(super) async fn reset(api: State, Path((topic, group)): Names, _: Query, Json(place): Json<Place>) -> Answer {
    let start = place.start()?.ok_or_else(|| Error::invalid(r#"say where to reset to, like {"from": "earliest"}"#))?;
    Ok(json(&api.broker.reset_group(&topic, &group, &start).await?))
}

pub(super) async fn leave(api: State, names: Path<(String, String, String)>, _: Query, _: Json) -> Answer {
    let Path((topic, group, member)) = names;
    api.broker.leave_group(&topic, &group, &member).await.map(|()| no_content())
}
