//! Creating, describing, changing and deleting topics.

use std::time::Duration;

use tokio::time::{Instant, timeout};
use waxwing_raft::{
    Command, CompactionSettings, KafkaConfigs, MAX_PARTITIONS, MAX_TOPICS, Metadata, Placement, Rejection, Settings,
    TopicAdditions, TopicId,
};
use waxwing_storage::RangeId;

use super::catalog::{Catalog, Freshness, PATIENCE, topic_in};
use super::describe::Describer;
use super::summaries::{MAX_PAGE, page_size};
use crate::api::names::check_name;
use crate::api::{self, Code, Error, TopicSettings};

/// How long a new topic waits for members that are just starting, so that its segments begin at full width.
const STRAGGLER_PATIENCE: Duration = Duration::from_millis(500);
const STRAGGLER_CHECK_EVERY: Duration = Duration::from_millis(10);

/// `base` with the settings that were given, if they are all in bounds.
fn overlay(base: Settings, given: &TopicSettings) -> Result<Settings, Error> {
    let settings = Settings {
        ranges: given.partitions.or(given.ranges).unwrap_or(base.ranges),
        replicas: given.replicas.unwrap_or(base.replicas),
        segment_bytes: given.segment_bytes.unwrap_or(base.segment_bytes),
        segment_age: given.segment_age.unwrap_or(base.segment_age),
        retention_bytes: given.retention_bytes.unwrap_or(base.retention_bytes),
        retention_age: given.retention_age.unwrap_or(base.retention_age),
    };
    let rules = [
        (given.ranges.is_none_or(|ranges| ranges == settings.ranges), "give ranges or partitions, and not both"),
        (given.partitions.is_none_or(|count| (1..=MAX_PARTITIONS).contains(&count)), "partitions is from 1 to 1024"),
        (
            given.partitions.is_some() || given.ranges.is_none_or(|count| (1..=256).contains(&count)),
            "ranges is from 1 to 256",
        ),
        ((1..=waxwing_raft::MAX_REPLICAS).contains(&settings.replicas), "replicas is from 1 to 9"),
        ((4 << 10..=16 << 30).contains(&settings.segment_bytes), "segment_bytes is from 4KiB to 16GiB"),
        (!settings.segment_age.is_zero(), "segment_age must be more than 0"),
        (settings.retention_bytes != Some(0), "retention_bytes must be more than 0; null means no limit"),
        (settings.retention_age != Some(Duration::ZERO), "retention_age must be more than 0; null means no limit"),
    ];
    match rules.into_iter().find(|(holds, _)| !holds) {
        Some((_, broken_rule)) => Err(Error::invalid(broken_rule)),
        None => Ok(settings),
    }
}

fn overlay_compaction(base: CompactionSettings, given: &TopicSettings) -> CompactionSettings {
    CompactionSettings {
        is_on: given.compact.unwrap_or(base.is_on),
        after: given.compact_after.unwrap_or(base.after),
        tombstone_age: given.tombstone_age.unwrap_or(base.tombstone_age),
    }
}

/// Which of a topic's segments to list.
pub(crate) struct SegmentQuery {
    pub range: Option<u32>,
    pub newest_first: bool,
    /// The last segment of the page before.
    pub after: Option<u64>,
    pub limit: Option<u32>,
}

pub(crate) struct Creation {
    pub topic: api::Topic,
    /// This call created it. Otherwise it was there already, with settings that agree.
    pub is_new: bool,
}

#[derive(Clone)]
pub(crate) struct Topics {
    catalog: Catalog,
    describer: Describer,
}

impl Topics {
    pub(super) fn new(catalog: Catalog, describer: Describer) -> Self {
        Self { catalog, describer }
    }

    pub async fn create(&self, name: &str, given: TopicSettings) -> Result<Creation, Error> {
        self.create_with(name, given, KafkaConfigs::new()).await
    }

    /// Fails if a setting is out of bounds.
    pub fn check(&self, given: &TopicSettings) -> Result<(), Error> {
        overlay(Settings::default(), given).map(drop)
    }

    /// `kafka_configs` are only kept. What they mean must be in `given`.
    pub async fn create_with(
        &self,
        name: &str,
        given: TopicSettings,
        kafka_configs: KafkaConfigs,
    ) -> Result<Creation, Error> {
        check_name("topic", name)?;
        let settings = overlay(Settings::default(), &given)?;
        self.catalog.catch_up().await?;
        self.check_format(&given).await?;
        let compaction = overlay_compaction(CompactionSettings::default(), &given);
        let additions = TopicAdditions { compaction, kafka_configs };
        self.await_stragglers().await;
        let mut is_new = false;
        loop {
            if let Some(id) = self.find_agreeing(name, &given)? {
                return Ok(Creation { topic: self.describer.topic(id, Freshness::Current).await?, is_new });
            }
            let command = self.creation_command(name, settings, additions.clone(), given.partitions.is_some());
            match self.catalog.control.propose(command).await? {
                Ok(()) => is_new = true,
                Err(Rejection::Limit) => {
                    return Err(Error::new(Code::LimitReached, format!("a cluster has at most {MAX_TOPICS} topics")));
                }
                Err(_) => is_new = false,
            }
            self.catalog.control.nudge();
        }
    }

