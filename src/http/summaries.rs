//! The routes that list topics and groups in brief.

use axum::response::Response;
use serde::Deserialize;

use super::access::Caller;
use super::extract::{AnyCase, Query};
use super::respond::json;
use crate::api::{Error, GroupSummaries, ListOptions, TopicOrder, TopicSummaries};

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct TopicParams {
    /// Only the names that have this in them, in any letter case.
    contains: Option<String>,
    /// Only these topics, separated by commas.
    topics: Option<String>,
    /// Any order but `name` measures every topic that matches.
    #[param(value_type = Option<TopicOrder>, inline)]
    sort: Option<AnyCase<TopicOrder>>,
    /// How many to pass over.
    skip: Option<u32>,
    /// The most to give: 100 by default, and up to 1,000.
    limit: Option<u32>,
}

/// The topics that the token covers, each in a few figures
#[utoipa::path(
    get, path = "/v1/topic-summaries", operation_id = "summarise_topics", params(TopicParams),
    responses((status = 200, description = "A part of the list", body = TopicSummaries)),
)]
pub(super) async fn topics(
    Caller { api, grant }: Caller,
    Query(params): Query<TopicParams>,
) -> Result<Response, Error> {
    let TopicParams { contains, topics, sort, skip, limit } = params;
    let selection = ListOptions::from(GroupParams { contains, topics, skip, limit });
    let order = sort.map(|sort| sort.0).unwrap_or_default();
    Ok(json(&api.broker.summaries.topics(&grant, &selection, order).await?))
}

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct GroupParams {
    /// Only the groups whose name, or whose topic's, has this in it, in any letter case.
    contains: Option<String>,
    /// Only the groups of these topics, separated by commas.
    topics: Option<String>,
    /// How many to pass over.
    skip: Option<u32>,
    /// The most to give, up to 1,000. Without it, all are given.
    limit: Option<u32>,
}

/// Every group that the token may see, with its lag
#[utoipa::path(
    get, path = "/v1/groups", operation_id = "summarise_groups", params(GroupParams),
    responses((status = 200, description = "The furthest behind first", body = GroupSummaries)),
)]
pub(super) async fn groups(
    Caller { api, grant }: Caller,
    Query(params): Query<GroupParams>,
) -> Result<Response, Error> {
    Ok(json(&api.broker.summaries.groups(&grant, &params.into()).await?))
}

impl From<GroupParams> for ListOptions {
    fn from(GroupParams { contains, topics, skip, limit }: GroupParams) -> Self {
        let topics = topics.map(|list| list.split(',').map(|name| name.trim().to_owned()).collect());
        Self { contains: contains.unwrap_or_default(), topics, skip: skip.unwrap_or(0), limit }
    }
}
