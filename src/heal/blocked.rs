//! Telling the operator which ranges are blocked, and why.

use parking_lot::Mutex;
use waxwing_raft::{DiskId, Metadata, Segment};
use waxwing_storage::Health;

use super::failover::{self, Cause, Statuses};
use crate::api::Trouble;

/// The ranges that the last sealing pass found blocked.
#[derive(Default)]
pub(super) struct BlockedRanges(Mutex<Vec<Trouble>>);

impl BlockedRanges {
    /// Replaces the list, and logs it. A blocked range is logged on every pass, so that it cannot be missed.
    pub fn record(&self, blocked: &[Trouble]) {
        for Trouble { topic, range, segment, reason } in blocked {
            tracing::warn!(step = "blocked range", topic, range, segment, "a range is blocked: {reason}");
        }
        *self.0.lock() = blocked.to_vec();
    }

    pub fn forget(&self) {
        self.0.lock().clear();
    }

    /// The list, without the ranges that have moved on since that pass.
    pub fn still_blocked(&self, metadata: &Metadata) -> Vec<Trouble> {
        self.0.lock().iter().filter(|trouble| is_still_blocked(metadata, trouble)).cloned().collect()
    }
}

fn is_still_blocked(metadata: &Metadata, trouble: &Trouble) -> bool {
    let Some(topic) = metadata.topic_named(&trouble.topic) else { return false };
    let Some(range) = topic.ranges.get(trouble.range as usize) else { return false };
    let has_newer_segment = metadata.head(range).is_some_and(|head| head.id.0 != trouble.segment);
    range.is_open() && !has_newer_segment
}

/// Something that is wrong with a segment, in the form that the API shows.
pub(super) fn trouble(metadata: &Metadata, segment: &Segment, reason: String) -> Trouble {
    let topic = metadata.topic(segment.topic).map(|topic| topic.name.clone()).unwrap_or_default();
    Trouble { topic, range: segment.range.0, segment: segment.id.0, reason }
}

/// Says why the copies that answered are not enough to seal by.
pub(super) fn lacks_quorum(metadata: &Metadata, segment: &Segment, cause: Cause, copies: &Statuses) -> Trouble {
    let may_return = |disk: &DiskId| !copies.contains_key(disk) && metadata.members().contains_key(disk);
    let advice = if segment.replicas.iter().any(may_return) {
        "It unblocks when enough nodes return; if they never will, see `waxwing cluster force-seal`"
    } else {
        "No other copy is left to wait for; see `waxwing cluster force-seal`"
    };
    let needed = segment.seal_quorum();
    let total = segment.replicas.len();
    let states = describe_copies(metadata, &segment.replicas, copies);
    let reason = format!("{cause}, and a safe seal needs {needed} of its {total} copies: {states}. {advice}");
    trouble(metadata, segment, reason)
}

/// Says why a segment with enough fences is not sealed yet.
pub(super) fn awaits_fill(metadata: &Metadata, segment: &Segment, cause: Cause, fences: &Statuses) -> Trouble {
    let any_of = |disks: &[DiskId]| {
        let names: Vec<_> = disks.iter().map(|disk| metadata.name_of(*disk)).collect();
        names.join(" or ")
    };
    let highest = failover::highest_end(fences);
    let sources = any_of(&highest.holders);
    let targets = any_of(&highest.behind);
    let reason = format!(
        "{cause}, and its last records have yet to be copied from {sources} to {targets}. It unblocks when that \
         succeeds; check the links between those nodes"
    );
    trouble(metadata, segment, reason)
}

/// Reads like "n1 does not answer, n2 has a sound copy".
pub(super) fn describe_copies(metadata: &Metadata, replicas: &[DiskId], copies: &Statuses) -> String {
    let describe = |disk: &DiskId| {
        let state = match copies.get(disk).map(|copy| copy.health) {
            None if metadata.is_retired(*disk) => return "one was removed with its node".to_owned(),
            None => "does not answer",
            Some(Health::Damaged) => "has a damaged copy",
            Some(Health::Uncertain) => "may have lost its last write",
            Some(Health::Sound | Health::Failed) => "has a sound copy",
        };
        format!("{} {state}", metadata.name_of(*disk))
    };
    let states: Vec<_> = replicas.iter().map(describe).collect();
    states.join(", ")
}
