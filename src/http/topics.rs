//! The routes that manage topics and their ranges.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::Deserialize;

use super::State;
use super::answer::{Answer, json, no_content};
use super::extract::{Json, Path, Query};
use crate::api::{TopicList, TopicSettings};

pub(super) async fn list(api: State, _: Query) -> Answer {
    Ok(json(&TopicList { topics: api.broker.topics().await? }))
}

pub(super) async fn create(api: State, Path(topic): Path<String>, _: Query, settings: Json<TopicSettings>) -> Answer {
    let (created, topic) = api.broker.create_topic(&topic, settings.0).await?;
    Ok((if created { StatusCode::CREATED } else { StatusCode::OK }, json(&topic)).into_response())
}

pub(super) async fn show(api: State, Path(topic): Path<String>, _: Query) -> Answer {
    Ok(json(&api.broker.topic(&topic).await?))
}

pub(super) async fn set(api: State, Path(topic): Path<String>, _: Query, settings: Json<TopicSettings>) -> Answer {
    Ok(json(&api.broker.configure_topic(&topic, settings.0).await?))
}

pub(super) async fn delete(api: State, Path(topic): Path<String>, _: Query, _: Json) -> Answer {
    api.broker.delete_topic(&topic).await.map(|()| no_content())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Paging {
    after: Option<u64>,
}

pub(super) async fn segments(api: State, Path(topic): Path<String>, Query(paging): Query<Paging>) -> Answer {
    Ok(json(&api.broker.segments(&topic, paging.after).await?))
}

pub(super) async fn seal(api: State, Path((topic, range)): Path<(String, u32)>, _: Query, _: Json) -> Answer {
    Ok(json(&api.broker.seal(&topic, range).await?))
}

pub(super) async fn split(api: State, Path((topic, range)): Path<(String, u32)>, _: Query, _: Json) -> Answer {
    Ok(json(&api.broker.split(&topic, range).await?))
}

pub(super) async fn merge(api: State, Path((topic, range)): Path<(String, u32)>, _: Query, _: Json) -> Answer {
    Ok(json(&api.broker.merge(&topic, range).await?))
}
