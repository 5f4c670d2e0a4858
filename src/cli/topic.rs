//! `waxwing topic`.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;
use clap::builder::BoolishValueParser;
use clap::{Args, Subcommand};
use humantime::{format_duration, parse_duration};
use serde_json::json;
use waxwing::{Client, CompactionStatus, ListOptions, RangeState, Segment, TopicOrder, TopicSettings, TopicSummaries};

use super::Remote;
use super::copy::Copy;
use super::output::{Text, at_least, list, size};

#[derive(Args)]
pub struct Topic {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Action {
    /// Create a topic, unless it exists with these settings
    Create {
        topic: String,
        /// How many ranges to start with [default: 1]
        #[arg(long)]
        ranges: Option<u32>,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the topics
    List,
    /// List the largest topics
    Sizes {
        /// Only the names that have this in them
        contains: Option<String>,
        /// How many to show, up to 1000
        #[arg(long, default_value_t = 20)]
        limit: u32,
    },
    /// Show a topic's settings and ranges
    Show { topic: String },
    /// Change a topic's settings
    Set {
        topic: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Delete a topic with its records and groups
    Delete { topic: String },
    /// List a topic's segments, in the order in which they were made
    Segments { topic: String },
    /// Show a named producer's last sequence
    Producer { topic: String, name: String },
    /// Copy a topic's records and settings, within a cluster or to another; run again, it goes on
    Copy(Copy),
    /// Seal a range's active segment and open its successor
    Seal(Target),
    /// Split a range into two halves
    Split(Target),
    /// Merge a range with its buddy
    Merge(Target),
}

#[derive(Args)]
struct Settings {
    /// In place of ranges: fixed partitions, as Kafka has; their number can be raised
    #[arg(long)]
    partitions: Option<u32>,
    /// Copies of each segment; a new topic has 3
    #[arg(long)]
    replicas: Option<u8>,
    /// The size at which a segment rolls; a new topic has 256MiB
    #[arg(long, value_name = "SIZE")]
    segment_bytes: Option<ByteSize>,
    /// The age at which a segment rolls; a new topic has 1h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    segment_age: Option<Duration>,
    /// Keep at least this much, and drop older segments; or `none`
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| Limit::parse(text, str::parse::<ByteSize>))]
    retention_bytes: Option<Limit<ByteSize>>,
    /// Drop a segment once its last record is this old; or `none`
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| Limit::parse(text, parse_duration))]
    retention_age: Option<Limit<Duration>>,
    /// Keep only the last record of each key; `--compact=false` stops that
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    compact: Option<bool>,
    /// Compaction leaves younger records alone; a new topic has 1h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    compact_after: Option<Duration>,
    /// How long compaction keeps a record with no value; a new topic has 1d
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    tombstone_age: Option<Duration>,
}

/// The value of a retention flag, which is `None` for the word `none`.
#[derive(Clone)]
struct Limit<T>(Option<T>);

impl<T> Limit<T> {
    fn parse<E>(text: &str, parse: impl Fn(&str) -> Result<T, E>) -> Result<Self, E> {
        if text.eq_ignore_ascii_case("none") {
            return Ok(Self(None));
        }
        Ok(Self(Some(parse(text)?)))
    }
}

impl Settings {
    fn with_ranges(self, ranges: Option<u32>) -> TopicSettings {
        let mut settings = TopicSettings::default();
        settings.ranges = ranges;
        settings.partitions = self.partitions;
        settings.replicas = self.replicas;
        settings.segment_bytes = self.segment_bytes.map(|size| size.0);
        settings.segment_age = self.segment_age;
        settings.retention_bytes = self.retention_bytes.map(|limit| limit.0.map(|size| size.0));
        settings.retention_age = self.retention_age.map(|limit| limit.0);
        settings.compact = self.compact;
        settings.compact_after = self.compact_after;
        settings.tombstone_age = self.tombstone_age;
        settings
    }
}

#[derive(Args)]
struct Target {
    topic: String,
    /// The range's id; a topic with one open range needs none
    range: Option<u32>,
}

impl Target {
    async fn range(&self, client: &Client) -> Result<u32> {
        if let Some(range) = self.range {
            return Ok(range);
        }
        match open_ranges(&client.topic(&self.topic).await?)[..] {
            [only] => Ok(only),
            ref open => bail!("name one of the open ranges of {}: {}", self.topic, list(open)),
        }
    }
}

