//! What Kafka's topic configs mean here. No I/O happens here.
//!
//! A config is one of three sorts. It stands for one of the topic's settings; or it cannot change what a client sees, and
//! is only kept and reported; or it asks for something that Waxwing lacks, and is refused unless it has its default.

use std::time::Duration;

use kafka_protocol::ResponseError;
use waxwing_raft::{CompactionSettings, KafkaConfigs, Metadata, Settings, Topic, TopicId, ack_quorum};

use crate::api::TopicSettings;
use crate::kafka::refused::Refused;

const POLICY: &str = "cleanup.policy";
const RETENTION_MS: &str = "retention.ms";
const RETENTION_BYTES: &str = "retention.bytes";
const SEGMENT_MS: &str = "segment.ms";
const SEGMENT_BYTES: &str = "segment.bytes";
const COMPACTION_LAG: &str = "min.compaction.lag.ms";
const TOMBSTONE_MS: &str = "delete.retention.ms";
const MAX_BATCH_BYTES: &str = "max.message.bytes";
const MIN_IN_SYNC: &str = "min.insync.replicas";
const COMPRESSION: &str = "compression.type";
const CODECS: [&str; 6] = ["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"];
const FOR_EVER: &str = "9223372036854775807";

/// Each with Kafka's default.
const ONLY_KEPT: [(&str, &str); 17] = [
    ("compression.gzip.level", "-1"),
    ("compression.lz4.level", "9"),
    (COMPRESSION, "producer"),
    ("compression.zstd.level", "3"),
    ("file.delete.delay.ms", "60000"),
    ("flush.messages", FOR_EVER),
    ("flush.ms", FOR_EVER),
    ("follower.replication.throttled.replicas", ""),
    ("index.interval.bytes", "4096"),
    ("leader.replication.throttled.replicas", ""),
    ("local.retention.bytes", "-2"),
    ("local.retention.ms", "-2"),
    ("message.downconversion.enable", "true"),
    ("min.cleanable.dirty.ratio", "0.5"),
    ("preallocate", "false"),
    ("segment.index.bytes", "10485760"),
    ("segment.jitter.ms", "0"),
];

/// Each with the only value that it can have.
const FIXED: [(&str, &str); 6] = [
    ("max.compaction.lag.ms", FOR_EVER),
    ("message.timestamp.after.max.ms", FOR_EVER),
    ("message.timestamp.before.max.ms", FOR_EVER),
    ("message.timestamp.type", "CreateTime"),
    ("remote.storage.enable", "false"),
    ("unclean.leader.election.enable", "false"),
];

/// `None` if only the node's own limits apply.
pub(in crate::kafka) fn max_batch_bytes(configs: &KafkaConfigs) -> Option<usize> {
    configs.get(MAX_BATCH_BYTES)?.parse().ok()
}

/// Whether a topic's policy lacks `delete`. The last record of each key must then stay.
pub(in crate::kafka) fn is_only_compacted(metadata: &Metadata, topic: TopicId) -> bool {
    let Some(topic) = metadata.topic(topic) else { return false };
    let configs = given_to(metadata, topic);
    configs.get(POLICY).is_some_and(|policies| !items(policies).any(|policy| policy == "delete"))
}

/// Every config that a topic with these replicas can have, with its default.
pub(super) fn defaults(replicas: usize, max_batch_bytes: u64) -> KafkaConfigs {
    let mut configs = of_settings(&Settings::default(), CompactionSettings::default());
    configs.extend(ONLY_KEPT.into_iter().chain(FIXED).map(|(name, value)| (name.to_owned(), value.to_owned())));
    configs.insert(MAX_BATCH_BYTES.into(), max_batch_bytes.to_string());
    configs.insert(MIN_IN_SYNC.into(), ack_quorum(replicas).to_string());
    configs
}

/// The configs that a topic has been given, by either protocol.
pub(super) fn given_to(metadata: &Metadata, topic: &Topic) -> KafkaConfigs {
    let compaction = metadata.compaction_settings(topic.id);
    let mut given = metadata.kafka_configs(topic.id).clone();
    // What Kafka's clients gave stands as they wrote it, unless the settings have been changed over HTTP since.
    // The policy comes first, which matters, since it says whether the retention that they gave applies.
    for (name, value) in of_settings(&topic.settings, compaction) {
        let as_given = to_settings(&given).map(|(settings, compaction)| of_settings(&settings, compaction));
        if !as_given.is_ok_and(|as_given| as_given[&name] == value) {
            given.insert(name, value);
        }
    }
    given
}

