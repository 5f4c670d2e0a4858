//! Releasing thin segments.
//!
//! A segment is thin if it was sealed while fewer than an ack quorum of copies held its last records.
//! The metadata marks it so, and no node acknowledges those records while the mark is there. Settling
//! and repair make the missing copies. This job notices that they have, and takes the mark away.

use waxwing_raft::Command;

use crate::heal::census::Census;
use crate::heal::cluster::Cluster;
use crate::heal::observation::Observation;
use crate::heal::pass::{Action, Pass, Planned};
use crate::heal::seams::Seams;

pub(super) async fn run(cluster: &Cluster<impl Seams>, pass: &mut Pass, observation: &Observation) {
    let plan = plan(cluster, observation);
    cluster.submit(pass, plan).await;
}

fn plan(cluster: &Cluster<impl Seams>, observation: &Observation) -> Vec<Planned> {
    let metadata = cluster.seams.metadata();
    let census = Census::new(cluster, &metadata, &observation.reports);
    let mut plan = Vec::new();
    for segment in metadata.thin_segments() {
        let copies = census.copies_of(segment);
        // The cluster or the topic's count of replicas may have shrunk below the segment's ack quorum.
        let needed = segment.ack_quorum.min(copies.wanted);
        if observation.horizon.covers(segment.id) && copies.whole().count() >= needed {
            plan.push(Planned {
                action: Action::Release,
                segment: Some(segment.id),
                detail: "enough copies hold its last records for them to be acknowledged".into(),
                command: Command::ClearThin { segment: segment.id },
            });
        }
    }
    plan
}