impl Topic {
    pub async fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let output = self.remote.output;
        let topic = match self.action {
            Action::Create { topic, ranges, settings } => {
                client.create_topic(&topic, &settings.with_ranges(ranges)).await?
            }
            Action::Show { topic } => client.topic(&topic).await?,
            Action::Set { topic, settings } => {
                let changes = settings.with_ranges(None);
                ensure!(changes != TopicSettings::default(), "give a setting to change, like --retention-age 7d");
                client.configure_topic(&topic, &changes).await?
            }
            Action::Seal(target) => client.seal(&target.topic, target.range(&client).await?).await?,
            Action::Split(target) => client.split(&target.topic, target.range(&client).await?).await?,
            Action::Merge(target) => client.merge(&target.topic, target.range(&client).await?).await?,
            Action::Copy(copy) => return copy.run(&self.remote).await,
            Action::List => {
                let topics = client.topics().await?;
                return output.show(&json!({"topics": topics}), |_, text| describe_topics(&topics, text));
            }
            Action::Sizes { contains, limit } => {
                let mut selection = ListOptions::default();
                selection.contains = contains.unwrap_or_default();
                selection.limit = Some(limit);
                return output.show(&client.topic_summaries(&selection, TopicOrder::Bytes).await?, describe_sizes);
            }
            Action::Segments { topic } => {
                let segments = all_segments(&client, &topic).await?;
                return output.show(&json!({"segments": segments}), |_, text| describe_segments(&segments, text));
            }
            Action::Producer { topic, name } => {
                let last_seq = client.last_sequence(&topic, &name).await?;
                return output.show(&json!({"last_seq": last_seq}), |_, text| text.line(last_seq));
            }
            Action::Delete { topic } => {
                client.delete_topic(&topic).await?;
                return output.done(format_args!("deleted {topic}"));
            }
        };
        output.show(&topic, describe)
    }
}

pub fn open_ranges(topic: &waxwing::Topic) -> Vec<u32> {
    topic.ranges.iter().filter(|range| range.state == RangeState::Open).map(|range| range.id).collect()
}

pub async fn all_segments(client: &Client, topic: &str) -> Result<Vec<Segment>, waxwing::Error> {
    let mut segments = Vec::new();
    let mut after = None;
    loop {
        let page = client.segments(topic, after).await?;
        segments.extend(page.segments);
        after = page.next;
        if after.is_none() {
            return Ok(segments);
        }
    }
}

fn describe(topic: &waxwing::Topic, text: &mut Text) {
    let settings = &topic.settings;
    text.row(&[&"topic", &topic.name]);
    if let Some(partitions) = settings.partitions {
        text.row(&[&"partitions", &partitions]);
    }
    text.row(&[&"replicas", &or_none(settings.replicas)]);
    text.row(&[&"segment bytes", &or_none(settings.segment_bytes.map(size))]);
    text.row(&[&"segment age", &or_none(settings.segment_age.map(format_duration))]);
    text.row(&[&"retention bytes", &or_none(settings.retention_bytes.flatten().map(size))]);
    text.row(&[&"retention age", &or_none(settings.retention_age.flatten().map(format_duration))]);
    if let Some(compaction) = &topic.compaction {
        text.row(&[&"compact after", &or_none(settings.compact_after.map(format_duration))]);
        text.row(&[&"tombstone age", &or_none(settings.tombstone_age.map(format_duration))]);
        text.row(&[&"compaction", &describe_compaction(compaction)]);
    }
    text.heading("RANGE STATE PARENTS START END RECORDS");
    for range in &topic.ranges {
        let state = format!("{:?}", range.state).to_lowercase();
        text.row(&[
            &range.id,
            &state,
            &list(&range.parents),
            &range.start_offset,
            &at_least(range.end_offset, range.complete),
            &at_least(range.record_count(), range.complete),
        ]);
    }
}

fn describe_compaction(compaction: &CompactionStatus) -> String {
    let pending = size(compaction.pending_bytes);
    let waits =
        if compaction.pending_bytes > 0 { ", until it is old enough and a node is well for each replica" } else { "" };
    match (&compaction.node, compaction.percent, &compaction.last_finished) {
        (Some(node), Some(percent), _) => format!("{percent}% done on {node}; {pending} pending"),
        (_, _, Some(time)) => format!("last finished {time}; {pending} pending{waits}"),
        _ => format!("not run yet; {pending} pending{waits}"),
    }
}

fn describe_topics(topics: &[waxwing::Topic], text: &mut Text) {
    text.heading("TOPIC RANGES REPLICAS RECORDS");
    for topic in topics {
        let records: u64 = topic.ranges.iter().map(waxwing::Range::record_count).sum();
        text.row(&[
            &topic.name,
            &open_ranges(topic).len(),
            &or_none(topic.settings.replicas),
            &at_least(records, topic.complete),
        ]);
    }
}

fn describe_sizes(largest: &TopicSummaries, text: &mut Text) {
    text.heading("TOPIC SIZE RECORDS GROUPS");
    for topic in &largest.topics {
        let bytes = at_least(size(topic.bytes), topic.complete);
        text.row(&[&topic.name, &bytes, &at_least(topic.records, topic.complete), &topic.groups]);
    }
    let others = largest.total.saturating_sub(largest.topics.len() as u64);
    if others > 0 {
        text.line(format_args!("and {others} more"));
    }
}

fn describe_segments(segments: &[Segment], text: &mut Text) {
    text.heading("SEGMENT RANGE STATE BASE END SIZE PRIMARY REPLICAS");
    for Segment { id, range, state, base_offset, end_offset, lost, bytes, complete, primary, replicas, .. } in segments
    {
        let state = if *lost { "lost".into() } else { format!("{state:?}").to_lowercase() };
        let end = at_least(end_offset, *complete);
        text.row(&[id, range, &state, base_offset, &end, &at_least(size(*bytes), *complete), primary, &list(replicas)]);
    }
}

fn or_none(setting: Option<impl Display>) -> String {
    setting.map_or("none".into(), |setting| setting.to_string())
}
