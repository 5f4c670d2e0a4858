//! Which nodes are serving, as far as this one can tell.
//!
//! It can be wrong either way, so it only steers: placement, routing and when to look closer.
//! No safety argument rests on it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};
use waxwing_raft::{DiskId, Format, codec};

use super::pulse::{Condition, Heard, Pulse, Sickness, Warnings};
use super::{Peers, request};
use crate::backoff::Backoff;
use crate::clock::Clock;

/// The least time between two heartbeats to one node, however often it is prompted.
const HEARTBEAT_PAUSE: Duration = Duration::from_millis(2);
/// How long a node that has caused a failover is the last choice for new segments.
const BLAME_FOR: RangeInclusive<Duration> = Duration::from_secs(10)..=Duration::from_secs(600);
const BLAME_REPEAT_WITHIN: Duration = Duration::from_secs(600);

/// What a serving node says about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Vitals {
    /// It should be given no new copies: its disk is full or has just failed, or it is stopping.
    pub declines_copies: bool,
    pub is_full: bool,
    /// The other nodes that answer it. It is shared, since the vitals of all nodes are often copied.
    pub reaches: Arc<BTreeSet<DiskId>>,
    /// From its [`Pulse`].
    #[serde(skip)]
    pub is_sick: bool,
    /// It has lately caused a failover. Only [`Liveness::for_placement`] fills this in.
    #[serde(skip)]
    pub is_blamed: bool,
}

/// The nodes that are serving, this one included.
pub(crate) type Live = BTreeMap<DiskId, Vitals>;

/// Carries the sender's vitals, and gets the receiver's. A node that is not serving has none.
/// From format 2 on, a [`Pulse`] is the payload both ways.
#[derive(Serialize, Deserialize)]
struct Ping(DiskId, Option<Vitals>);
request!(Ping on Control => Option<Vitals>);

#[derive(Clone)]
pub(crate) struct Liveness {
    pub(super) peers: Peers,
    clock: Clock,
    live: watch::Sender<Live>,
    heard: Arc<Mutex<BTreeMap<DiskId, Heard>>>,
    /// The nodes whose last heartbeat went unanswered for all of `suspect_after`.
    silent: Arc<Mutex<BTreeSet<DiskId>>>,
    /// How long each node took to answer, the last time that it did.
    round_trips: Arc<Mutex<BTreeMap<DiskId, Duration>>>,
    condition: Arc<Mutex<Condition>>,
    blames: Arc<Mutex<BTreeMap<DiskId, Backoff>>>,
    suspect_after: Duration,
}

impl Liveness {
    pub fn new(peers: Peers, clock: Clock, suspect_after: Duration) -> Self {
        let liveness = Self {
            peers,
            clock,
            live: watch::Sender::default(),
            heard: Arc::default(),
            silent: Arc::default(),
            round_trips: Arc::default(),
            condition: Arc::default(),
            blames: Arc::default(),
            suspect_after,
        };
        liveness.peers.handle_with_payload(&liveness, |liveness, Ping(from, vitals), payload| async move {
            let pulse = codec::decode::<Pulse>(&payload).ok();
            let vitals = with_sickness(vitals, pulse.as_ref());
            // Hearing a node does not show that it can be reached; it is a reason to ask at once.
            if liveness.is_news(from, vitals.as_ref(), pulse.as_ref()) {
                liveness.peers.prompt(from);
            }
            let own_pulse = pulse.map(|_| codec::encode(&liveness.own_pulse()));
            (liveness.mine(), own_pulse.unwrap_or_default().into())
        });
        liveness.peers.0.tasks.spawn(liveness.clone().prompt_heartbeats());
        liveness
    }

