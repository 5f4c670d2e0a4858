//! Running the coordinator: what wakes it, and the operator's requests.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, sleep, timeout};
use waxwing_raft::DiskId;

use super::{Coordinator, Pass};
use crate::api::Trouble;
use crate::control::Control;
use crate::control::operator::{ForceSeal, HealNow, Nudge, Survey};
use crate::replication::Replication;

/// The pause before a pass that follows at once on another, doubling while that goes on.
const MIN_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
enum Kind {
    Sealing,
    Mending,
}

#[derive(Default)]
struct Runner {
    wake: Notify,
    running: Mutex<()>,
}

struct Service {
    control: Arc<Control>,
    coordinator: Coordinator<Arc<Replication>>,
    runners: [Runner; 2],
}

pub(crate) fn start(node: &Arc<Replication>) {
    let control = &node.control;
    let coordinator = Coordinator::new(node.clone(), control.config.clone());
    let service = Arc::new(Service { control: control.clone(), coordinator, runners: Default::default() });

    control.peers.handle(&service, |service, Nudge| async move { service.wake() });
    control.peers.handle(&service, |service, Survey| async move { service.coordinator.health().await });
    control.peers.handle(&service, |service, HealNow| async move {
        let mut report = service.pass(Kind::Sealing).await?.report;
        report.actions.extend(service.pass(Kind::Mending).await?.report.actions);
        service.wake();
        Some(report)
    });
    control.peers.handle(&service, |service, ForceSeal { segment, confirm }| async move {
        service.control.catch_up_as_leader().await?;
        let forced = service.coordinator.force_seal(segment, confirm).await;
        service.wake();
        Some(forced)
    });
    control.tasks.spawn(service.clone().run(Kind::Sealing));
    control.tasks.spawn(service.clone().run(Kind::Mending));
    control.tasks.spawn(service.wake_on_changes());
}

/// The segments whose records may be lost if a node is removed. Any node can work that out.
pub(crate) async fn at_risk_without(node: &Arc<Replication>, disk: DiskId) -> Vec<Trouble> {
    Coordinator::new(node.clone(), node.control.config.clone()).at_risk_without(disk).await
}

impl Service {
    fn wake(&self) {
        self.runners.iter().for_each(|runner| runner.wake.notify_one());
    }

    /// A lost connection, a missed heartbeat and a boot all show as a change of who is live.
    async fn wake_on_changes(self: Arc<Self>) {
        let (mut live, mut status) = (self.control.liveness.subscribe(), self.control.status());
        loop {
            // Grace periods run on every node, so that a new leader does not start them again.
            self.coordinator.gone(&self.control.metadata());
            self.wake();
            tokio::select! {
                biased;
                Ok(()) = live.changed() => {}
                Ok(()) = status.changed() => {}
                else => return,
            }
        }
    }

    async fn run(self: Arc<Self>, kind: Kind) {
        let mut pause = MIN_PAUSE;
        loop {
            let pass = self.pass(kind).await;
            let acted = pass.as_ref().is_some_and(|pass| pass.report.actions.iter().any(|action| action.applied));
            if acted && matches!(kind, Kind::Sealing) {
                self.runners[Kind::Mending as usize].wake.notify_one();
            }
            if pass.map_or(self.control.leader() == Some(self.control.me), |pass| pass.again) {
                pause = if acted { MIN_PAUSE } else { MAX_PAUSE.min(pause * 2) };
                sleep(pause).await;
            } else {
                pause = MIN_PAUSE;
                _ = timeout(self.control.config.heal_interval, self.runners[kind as usize].wake.notified()).await;
            }
        }
    }

    /// `None` unless this node leads.
    async fn pass(&self, kind: Kind) -> Option<Pass> {
        let _running = self.runners[kind as usize].running.lock().await;
        if self.control.catch_up_as_leader().await.is_none() {
            self.coordinator.memory.lock().blocked.clear();
            return None;
        }
        let (began, metrics) = (Instant::now(), &self.control.env.metrics);
        let pass = match kind {
            Kind::Sealing => self.coordinator.sealing_pass().await,
            Kind::Mending => self.coordinator.mending_pass().await,
        };
        let mut applied = pass.report.actions.iter().filter(|action| action.applied).map(|action| &action.action);
        applied.clone().for_each(|action| metrics.heal_actions.with_label_values(&[action]).inc());
        if applied.any(|action| action == "seal") {
            metrics.failover.observe(began.elapsed().as_secs_f64());
        }
        Some(pass)
    }
}
