//! The control plane as the rest of a node sees it: local metadata, and commands that find the leader.
//!
//! Records never pass through here, so active segments go on taking writes while it has no quorum.
//!
//! [`Control`] is what the rest of the node holds. The other parts each have one job: [`bootstrap`] gets
//! the node into its cluster, [`addresses`] finds members that have moved, [`voters`] keeps Raft's membership, [`succession`] changes the leader
//! quickly, [`timekeeping`] sets the clock, and [`placement`] chooses replicas.

mod addresses;
mod bootstrap;
pub(crate) mod identity;
mod notes;
pub(crate) mod operator;
mod placement;
mod plane;
mod succession;
mod timekeeping;
mod transport;
mod voters;

use std::sync::Arc;

use waxwing_raft::{self as raft, BootId, Consensus, Profile};

pub(crate) use self::bootstrap::Bootstrap;
pub(crate) use self::identity::Identity;
pub(crate) use self::placement::Placer;
pub(crate) use self::plane::{Control, NoLeader};
use self::voters::Voters;
use crate::Config;
use crate::env::Env;
use crate::peer::Peers;
use crate::tasks::Tasks;

/// Opens the Raft store and starts answering for it. The node is no member until its [`Bootstrap`] has run.
pub(crate) async fn start(
    config: Config,
    env: Env,
    identity: Identity,
    profile: Profile,
) -> Result<(Arc<Control>, Bootstrap), raft::OpenError> {
    let tasks = Tasks::new();
    let peers = Peers::new(identity.disk, profile.peer.clone(), env.clone(), tasks.clone());
    peers.raise_format(identity.format());
    let boot = BootId(env.random());
    let options = raft::Options {
        id: identity.disk,
        seed: env.random(),
        heartbeat: config.election_timeout / 6,
        election_timeout: config.election_timeout,
        snapshot_every: config.snapshot_every,
    };
    let consensus = Consensus::open(env.disk.clone(), env.executor.clone(), Arc::new(peers.clone()), options).await?;
    addresses::forsake_old_ones_after_a_move(&peers, &consensus, &config, &profile.peer);
    transport::register(&peers, &consensus);

    let control = Control::start(config, env, tasks, peers, boot, consensus.clone());
    control.tasks.spawn(Voters::new(control.clone(), consensus.clone()).run());
    Ok((control.clone(), Bootstrap::new(control, consensus, identity, profile)))
}
