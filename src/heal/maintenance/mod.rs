//! The maintenance pass: all that the coordinator does once writes are flowing again.
//!
//! It is six jobs, run one after another:
//!
//! | Job | What it does |
//! |---|---|
//! | `retention` | Drops the sealed segments that a topic no longer keeps. |
//! | `widening` | Rolls an active segment when better replicas are to be had. |
//! | `thin` | Lets a thin segment's last records be acknowledged, once enough copies hold them. |
//! | `settling` | Has each copy of a sealed segment cut or filled to the seal, and read back. |
//! | `repair` | Gives a sealed segment back its wanted number of sound copies. |
//! | `rebalancing` | Moves copies from fuller nodes to emptier ones, at the operator's request. |
//!
//! # After one failover
//!
//! Segment 7, on n1, n2 and n3, was sealed at offset 107 because n1 died. n2 and n3 hold all of it.
//! Its successor, segment 8, has only those two as replicas.
//!
//! If n1 comes back, widening rolls segment 8, so that segment 9 has three replicas. n1's copy of
//! segment 7 ends at 109, and is cut to 107 and settled. Repair gives n1 a copy of segment 8.
//!
//! If n1 stays away and there is a fourth node, segment 8 has three replicas from the start. Once the
//! grace period is over, repair has n4 rebuild segment 7, and then takes n1 off that segment's list.

mod old_ends;
mod order;
mod rebalancing;
mod repair;
mod repair_step;
mod retention;
mod settling;
mod thin;
mod widening;

use self::repair::Repairer;
use self::settling::Settler;
use super::cluster::Cluster;
use super::observation::Observation;
use super::pass::Pass;
use super::seams::Seams;

/// The two jobs that keep notes from one pass to the next.
#[derive(Default)]
pub(super) struct Maintenance {
    settler: Settler,
    repairer: Repairer,
}

impl Maintenance {
    pub async fn run(&self, cluster: &Cluster<impl Seams>) -> Pass {
        let mut pass = Pass::default();
        retention::run(cluster, &mut pass).await;
        widening::run(cluster, &mut pass).await;

        // The other jobs judge copies, so they need the nodes' reports.
        if let Some(observation) = Observation::take(cluster).await {
            thin::run(cluster, &mut pass, &observation).await;
            self.settler.run(cluster, &mut pass, &observation).await;
            self.repairer.run(cluster, &mut pass, &observation, &self.settler).await;
            rebalancing::run(cluster, &mut pass, &observation).await;
        }

        // Producers wait for a thin segment, so any copy that this pass made is looked for at once.
        let has_thin_segments = cluster.seams.metadata().thin_segments().next().is_some();
        if has_thin_segments && pass.changed_anything() {
            pass.again = true;
        }
        pass
    }
}