fn of_settings(settings: &Settings, compaction: CompactionSettings) -> KafkaConfigs {
    let has_retention = settings.retention_age.is_some() || settings.retention_bytes.is_some();
    let policy = match (compaction.is_on, has_retention) {
        (false, _) => "delete",
        (true, false) => "compact",
        (true, true) => "compact,delete",
    };
    let millis = |time: Duration| time.as_millis().min(i64::MAX as u128).to_string();
    let configs = [
        (POLICY, policy.to_owned()),
        (RETENTION_MS, settings.retention_age.map_or("-1".into(), millis)),
        (RETENTION_BYTES, settings.retention_bytes.map_or("-1".into(), |bytes| bytes.to_string())),
        (SEGMENT_MS, millis(settings.segment_age)),
        (SEGMENT_BYTES, settings.segment_bytes.to_string()),
        (COMPACTION_LAG, millis(compaction.after)),
        (TOMBSTONE_MS, millis(compaction.tombstone_age)),
    ];
    configs.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// Checks all the configs that a topic is to have, and returns every setting that they stand for.
pub(super) fn interpret(configs: &KafkaConfigs, replicas: usize) -> Result<TopicSettings, Refused> {
    let known = defaults(replicas, 0);
    for (name, value) in configs {
        if !known.contains_key(name) {
            return Err(invalid(format!("Waxwing has no topic config {name}")));
        }
        if let Some((_, only)) = FIXED.iter().find(|(fixed, only)| fixed == name && !only.eq_ignore_ascii_case(value)) {
            return Err(invalid(format!("Waxwing has only {name}={only}")));
        }
    }
    number(configs, MAX_BATCH_BYTES)?;
    if configs.get(COMPRESSION).is_some_and(|codec| !CODECS.contains(&codec.as_str())) {
        return Err(invalid(format!("{COMPRESSION} is one of {}", CODECS.join(", "))));
    }
    let quorum = ack_quorum(replicas);
    if number(configs, MIN_IN_SYNC)?.is_some_and(|wanted| wanted > quorum as u64) {
        return Err(invalid(format!(
            "{MIN_IN_SYNC} can be at most {quorum}: an ack waits for a majority of the replicas"
        )));
    }
    let (settings, compaction) = to_settings(configs)?;
    Ok(TopicSettings {
        segment_bytes: Some(settings.segment_bytes),
        segment_age: Some(settings.segment_age),
        retention_bytes: Some(settings.retention_bytes),
        retention_age: Some(settings.retention_age),
        compact: Some(compaction.is_on),
        compact_after: Some(compaction.after),
        tombstone_age: Some(compaction.tombstone_age),
        ..TopicSettings::default()
    })
}

fn to_settings(configs: &KafkaConfigs) -> Result<(Settings, CompactionSettings), Refused> {
    let policies: Vec<_> = items(configs.get(POLICY).map_or("delete", String::as_str)).collect();
    if let Some(other) = policies.iter().find(|policy| !["compact", "delete"].contains(policy)) {
        return Err(invalid(format!("{POLICY} has compact and delete, and no {other}")));
    }
    // Kafka's retention applies only with this policy.
    let deletes = policies.contains(&"delete");
    let time = |name| Ok::<_, Refused>(number(configs, name)?.map(Duration::from_millis));
    let base = Settings::default();
    let settings = Settings {
        segment_bytes: number(configs, SEGMENT_BYTES)?.unwrap_or(base.segment_bytes),
        segment_age: time(SEGMENT_MS)?.unwrap_or(base.segment_age),
        retention_bytes: limit(configs, RETENTION_BYTES)?.filter(|_| deletes),
        retention_age: limit(configs, RETENTION_MS)?.filter(|_| deletes).map(Duration::from_millis),
        ..base
    };
    let base = CompactionSettings::default();
    let compaction = CompactionSettings {
        is_on: policies.contains(&"compact"),
        after: time(COMPACTION_LAG)?.unwrap_or(base.after),
        tombstone_age: time(TOMBSTONE_MS)?.unwrap_or(base.tombstone_age),
    };
    Ok((settings, compaction))
}

/// The items of a config that is a list.
pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn number(configs: &KafkaConfigs, name: &str) -> Result<Option<u64>, Refused> {
    let Some(value) = configs.get(name) else { return Ok(None) };
    let number = value.parse::<i64>().ok().and_then(|number| u64::try_from(number).ok());
    number.map(Some).ok_or_else(|| invalid(format!("{name} is a whole number that is not negative, and not {value:?}")))
}

/// -1 means no limit. The settings have no limit of 0, so that becomes 1.
fn limit(configs: &KafkaConfigs, name: &str) -> Result<Option<u64>, Refused> {
    if configs.get(name).is_some_and(|value| value == "-1") {
        return Ok(None);
    }
    Ok(number(configs, name)?.map(|limit| limit.max(1)))
}

pub(super) fn invalid(message: String) -> Refused {
    Refused::new(ResponseError::InvalidConfig, message)
}