    pub fn now(&self) -> watch::Ref<'_, Live> {
        self.live.borrow()
    }

    pub fn is_live(&self, disk: DiskId) -> bool {
        self.now().contains_key(&disk)
    }

    pub fn is_sick(&self, disk: DiskId) -> bool {
        self.now().get(&disk).is_some_and(|vitals| vitals.is_sick)
    }

    /// The live nodes among `holders`: this one first, and sick ones last.
    pub fn nearest_first(&self, holders: &[DiskId]) -> Vec<DiskId> {
        let mut live: Vec<_> = holders.iter().copied().filter(|disk| self.is_live(*disk)).collect();
        live.sort_by_key(|disk| (self.is_sick(*disk), *disk != self.peers.me()));
        live
    }

    /// This node's sickness, if that has brought it to a standstill. Its metadata then grows stale.
    pub fn standstill(&self) -> Option<Sickness> {
        self.sickness().filter(|sickness| sickness.is_standstill())
    }

    pub fn subscribe(&self) -> watch::Receiver<Live> {
        self.live.subscribe()
    }

    /// The last pulse of each other node that answers, serving or not.
    pub fn heard(&self) -> MutexGuard<'_, BTreeMap<DiskId, Heard>> {
        self.heard.lock()
    }

    /// A node's last pulse. `None` if it does not answer, or the cluster has format 1.
    pub fn pulse_of(&self, disk: DiskId) -> Option<Pulse> {
        if disk == self.peers.me() {
            return (self.peers.format() >= Format::TWO).then(|| self.own_pulse());
        }
        self.heard().get(&disk).map(|heard| heard.pulse.clone())
    }

    /// How long a sync takes on the other nodes that are well: their median, or the higher of the middle two.
    pub fn usual_sync_time(&self) -> Option<Duration> {
        let heard = self.heard();
        let well = heard.values().map(|heard| &heard.pulse.condition).filter(|condition| condition.sickness.is_none());
        let mut times: Vec<_> = well.map(|condition| condition.sync_time).collect();
        times.sort_unstable();
        times.get(times.len() / 2).copied()
    }

    /// Stretches a time limit for work that takes a few syncs, so that slow disks all round are no fault.
    pub fn allowing_for_disks(&self, limit: Duration) -> Duration {
        limit + 4 * self.usual_sync_time().unwrap_or_default()
    }

    /// Why this node is sick, if it is.
    pub fn sickness(&self) -> Option<Sickness> {
        self.condition.lock().sickness
    }

    /// Whether a node answers, and has come to a standstill.
    pub fn stands_still(&self, disk: DiskId) -> bool {
        let sickness = match disk == self.peers.me() {
            true => self.sickness(),
            false => self.heard().get(&disk).and_then(|heard| heard.pulse.condition.sickness),
        };
        sickness.is_some_and(Sickness::is_standstill)
    }

    /// Whether a node is well, and has many copies left to settle. A sick one may never catch up, so it does not count.
    pub fn is_behind_with_settling(&self, disk: DiskId) -> bool {
        let is_behind = |condition: &Condition| condition.is_behind_with_settling && condition.sickness.is_none();
        if disk == self.peers.me() {
            return is_behind(&self.condition.lock());
        }
        self.heard().get(&disk).is_some_and(|heard| is_behind(&heard.pulse.condition))
    }

    /// Whether a node can take part in a write, however slowly.
    pub fn is_working(&self, disk: DiskId) -> bool {
        self.is_live(disk) && !self.stands_still(disk)
    }

    /// Changes what this node's pulse says.
    pub fn describe(&self, change: impl FnOnce(&mut Condition)) {
        change(&mut self.condition.lock());
    }

    /// Notes that a node has caused a failover. The other nodes hear of it with the next heartbeat.
    pub fn blame(&self, disk: DiskId) {
        self.blames.lock().entry(disk).or_insert_with(|| Backoff::new(BLAME_FOR, BLAME_REPEAT_WITHIN)).prolong();
    }

    /// The live nodes, with those marked that any node blames.
    pub fn for_placement(&self) -> Live {
        let mut blamed = self.own_blames();
        blamed.extend(self.heard().values().flat_map(|heard| &heard.pulse.blames));
        let mut live = self.now().clone();
        live.iter_mut().for_each(|(disk, vitals)| vitals.is_blamed = blamed.contains(disk));
        live
    }

    /// Sends heartbeats to `disk` until it is retired.
    pub fn watch(&self, disk: DiskId) {
        if let Some(prompt) = self.peers.begin_watching(disk) {
            self.peers.0.tasks.spawn(self.clone().heartbeat(disk, prompt));
        }
    }

    /// Says that this node serves, and how it is.
    pub fn announce(&self, is_full: bool, declines_copies: bool) {
        let is_sick = self.sickness().is_some();
        let vitals = Vitals { declines_copies: is_full || declines_copies, is_full, is_sick, ..Vitals::default() };
        if self.note(self.peers.me(), Some(vitals)) {
            self.peers.prompt_all();
        }
    }

    /// Asks a node that seems dead whether it is.
    ///
    /// One that has just been silent through a whole heartbeat gets only a quarter as long, or two of its round
    /// trips. That is enough to clear it if the silence was this node's own doing, as it is after a pause of this process.
    pub async fn ask_again(&self, disk: DiskId) -> bool {
        if !self.is_silent(disk) {
            return self.ping(disk).await;
        }
        let round_trip = self.round_trips.lock().get(&disk).copied().unwrap_or_default();
        let patience = (self.suspect_after / 4).max(2 * round_trip);
        timeout(patience, self.ping(disk)).await.unwrap_or(false)
    }

    /// Asks a node now, and takes note of the answer.
    async fn ping(&self, disk: DiskId) -> bool {
        let asked = Instant::now();
        let ping = Ping(self.peers.me(), self.mine());
        let own_pulse = self.pulse_of(self.peers.me()).map(|pulse| codec::encode(&pulse));
        let exchange = self.peers.exchange(disk, &ping, own_pulse.unwrap_or_default().into());
        let answer = match timeout(self.suspect_after, exchange).await {
            Ok(exchanged) => {
                self.silent.lock().remove(&disk);
                if exchanged.is_ok() {
                    self.round_trips.lock().insert(disk, asked.elapsed());
                }
                exchanged.ok()
            }
            Err(_elapsed) => {
                self.silent.lock().insert(disk);
                None
            }
        };
        let (vitals, payload) = answer.unwrap_or((None, Bytes::new()));

        let pulse = codec::decode::<Pulse>(&payload).ok();
        let vitals = with_sickness(vitals, pulse.as_ref());
        // If this process was paused meanwhile, the times in the answer are stale.
        match pulse.filter(|_| asked.elapsed() <= self.suspect_after) {
            Some(pulse) => self.heard().insert(disk, Heard::new(pulse)),
            None => self.heard().remove(&disk),
        };
        let is_live = vitals.is_some();
        let before = self.now().get(&disk).cloned();
        self.note(disk, vitals);
        if let Some(before) = before {
            self.follow_up(disk, &before);
        }
        is_live
    }

    /// Whether a node's own heartbeat says what its last answer did not.
    fn is_news(&self, from: DiskId, vitals: Option<&Vitals>, pulse: Option<&Pulse>) -> bool {
        let known_warnings = self.heard().get(&from).map(|heard| heard.pulse.warnings());
        self.is_urgent_change(from, vitals) || known_warnings != pulse.map(Pulse::warnings)
    }

    pub(super) fn own_warnings(&self) -> Warnings {
        let is_behind_with_settling = self.condition.lock().is_behind_with_settling;
        Warnings { blames: self.own_blames(), is_behind_with_settling }
    }

    pub(super) fn is_silent(&self, disk: DiskId) -> bool {
        self.silent.lock().contains(&disk)
    }

    async fn heartbeat(self, disk: DiskId, prompt: Arc<Notify>) {
        let unanswered = Arc::new(Notify::new());
        self.peers.0.tasks.spawn(self.clone().keep_route(disk, unanswered.clone()));
        while !self.peers.is_retired(disk) {
            if !self.ping(disk).await {
                unanswered.notify_one();
            }
            tokio::time::sleep(HEARTBEAT_PAUSE).await;
            prompt.notified().await;
        }
        unanswered.notify_one();
        self.peers.end_watching(disk);
        self.heard().remove(&disk);
        self.silent.lock().remove(&disk);
        self.round_trips.lock().remove(&disk);
        self.note(disk, None);
    }

    fn own_pulse(&self) -> Pulse {
        let condition = self.condition.lock().clone();
        let hears = self.heard().keys().copied().collect();
        Pulse {
            wall: self.clock.wall(),
            agreed: self.clock.agreed(),
            condition,
            blames: self.own_blames(),
            hears,
            relays: self.peers.relays(),
        }
    }

    fn own_blames(&self) -> BTreeSet<DiskId> {
        self.blames.lock().iter().filter(|(_, blame)| blame.is_on()).map(|(disk, _)| *disk).collect()
    }

    fn mine(&self) -> Option<Vitals> {
        self.now().get(&self.peers.me()).cloned()
    }

    /// Returns whether anything changed.
    fn note(&self, disk: DiskId, vitals: Option<Vitals>) -> bool {
        let me = self.peers.me();
        self.live.send_if_modified(|live| {
            if disk != me && live.get(&disk) == vitals.as_ref() {
                return false;
            }
            let before = match vitals {
                Some(vitals) => live.insert(disk, vitals),
                None => live.remove(&disk),
            };
            let others = Arc::new(live.keys().copied().filter(|other| *other != me).collect());
            live.entry(me).and_modify(|mine| mine.reaches = others);
            before.as_ref() != live.get(&disk)
        })
    }
}

fn with_sickness(vitals: Option<Vitals>, pulse: Option<&Pulse>) -> Option<Vitals> {
    let is_sick = pulse.is_some_and(|pulse| pulse.condition.sickness.is_some());
    vitals.map(|vitals| Vitals { is_sick, ..vitals })
}