    /// `None` if the name is free. It fails if the topic that has the name is not the one asked for.
    fn find_agreeing(&self, name: &str, given: &TopicSettings) -> Result<Option<TopicId>, Error> {
        let metadata = self.catalog.control.metadata();
        let Some(topic) = metadata.topic_named(name) else { return Ok(None) };
        if topic.deleting {
            return Err(Error::new(Code::TopicDeleting, format!("topic {name} is still being deleted; try again")));
        }
        let compaction = metadata.compaction_settings(topic.id);
        let lacks_partitions = given.partitions.is_some() && topic.partitions().is_none();
        if lacks_partitions
            || overlay(topic.settings, given)? != topic.settings
            || overlay_compaction(compaction, given) != compaction
        {
            let detail = format!("topic {name} exists with other settings; PATCH changes them");
            return Err(Error::new(Code::TopicExists, detail));
        }
        Ok(Some(topic.id))
    }

    async fn check_format(&self, given: &TopicSettings) -> Result<(), Error> {
        if given.partitions.is_some() {
            self.catalog.require_format_2("a topic of partitions").await?;
        }
        let defaults = CompactionSettings::default();
        if overlay_compaction(defaults, given) == defaults {
            return Ok(());
        }
        self.catalog.require_format_2("compaction").await
    }

    fn creation_command(
        &self,
        name: &str,
        settings: Settings,
        additions: TopicAdditions,
        has_partitions: bool,
    ) -> Command {
        let metadata = self.catalog.control.metadata();
        let placements = self.place(&metadata, &settings, settings.ranges);
        let deleted_topics = metadata.deleted_topics();
        Command::CreateTopicWith {
            name: name.to_owned(),
            settings,
            additions,
            has_partitions,
            placements,
            deleted_topics,
        }
    }

    fn place(&self, metadata: &Metadata, settings: &Settings, ranges: u32) -> Vec<Option<Placement>> {
        let mut placer = self.catalog.control.placer(metadata);
        (0..ranges).map(|_| placer.place(metadata.wanted(settings))).collect()
    }

    async fn await_stragglers(&self) {
        let members: Vec<_> = self
            .catalog
            .control
            .metadata()
            .members()
            .iter()
            .map(|(disk, member)| (*disk, member.boot.is_some()))
            .collect();
        let deadline = Instant::now() + STRAGGLER_PATIENCE;
        let all_meet = || {
            let live = self.catalog.control.liveness.now();
            let is_starting = |(disk, has_booted): &(_, bool)| !has_booted && !live.contains_key(disk);
            !members.iter().any(is_starting) && live.values().all(|vitals| vitals.reaches.len() + 1 >= live.len())
        };
        while !all_meet() && Instant::now() < deadline {
            tokio::time::sleep(STRAGGLER_CHECK_EVERY).await;
        }
    }

    pub async fn configure(&self, name: &str, given: TopicSettings) -> Result<api::Topic, Error> {
        let id = self.catalog.find_topic(name).await?;
        self.check_format(&given).await?;
        if let Some(count) = given.partitions {
            // A bad setting beside it must change nothing.
            self.check(&given)?;
            self.partition(id, count).await?;
        }
        while !self.change_if(id, None, &given, None).await? {}
        self.describer.topic(id, Freshness::Current).await
    }

    /// Returns false if the topic has been changed meanwhile, or since it had `revision`.
    /// `kafka_configs`, if there are any, take the place of the topic's.
    pub async fn change_if(
        &self,
        id: TopicId,
        revision: Option<u64>,
        given: &TopicSettings,
        kafka_configs: Option<&KafkaConfigs>,
    ) -> Result<bool, Error> {
        let command = self.change_command(id, revision, given, kafka_configs)?;
        let is_changed = self.catalog.control.propose(command).await?.is_ok();
        self.catalog.control.nudge();
        Ok(is_changed)
    }

    /// Sees to it that a topic has `count` partitions.
    pub async fn partition(&self, id: TopicId, count: u32) -> Result<(), Error> {
        while let Some(command) = self.partition_command(id, count)? {
            // After a rejection the metadata is up to date, and shows why.
            _ = self.catalog.control.propose(command).await?;
        }
        Ok(())
    }

