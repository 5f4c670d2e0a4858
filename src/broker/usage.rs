//! What only a node itself knows of its disk and its certificate. It is asked for when the cluster's status is.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use waxwing_raft::DiskId;
use waxwing_storage::Millis;

use super::catalog::BRIEF_PATIENCE;
use crate::control::Control;
use crate::peer::request;
use crate::replication::Replication;

#[derive(Serialize, Deserialize)]
struct Measure;
request!(Measure on Control => Usage);

#[derive(Serialize, Deserialize)]
pub(super) struct Usage {
    pub free_bytes: Option<u64>,
    /// The size of its copies of unsealed segments. The metadata has that of the others.
    pub unsealed_bytes: u64,
    pub certificate_expiry: Option<Millis>,
}

pub(super) fn serve(replication: &Arc<Replication>) {
    replication.control.peers.handle(replication, |node, Measure| async move {
        Usage {
            free_bytes: node.checkup.free_bytes(),
            unsealed_bytes: node.copies.unsealed_bytes(),
            certificate_expiry: node.control.env.secrets.certificate_expiry(),
        }
    });
}

/// A node that does not answer is left out. So is every other node, in a cluster of format 1.
pub(super) async fn ask_live_nodes(control: &Control) -> BTreeMap<DiskId, Usage> {
    let live: Vec<DiskId> = control.liveness.now().keys().copied().collect();
    let ask = async |disk| Some((disk, control.peers.call_within(BRIEF_PATIENCE, disk, &Measure).await?));
    join_all(live.into_iter().map(ask)).await.into_iter().flatten().collect()
}
