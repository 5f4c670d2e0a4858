//! Lists of topics and groups, filtered, ordered and cut to a page.
//!
//! A size or a lag has to be asked of a topic's primaries. So a page of topics by name measures only its own topics,
//! but a ranking measures all that match. Whoever keeps a ranking up to date names its topics in later requests.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use waxwing_raft::{Metadata, Role, Topic, TopicId};

use super::catalog::Catalog;
use super::describe::{Describer, KnownEnds};
use super::groups::KafkaGroupsByTopic;
use super::tokens::Grant;
use crate::api::{Error, GroupSummaries, GroupSummary, ListOptions, TopicOrder, TopicSummaries, TopicSummary};

/// The most rows that a request may ask for.
pub(super) const MAX_PAGE: usize = 1000;
const DEFAULT_TOPICS: usize = 100;

#[derive(Clone)]
pub(crate) struct Summaries {
    catalog: Catalog,
    describer: Describer,
}

impl Summaries {
    pub(super) fn new(catalog: Catalog, describer: Describer) -> Self {
        Self { catalog, describer }
    }

    pub async fn topics(
        &self,
        grant: &Grant,
        selection: &ListOptions,
        order: TopicOrder,
    ) -> Result<TopicSummaries, Error> {
        let limit = page_size(selection.limit, DEFAULT_TOPICS)?;
        let freshness = self.catalog.refresh().await?;
        let wanted = selection.contains.trim().to_lowercase();
        let mut matching: Vec<TopicId> = {
            let metadata = self.catalog.control.metadata();
            let topics = candidates(&metadata, grant, selection);
            topics.iter().filter(|topic| has_in_it(&topic.name, &wanted)).map(|topic| topic.id).collect()
        };
        let total = matching.len() as u64;
        if order == TopicOrder::Name {
            matching = cut(matching, selection.skip, limit);
        }

        let ends = self.describer.learn_ends(&matching, freshness).await;
        let metadata = self.catalog.control.metadata();
        let kafka_groups = KafkaGroupsByTopic::new(&metadata);
        let existing = matching.iter().filter_map(|id| metadata.topic(*id));
        let mut topics: Vec<_> = existing.map(|topic| summarise(&metadata, topic, &ends, &kafka_groups)).collect();
        match order {
            TopicOrder::Name => return Ok(TopicSummaries { topics, total }),
            TopicOrder::Records => topics.sort_by_key(|topic| Reverse(topic.records)),
            TopicOrder::Bytes => topics.sort_by_key(|topic| Reverse(topic.bytes)),
        }
        Ok(TopicSummaries { topics: cut(topics, selection.skip, limit), total })
    }

    pub async fn groups(&self, grant: &Grant, selection: &ListOptions) -> Result<GroupSummaries, Error> {
        let limit = page_size(selection.limit, usize::MAX)?;
        let freshness = self.catalog.refresh().await?;
        let wanted = selection.contains.trim().to_lowercase();
        let matches = |topic: &Topic, group: &str| has_in_it(&topic.name, &wanted) || has_in_it(group, &wanted);
        let with_groups: Vec<TopicId> = {
            let metadata = self.catalog.control.metadata();
            let kafka_groups = KafkaGroupsByTopic::new(&metadata);
            let has_match = |topic: &&Topic| kafka_groups.names_with_own(topic).any(|group| matches(topic, group));
            candidates(&metadata, grant, selection).into_iter().filter(has_match).map(|topic| topic.id).collect()
        };

        let ends = self.describer.learn_ends(&with_groups, freshness).await;
        let now = self.catalog.control.clock.now();
        let metadata = self.catalog.control.metadata();
        let kafka_groups = KafkaGroupsByTopic::new(&metadata);
        let mut groups = Vec::new();
        for topic in with_groups.iter().filter_map(|id| metadata.topic(*id)) {
            let ranges = ends.describe(&metadata, topic).ranges;
            let described = kafka_groups.describe_with_own(topic, &ranges, now);
            groups.extend(described.into_iter().filter(|group| matches(topic, &group.name)).map(|group| {
                GroupSummary {
                    topic: topic.name.clone(),
                    name: group.name,
                    kafka: group.kafka,
                    members: group.members.len() as u64,
                    lag: group.lag,
                    complete: group.complete,
                }
            }));
        }
        groups.sort_by_key(|group| (group.complete, Reverse(group.lag)));
        let total = groups.len() as u64;
        Ok(GroupSummaries { groups: cut(groups, selection.skip, limit), total })
    }
}

pub(super) fn page_size(limit: Option<u32>, default: usize) -> Result<usize, Error> {
    let Some(limit) = limit else { return Ok(default) };
    if !(1..=MAX_PAGE).contains(&(limit as usize)) {
        return Err(Error::invalid(format!("limit is from 1 to {MAX_PAGE}")));
    }
    Ok(limit as usize)
}

/// The topics that the caller may see and has not ruled out, by name.
fn candidates<'a>(metadata: &'a Metadata, grant: &Grant, selection: &ListOptions) -> Vec<&'a Topic> {
    let mut topics: Vec<&Topic> = match &selection.topics {
        Some(names) => BTreeSet::from_iter(names).into_iter().filter_map(|name| metadata.topic_named(name)).collect(),
        None => metadata.topics().collect(),
    };
    topics.retain(|topic| !topic.deleting && grant.allows(Role::Read, Some(&topic.name)));
    topics
}

/// `wanted` is in lower case.
fn has_in_it(name: &str, wanted: &str) -> bool {
    wanted.is_empty() || name.to_lowercase().contains(wanted)
}

fn cut<T>(rows: Vec<T>, skip: u32, limit: usize) -> Vec<T> {
    rows.into_iter().skip(skip as usize).take(limit).collect()
}

fn summarise(metadata: &Metadata, topic: &Topic, ends: &KnownEnds, kafka_groups: &KafkaGroupsByTopic) -> TopicSummary {
    let described = ends.describe(metadata, topic);
    TopicSummary {
        ranges: topic.open_ranges().len() as u32,
        partitioned: topic.partitions().is_some(),
        replicas: topic.settings.replicas,
        compact: described.compaction.is_some(),
        records: described.ranges.iter().map(|range| range.record_count()).sum(),
        bytes: ends.size_of(metadata, topic).bytes,
        groups: kafka_groups.names_with_own(topic).count() as u64,
        complete: described.complete,
        name: described.name,
    }
}