    /// `None` if the topic has as many already.
    fn partition_command(&self, id: TopicId, count: u32) -> Result<Option<Command>, Error> {
        let metadata = self.catalog.control.metadata();
        let topic = topic_in(&metadata, id)?;
        if topic.partitions() == Some(count) {
            return Ok(None);
        }
        if !topic.can_have_partitions() {
            return Err(Error::invalid(
                "a topic that has had several ranges cannot have partitions; make one that has, and `topic copy` to it",
            ));
        }
        let from = topic.settings.ranges;
        let fewer = || Error::invalid(format!("the topic has {from} partitions, and their number can only be raised"));
        let placements = self.place(&metadata, &topic.settings, count.checked_sub(from).ok_or_else(fewer)?);
        Ok(Some(Command::Partition { topic: id, from, placements }))
    }

    fn change_command(
        &self,
        id: TopicId,
        revision: Option<u64>,
        given: &TopicSettings,
        kafka_configs: Option<&KafkaConfigs>,
    ) -> Result<Command, Error> {
        let metadata = self.catalog.control.metadata();
        let topic = topic_in(&metadata, id)?;
        let settings = overlay(topic.settings, given)?;
        if settings.ranges != topic.settings.ranges {
            return Err(Error::invalid(
                "ranges is only how many a topic starts with; split or merge its ranges instead",
            ));
        }
        let compaction = overlay_compaction(metadata.compaction_settings(id), given);
        let kafka_configs = kafka_configs.unwrap_or(metadata.kafka_configs(id)).clone();
        let additions = TopicAdditions { compaction, kafka_configs };
        Ok(Command::ConfigureTopicWith { topic: id, revision: revision.unwrap_or(topic.revision), settings, additions })
    }

    /// Records the intent. The heal coordinator then seals the topic's segments, and frees its name.
    pub async fn delete(&self, name: &str) -> Result<(), Error> {
        self.catalog.refresh().await?;
        let begun = self.catalog.control.metadata().topic_named(name).map(|topic| topic.id);
        let topic = match begun {
            Some(topic) => topic,
            None => self.catalog.find_topic(name).await?,
        };
        self.delete_by_id(topic).await
    }

    pub async fn delete_by_id(&self, topic: TopicId) -> Result<(), Error> {
        // It is rejected only if the topic has gone already.
        _ = self.catalog.control.propose(Command::BeginDelete { topic }).await?;
        self.catalog.control.nudge();
        let mut layout = self.catalog.control.layout();
        let gone = layout.wait_for(|_| self.catalog.control.metadata().topic(topic).is_none());
        let blocked = "the deletion has begun, and ends once the topic's segments can be sealed; `waxwing cluster status` says why not";
        timeout(2 * PATIENCE, gone).await.map(drop).map_err(|_| Error::new(Code::RangeBlocked, blocked))
    }

    pub async fn describe(&self, name: &str) -> Result<api::Topic, Error> {
        let freshness = self.catalog.refresh().await?;
        self.describer.topic(self.catalog.find_topic(name).await?, freshness).await
    }

    pub async fn list(&self) -> Result<Vec<api::Topic>, Error> {
        let freshness = self.catalog.refresh().await?;
        let ids: Vec<_> = self.catalog.control.metadata().topics().map(|topic| topic.id).collect();
        let ends = self.describer.learn_ends(&ids, freshness).await;
        let metadata = self.catalog.control.metadata();
        let topics = ids.iter().filter_map(|id| metadata.topic(*id)).filter(|topic| !topic.deleting);
        Ok(topics.map(|topic| ends.describe(&metadata, topic)).collect())
    }

    pub async fn segments(&self, name: &str, query: SegmentQuery) -> Result<api::SegmentPage, Error> {
        let limit = page_size(query.limit, MAX_PAGE)?;
        let freshness = self.catalog.refresh().await?;
        let id = self.catalog.find_topic(name).await?;
        if let Some(range) = query.range {
            self.catalog.find_range(id, RangeId(range)).await?;
        }
        let ends = self.describer.learn_ends(&[id], freshness).await;

        let metadata = self.catalog.control.metadata();
        let ranges = topic_in(&metadata, id)?.ranges.iter();
        let ranges = ranges.filter(|range| query.range.is_none_or(|wanted| wanted == range.id.0));
        let mut ids: Vec<_> = ranges.flat_map(|range| &range.segments).copied().collect();
        let total = Some(ids.len() as u64);
        ids.sort_unstable();
        if query.newest_first {
            ids.reverse();
        }
        if let Some(after) = query.after {
            ids.retain(|id| if query.newest_first { id.0 < after } else { id.0 > after });
        }
        let next = ids.get(limit).map(|_| ids[limit - 1].0);
        let page = ids.into_iter().take(limit).filter_map(|id| metadata.segment(id));
        let segments = page.map(|segment| ends.describe_segment(&metadata, segment)).collect();
        Ok(api::SegmentPage { segments, next, total })
    }
}
