//! Running the coordinator: what wakes it, how its passes are paced, and the operator's requests.
//!
//! Every node runs these tasks, but a pass begins by checking that its node leads the control plane.
//! A pass runs when something wakes it, and otherwise once every `--heal-interval`. So a wake-up
//! that is lost only delays the work.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, sleep, timeout};
use waxwing_raft::DiskId;

use super::cluster::Cluster;
use super::coordinator::Coordinator;
use super::force::Consent;
use super::historian::Historian;
use super::pass::Pass;
use super::removal;
use crate::api::{HealReport, Trouble};
use crate::control::Control;
use crate::control::operator::{ForceSeal, HealNow, Nudge, Survey};
use crate::replication::Replication;

/// The pause before a pass that follows at once on another. It doubles while such passes change nothing.
const MIN_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_millis(200);
const NOTE_NODES_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum PassKind {
    Sealing,
    Maintenance,
}

/// What paces one kind of pass.
#[derive(Default)]
struct Runner {
    wake: Notify,
    /// Held during a pass, so that one that the operator asks for does not overlap a scheduled one.
    running: Mutex<()>,
}

struct Service {
    control: Arc<Control>,
    coordinator: Coordinator<Arc<Replication>>,
    historian: Historian,
    sealing: Runner,
    maintenance: Runner,
}

pub(crate) fn start(node: &Arc<Replication>) {
    let control = &node.control;
    let service = Arc::new(Service {
        control: control.clone(),
        coordinator: Coordinator::new(node.clone(), control.config.clone()),
        historian: Historian::default(),
        sealing: Runner::default(),
        maintenance: Runner::default(),
    });

    control.peers.handle(&service, |service, Nudge| async move { service.wake() });
    control.peers.handle(&service, |service, Survey| async move { service.coordinator.health().await });
    control.peers.handle(&service, |service, HealNow| async move { service.heal_now().await });
    control.peers.handle(&service, |service, ForceSeal { segment, confirm }| async move {
        service.control.catch_up_as_leader().await?;
        let consent = if confirm { Consent::Given } else { Consent::NotYet };
        let forced = service.coordinator.force_seal(segment, consent).await;
        service.wake();
        Some(forced.map_err(|error| (error.code, error.detail)))
    });

    control.tasks.spawn(service.clone().run(PassKind::Sealing));
    control.tasks.spawn(service.clone().run(PassKind::Maintenance));
    control.tasks.spawn(service.clone().keep_history_of_nodes());
    control.tasks.spawn(service.wake_on_changes());
}

/// The segments whose records may be lost if a node is removed. Any node can work that out, not only the leader.
pub(crate) async fn at_risk_without(node: &Arc<Replication>, disk: DiskId) -> Vec<Trouble> {
    let cluster = Cluster::new(node.clone(), node.control.config.clone());
    removal::at_risk_without(&cluster, disk).await
}

impl Service {
    fn runner(&self, kind: PassKind) -> &Runner {
        match kind {
            PassKind::Sealing => &self.sealing,
            PassKind::Maintenance => &self.maintenance,
        }
    }

    fn wake(&self) {
        self.sealing.wake.notify_one();
        self.maintenance.wake.notify_one();
    }

    /// Wakes both passes when the leader changes, or who is live does. A lost connection, a missed
    /// heartbeat and a boot all show as the latter.
    async fn wake_on_changes(self: Arc<Self>) {
        let mut live = self.control.liveness.subscribe();
        let mut status = self.control.status();
        loop {
            // Grace periods run on every node, so that a new leader does not start them again.
            self.coordinator.cluster.track_absences(&self.control.metadata());
            self.wake();
            tokio::select! {
                biased;
                Ok(()) = live.changed() => {}
                Ok(()) = status.changed() => {}
                else => return,
            }
        }
    }

    /// Runs one kind of pass for as long as the node runs.
    async fn run(self: Arc<Self>, kind: PassKind) {
        let mut pause = MIN_PAUSE;
        loop {
            let pass = self.pass(kind).await;
            let changed_anything = pass.as_ref().is_some_and(Pass::changed_anything);
            if changed_anything && kind == PassKind::Sealing {
                // A new seal leaves copies to settle, and perhaps to repair.
                self.maintenance.wake.notify_one();
            }

            let again = match pass {
                Some(pass) => pass.again,
                // A node that takes itself for the leader, but could not prove it just now, soon may.
                None => self.control.leader() == Some(self.control.me),
            };
            if again {
                pause = if changed_anything { MIN_PAUSE } else { MAX_PAUSE.min(pause * 2) };
                sleep(pause).await;
            } else {
                pause = MIN_PAUSE;
                self.wait_until_due(kind).await;
            }
        }
    }

    /// Waits for a wake-up or for the heal interval to run out. It does not matter which comes first.
    async fn wait_until_due(&self, kind: PassKind) {
        let woken = self.runner(kind).wake.notified();
        _ = timeout(self.control.config.heal_interval, woken).await;
    }

    /// Runs both passes for the operator. `None` unless this node leads.
    async fn heal_now(&self) -> Option<HealReport> {
        let mut report = HealReport::default();
        for kind in [PassKind::Sealing, PassKind::Maintenance] {
            let pass = self.pass(kind).await?;
            pass.add_to(&mut report);
        }
        self.wake();
        Some(report)
    }

    /// Runs one pass. `None` unless this node leads.
    async fn pass(&self, kind: PassKind) -> Option<Pass> {
        let _running = self.runner(kind).running.lock().await;
        if self.control.catch_up_as_leader().await.is_none() {
            self.coordinator.forget_blocked_ranges();
            return None;
        }
        let began = Instant::now();
        let pass = match kind {
            PassKind::Sealing => self.coordinator.sealing_pass().await,
            PassKind::Maintenance => self.coordinator.maintenance_pass().await,
        };
        self.record_metrics(&pass, began);
        self.record_history(&pass, kind);
        Some(pass)
    }

    fn record_history(&self, pass: &Pass, kind: PassKind) {
        self.historian.note_nodes(&self.control);
        pass.events.iter().for_each(|event| self.control.note(event.clone()));
        // A pass that goes on at once may only have met a slow fence.
        if kind == PassKind::Sealing && !pass.again {
            self.historian.note_ranges(&self.control, pass.blocked.len());
        }
    }

    /// A change may be undone before its note has been written, and no pass need follow that.
    async fn keep_history_of_nodes(self: Arc<Self>) {
        loop {
            self.control.tasks.tick(NOTE_NODES_EVERY).await;
            self.historian.note_outage(&self.control);
            self.historian.note_nodes(&self.control);
        }
    }

    fn record_metrics(&self, pass: &Pass, began: Instant) {
        let metrics = &self.control.env.metrics;
        for action in pass.applied() {
            metrics.heal_actions.with_label_values(&[action.name()]).inc();
        }
        for time in &pass.roll_times {
            metrics.seal.observe(time.as_secs_f64());
        }
        if let Some(sealed_at) = pass.last_failover {
            metrics.failover.observe(sealed_at.duration_since(began).as_secs_f64());
        }
    }
}
