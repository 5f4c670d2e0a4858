//! `waxwing recover`: making a cluster of one from the directory of a node whose cluster has lost its majority.
//!
//! The new cluster has a new id, so no old member can ever talk to it. It is made in four steps:
//!
//! | Step | After a crash here |
//! |---|---|
//! | 1. The new metadata is worked out, and staged in a file of its own. | The directory is still the old member's. |
//! | 2. The identity file gets the new id. | The node refuses to start, and the next run goes on from step 3. |
//! | 3. Each damaged copy is cut to its sound frames. | The same |
//! | 4. The staged file takes the place of Raft's state. | The directory is the new cluster's. |
//!
//! Sound copies are not touched. The node settles them when it starts, as it does after any seal.

mod report;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use waxwing_raft::{Metadata, Survivor, offline};
use waxwing_storage::disk::{Disk, LocalDisk};
use waxwing_storage::{self as storage, End, Executor, Inspected, SegmentId, Store};

pub use self::report::{Gap, RangeReport, Report, Stage, TopicReport};
use crate::control::Identity;
use crate::peer::ClusterId;

/// The journal is only opened to record a few copies. The node gives it its own size when it starts.
const JOURNAL_BYTES: u64 = 1 << 20;

/// Whether the operator has agreed to what may be lost.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Consent {
    /// Only report, and change nothing.
    NotYet,
    /// Recover the directory.
    Given,
}

/// Reports on a stopped node's directory, and with consent recovers it. `show` gets the report before anything changes.
#[allow(clippy::disallowed_methods)]
pub async fn recover(dir: &Path, consent: Consent, show: impl FnOnce(&Report)) -> io::Result<Report> {
    let disk = Arc::new(LocalDisk::open(dir)?);
    recover_disk(disk, Executor::threads(), ClusterId(rand::random()), consent, show).await
}

/// It blocks the calling thread for most of its work.
pub(crate) async fn recover_disk(
    disk: Arc<dyn Disk>,
    executor: Executor,
    new_id: ClusterId,
    consent: Consent,
    show: impl FnOnce(&Report),
) -> io::Result<Report> {
    let identity = Identity::read(&*disk)?.filter(|identity| identity.cluster.is_some());
    let mut identity =
        identity.ok_or_else(|| io::Error::other("it is not the data directory of a cluster's member"))?;
    let (_, copies) = storage::inspect(&*disk, identity.disk.0)?;
    let (metadata, stage) = match unfinished(&*disk, &identity)? {
        Some(metadata) => (metadata, Stage::Interrupted),
        None => (plan(&*disk, &identity, &copies, new_id)?, Stage::Planned),
    };
    let report = Report::of(&identity.name, &metadata, &copies, stage);
    show(&report);
    if consent == Consent::NotYet {
        return Ok(report);
    }

    if stage == Stage::Planned {
        offline::stage(&*disk, &metadata, identity.disk)?;
        identity.cluster = Some(new_id);
        identity.founders.clear();
        identity.set_format(metadata.format());
        identity.write(&*disk)?;
    }
    cut_damaged_copies(&disk, executor, &identity, &metadata, &copies).await?;
    offline::install_staged(&*disk)?;
    Ok(Report { stage: Stage::Done, cluster: identity.cluster.map(|id| id.to_string()), ..report })
}

/// The metadata of a recovery that has given the directory its new id, and was then interrupted.
pub(crate) fn unfinished(disk: &dyn Disk, identity: &Identity) -> io::Result<Option<Metadata>> {
    let has_its_id = |metadata: &Metadata| {
        let staged_id = metadata.recoveries().last().map(|recovery| ClusterId(recovery.new_cluster));
        staged_id == identity.cluster
    };
    Ok(offline::staged(disk)?.filter(has_its_id))
}

fn plan(disk: &dyn Disk, identity: &Identity, copies: &[Inspected], new_id: ClusterId) -> io::Result<Metadata> {
    let offline::Heard { mut metadata, time } = offline::read(disk).map_err(|error| {
        let cause = format!("{error}; without Raft's files nothing says which topic a copy belongs to");
        io::Error::new(error.kind(), cause)
    })?;
    let mut usable = BTreeMap::new();
    for copy in copies {
        let seal = metadata.segment(copy.segment).and_then(|segment| segment.seal());
        usable.insert(copy.segment, usable_end(disk, copy, seal)?);
    }
    metadata.recover(&Survivor {
        disk: identity.disk,
        name: identity.name.clone(),
        former_cluster: identity.cluster.map_or(0, |cluster| cluster.0),
        new_cluster: new_id.0,
        last_heard: time,
        copies: usable,
    });
    Ok(metadata)
}

/// How much of a copy the new cluster keeps. Frames past a seal were never acknowledged.
fn usable_end(disk: &dyn Disk, copy: &Inspected, seal: Option<End>) -> io::Result<End> {
    let Some(seal) = seal.filter(|seal| seal.bytes <= copy.sound.bytes) else { return Ok(copy.sound) };
    // Such a copy may have its last frames in the journal, which vouches for it.
    let is_yet_to_be_cut = copy.damage.is_none() && !copy.settled && copy.end.bytes > seal.bytes;
    let has_all = copy.sound == seal || is_yet_to_be_cut || copy.starts_with(disk, seal)?;
    Ok(if has_all { seal } else { End::EMPTY })
}

/// A node never settles a damaged copy by itself, since it expects repair to bring a whole one.
async fn cut_damaged_copies(
    disk: &Arc<dyn Disk>,
    executor: Executor,
    identity: &Identity,
    metadata: &Metadata,
    copies: &[Inspected],
) -> io::Result<()> {
    let mut to_cut: Vec<(SegmentId, End)> = Vec::new();
    for copy in copies {
        let kept = metadata.segment(copy.segment).filter(|segment| !segment.lost);
        let Some(end) = kept.and_then(|segment| segment.seal()) else { continue };
        if copy.damage.is_some() || (copy.settled && copy.end != end) {
            to_cut.push((copy.segment, end));
        }
    }
    if to_cut.is_empty() {
        return Ok(());
    }
    let options = storage::Options { journal_bytes: JOURNAL_BYTES, salt: identity.disk.0 };
    let store = Store::open(disk.clone(), executor, options)?;
    for (segment, end) in to_cut {
        let kept = store.keep_start(segment, end).await;
        kept.map_err(|error| io::Error::other(format!("segment {segment}: {error}")))?;
    }
    Ok(())
}
