//! The operator's last resort, `waxwing cluster force-seal`. It gives records up so that a range can move on.
//!
//! - An unsealed segment that lacks its seal quorum is sealed at the highest end that can be found.
//!   If n1 and n2 held it up to offset 109 and are gone, and n3 holds it up to 104, it is sealed at
//!   104, although 104..109 were acknowledged.
//! - A sealed segment with no whole copy is declared lost, so that readers can be sent past it.
//!
//! Anything that the cluster can heal without loss is refused. The command comes here twice: first to
//! learn what may be lost, and again once the operator has agreed to that.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use waxwing_raft::{Command, DiskId};
use waxwing_storage::{End, Offset, SegmentId};

use super::cases::{self, Case, Found, Known, Question};
use super::census::Census;
use super::cluster::Cluster;
use super::failover;
use super::filling::{self, Ending, QuorumFill};
use super::pass::{Action, Pass, Planned};
use super::progress::NewSegments;
use super::sealing::{self, Decided};
use super::seams::Seams;
use crate::api::{Code, Error, ForcedSeal};

/// Whether the operator has agreed to the loss.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Consent {
    /// Only say what may be lost.
    NotYet,
    Given,
}

/// Where the operator was last told that each blocked segment would be sealed.
#[derive(Default)]
pub(super) struct Previews(Mutex<BTreeMap<SegmentId, Offset>>);

/// What forcing a segment costs, or would cost.
struct Loss {
    end_offset: Offset,
    warning: String,
}

pub(super) async fn force_seal(
    cluster: &Cluster<impl Seams>,
    new_segments: &NewSegments,
    previews: &Previews,
    id: SegmentId,
    consent: Consent,
) -> Result<ForcedSeal, Error> {
    let (topic, segment) = {
        let metadata = cluster.seams.metadata();
        let Some(segment) = metadata.segment(id) else {
            return Err(Error::new(Code::SegmentNotFound, format!("there is no segment {id}")));
        };
        let (topic, _) = metadata.home_of(segment);
        (topic.name.clone(), segment.clone())
    };
    let Loss { end_offset, warning } = match segment.end_offset() {
        None => seal_without_quorum(cluster, new_segments, previews, id, consent).await?,
        Some(end) => declare_lost(cluster, id, segment.base, end, consent).await?,
    };

    let range = segment.range.0;
    let applied = consent == Consent::Given;
    if applied {
        tracing::warn!(topic, range, segment = id.0, "the operator forced a seal: {warning}");
    }
    Ok(ForcedSeal { topic, range, segment: id.0, end_offset: end_offset.0, warning, applied })
}

async fn seal_without_quorum(
    cluster: &Cluster<impl Seams>,
    new_segments: &NewSegments,
    previews: &Previews,
    id: SegmentId,
    consent: Consent,
) -> Result<Loss, Error> {
    let Found { mut cases, reachable } = cases::find(cluster, new_segments, Known::default()).await;
    cases.retain(|case| case.segment.id == id);
    cases::ask(cluster, Question::Probe, &mut cases, &reachable).await;
    let Some(case) = cases.pop() else { return Err(not_blocked(id)) };
    if failover::may_fence(&cluster.seams.metadata(), &case.segment, &case.copies) {
        return Err(not_blocked(id));
    }

    let base = case.segment.base;
    let probed_end = failover::highest_end(&case.copies).end;
    let foreseen = loss_from(probed_end.offset.max(base));
    let last_shown = previews.0.lock().insert(id, foreseen.end_offset);
    if consent == Consent::NotYet {
        return Ok(foreseen);
    }
    if last_shown > Some(foreseen.end_offset) {
        let detail =
            format!("more would be lost than was shown, so look again before you confirm: {}", foreseen.warning);
        return Err(Error::new(Code::ConfirmationRequired, detail));
    }

    let end = fence_and_seal(cluster, case, &reachable, probed_end).await?;
    previews.0.lock().remove(&id);
    Ok(loss_from(end.offset.max(base)))
}

fn loss_from(end_offset: Offset) -> Loss {
    let warning = format!(
        "acknowledged records from offset {end_offset} on may exist only on copies that cannot be read now. They will \
         be lost even if those nodes return, and their offsets will be given to new records"
    );
    Loss { end_offset, warning }
}

/// Takes the steps of a failover, without the check for a seal quorum. Returns where the seal went.
async fn fence_and_seal(
    cluster: &Cluster<impl Seams>,
    case: Case,
    reachable: &BTreeSet<DiskId>,
    probed_end: End,
) -> Result<End, Error> {
    let mut pass = Pass::default();
    let mut cases = vec![case];
    sealing::begin_seals(cluster, &mut pass, &mut cases).await;
    cases::ask(cluster, Question::Fence, &mut cases, reachable).await;
    let Some(case) = cases.first() else { return Err(cluster_changed()) };

    let end = match filling::fill_quorum(cluster, &case.segment, &case.copies).await {
        QuorumFill::Complete(end) | QuorumFill::Short { end, .. } => end,
        QuorumFill::SourcesLost { .. } => return Err(cluster_changed()),
    };
    // A copy that answered the probe has not answered the fence. Sealing now would lose more than need be.
    if end < probed_end {
        return Err(cluster_changed());
    }

    let sealed = sealing::seal(cluster, &mut pass, &[Decided { case, ending: Ending::Forced(end) }]).await;
    if sealed.is_empty() {
        return Err(cluster_changed());
    }
    Ok(end)
}

async fn declare_lost(
    cluster: &Cluster<impl Seams>,
    id: SegmentId,
    base: Offset,
    end: Offset,
    consent: Consent,
) -> Result<Loss, Error> {
    check_unreadable(cluster, id).await?;
    if consent == Consent::Given {
        let command = Command::DeclareLost { segment: id };
        let planned = Planned { action: Action::DeclareLost, segment: Some(id), detail: String::new(), command };
        let declared = cluster.submit(&mut Pass::default(), vec![planned]).await;
        if declared.is_empty() {
            return Err(cluster_changed());
        }
    }
    let warning = format!(
        "offsets {base} to {end} (exclusive) are given up: repair stops trying, and a reader that cannot be served \
         them gets an error with a cursor past the gap"
    );
    Ok(Loss { end_offset: end, warning })
}

async fn check_unreadable(cluster: &Cluster<impl Seams>, id: SegmentId) -> Result<(), Error> {
    let reports = cluster.reports(cluster.seams.applied()).await;
    let live = cluster.seams.live();
    let metadata = cluster.seams.metadata();
    let segment = metadata.segment(id).ok_or_else(|| not_blocked(id))?;
    let census = Census::new(cluster, &metadata, &reports);
    if !census.copies_of(segment).is_unreadable() {
        return Err(not_blocked(id));
    }
    // Such a node may go on serving records that compaction, from then on, takes to be gone.
    let undecided = segment.replicas.iter().find(|disk| live.contains_key(disk) && !census.has_reported(**disk));
    let Some(&disk) = undecided else { return Ok(()) };
    let name = metadata.name_of(disk);
    let detail =
        format!("{name} is up, and has not said how its copy is; try again, or stop {name} to give its copy up");
    Err(Error::new(Code::Unavailable, detail))
}

fn not_blocked(id: SegmentId) -> Error {
    let detail = format!("segment {id} is not blocked, so the cluster heals it without losing anything");
    Error::new(Code::NotBlocked, detail)
}

fn cluster_changed() -> Error {
    Error::new(Code::Unavailable, "the cluster changed while the seal was being forced; look again")
}
