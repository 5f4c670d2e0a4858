//! A cluster with one topic, and the moves that scenarios are written in.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use tokio::sync::oneshot::Receiver;
use waxwing_raft::{Command, CommandResult, Segment};
use waxwing_storage::{Batch, End, SegmentId, Status};

use crate::api::{self, Error, ProduceOptions, Produced, ReadOptions, TopicSettings};
use crate::broker::FramePage;
use crate::replication::{Part, Precondition};
use crate::sim::cluster::Cluster;
use crate::sim::host::name;
use crate::sim::model::Model;
use crate::sim::workload::TOPIC;

const SEEDS: u64 = 3;
/// Long enough for a node to be suspected, and for several heal passes after that.
pub const A_WHILE: Duration = Duration::from_secs(4);
/// Long enough for a few round trips, and too short for anyone to be suspected.
pub const A_MOMENT: Duration = Duration::from_millis(150);

pub(super) fn play(nodes: usize, scenario: impl Fn(&mut Stage)) {
    play_with(nodes, TopicSettings::default(), scenario);
}

pub(super) fn play_with(nodes: usize, settings: TopicSettings, scenario: impl Fn(&mut Stage)) {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut stage = Stage::new(seed, nodes, settings.clone(), |_| {});
        scenario(&mut stage);
        stage.finish();
    }
}

pub(super) struct Stage {
    cluster: Cluster,
    pub model: Model,
    sequence: u64,
}

/// A produce, which can be sent more than once.
#[derive(Clone)]
pub struct Write {
    id: u32,
    batch: Batch,
    pub options: ProduceOptions,
}

impl Write {
    /// For a test that goes to the range log itself.
    pub fn into_part(self) -> Part {
        Part { batch: self.batch, stamp: None, precondition: Precondition::None }
    }
}

/// A produce under way.
pub struct Sent {
    write: Write,
    answer: Receiver<Result<Produced, Error>>,
}

impl Sent {
    pub fn is_answered(&self) -> bool {
        !self.answer.is_empty()
    }
}

impl Deref for Stage {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for Stage {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}

impl Stage {
    /// `prepare` is given the cluster before it is founded.
    pub fn new(seed: u64, nodes: usize, settings: TopicSettings, prepare: impl FnOnce(&mut Cluster)) -> Self {
        let mut cluster = Cluster::new(seed, nodes, 0, |config| config.heal_interval = Duration::from_millis(500));
        prepare(&mut cluster);
        let mut stage = Self { cluster, model: Model::default(), sequence: 0 };
        stage.heal();
        stage.create(settings);
        stage
    }

    /// Ends the faults, and makes the checks of a random run.
    pub fn finish(mut self) {
        self.heal();
        self.write(0);
        for node in 0..self.size() {
            self.cluster.read_back(node, TOPIC, &mut self.model);
        }
    }

    pub fn leader_now(&self) -> usize {
        self.leader().expect("there is a leader")
    }

    /// Ends every fault, and waits until the cluster is whole.
    #[track_caller]
    pub fn heal(&mut self) {
        self.end_faults();
        (0..self.size()).for_each(|node| self.start(node));
        self.await_healed(|cluster| {
            cluster.step();
            true
        });
    }

    pub fn create(&mut self, settings: TopicSettings) {
        let node = self.leader().expect("there is a leader");
        self.call(node, async |broker| broker.topics.create(TOPIC, settings).await).unwrap().unwrap();
        self.run_for(A_MOMENT);
    }

    /// The last segment of a range.
    pub fn head(&self, range: usize) -> Segment {
        self.metadata(|metadata| {
            let last = metadata.topic_named(TOPIC).unwrap().ranges[range].segments.back().unwrap();
            metadata.segment(*last).unwrap().clone()
        })
    }

    pub fn open_ranges(&self) -> Vec<u32> {
        self.metadata(|metadata| metadata.topic_named(TOPIC).unwrap().open_ranges().map(|range| range.id.0).collect())
    }

    pub fn primary_of(&self, range: usize) -> usize {
        self.node_of(self.head(range).primary).unwrap()
    }

    /// The first range's segment, and its nodes with the primary first. A voter without a copy leads
    /// the control plane, if there is one, so that what befalls the three leaves the coordinator be.
    pub fn cast(&mut self) -> (SegmentId, [usize; 3]) {
        let head = self.head(0);
        let nodes: Vec<_> = head.holders().map(|disk| self.node_of(disk).unwrap()).collect();
        let voters = self.insides(nodes[0]).unwrap().control.status().borrow().voters.clone();
        let mut voting = voters.iter().filter_map(|disk| self.node_of(*disk)).collect::<Vec<_>>();
        voting.sort_unstable();
        if let Some(bystander) = voting.into_iter().find(|node| !nodes.contains(node)) {
            self.make_leader(bystander);
        }
        (head.id, nodes.try_into().unwrap())
    }

    pub fn make_leader(&mut self, node: usize) {
        let heir = self.insides(node).unwrap().control.me;
        if let Some(leader) = self.leader().filter(|leader| *leader != node) {
            self.call(leader, async move |broker| broker.replication.control.succession.hand_over_to(heir).await);
        }
        self.until("the chosen node leads", |cluster| cluster.leader() == Some(node));
    }

    pub fn propose(&mut self, command: Command) -> CommandResult {
        let leader = self.leader().expect("there is a leader");
        self.call(leader, async |broker| broker.replication.control.propose(command).await).unwrap().unwrap()
    }

    /// An unsettled copy, as its node last showed it.
    pub fn copy_on(&self, node: usize, segment: SegmentId) -> Status {
        self.insides(node).unwrap().copies.store().status(segment).expect("the copy is not settled")
    }

    pub fn seal_of(&self, segment: SegmentId) -> Option<End> {
        self.metadata(|metadata| metadata.segment(segment).unwrap().seal())
    }

    #[track_caller]
    pub fn await_seal(&mut self, segment: SegmentId) -> End {
        self.until("the segment is sealed", |cluster| {
            cluster.metadata(|metadata| metadata.segment(segment).unwrap().seal().is_some())
        });
        self.seal_of(segment).unwrap()
    }

    /// Removes a node whose disk was wiped, so that it can join again.
    pub fn remove(&mut self, node: usize) {
        self.remove_with(node, false).unwrap();
    }

    pub fn remove_with(&mut self, node: usize, force: bool) -> Result<(), Error> {
        self.until("there is a leader", |cluster| cluster.leader().is_some());
        let leader = self.leader_now();
        self.call(leader, async move |broker| broker.cluster.remove_node(&name(node), force).await).unwrap()
    }

    /// One keyless record of `size` bytes.
    pub fn anonymous(&mut self, size: usize) -> Write {
        let (id, batch) = self.model.request(false, &[(None, size)]);
        Write { id, batch, options: ProduceOptions::default() }
    }

    /// The next request of the one named producer. Its keys are spread over the key space.
    pub fn named(&mut self) -> Write {
        let records: Vec<_> = (0..12).map(|key| (Some(format!("key-{key}")), 20)).collect();
        let (id, batch) = self.model.request(true, &records);
        self.sequence += 1;
        let options = ProduceOptions { producer: Some(("p".into(), self.sequence)), ..ProduceOptions::default() };
        Write { id, batch, options }
    }

    pub fn send(&self, node: usize, write: &Write) -> Sent {
        let Write { batch, options, .. } = write.clone();
        Sent { write: write.clone(), answer: self.machines.produce(node, TOPIC, batch, options) }
    }

    /// Starts a write of one record.
    pub fn begin_write(&mut self, node: usize) -> Sent {
        let write = self.anonymous(20);
        self.send(node, &write)
    }

    /// Waits for the answer, and tells the model of it. `None` if the node died first.
    #[track_caller]
    pub fn outcome(&mut self, Sent { write, answer }: Sent) -> Option<Result<Produced, Error>> {
        let outcome = self.wait(answer);
        match &outcome {
            Some(Ok(produced)) => self.model.acknowledge(write.id, produced),
            Some(Err(error)) if error.outcome == Some(api::Outcome::None) && write.options.producer.is_none() => {
                self.model.refused(write.id);
            }
            _ => {}
        }
        outcome
    }

    #[track_caller]
    pub fn attempt(&mut self, node: usize, write: &Write) -> Result<Produced, Error> {
        let sent = self.send(node, write);
        self.outcome(sent).expect("the node stays up")
    }

    /// Writes one record, which must be acknowledged at the first attempt.
    #[track_caller]
    pub fn write(&mut self, node: usize) -> Produced {
        let write = self.anonymous(20);
        self.attempt(node, &write).expect("the write is acknowledged")
    }

    /// Writes as the named producer, whose node tries again after a fault until the request's timeout.
    #[track_caller]
    pub fn write_named(&mut self, node: usize) -> Produced {
        let write = self.named();
        self.attempt(node, &write).expect("the write is acknowledged")
    }

    pub fn read(&mut self, node: usize, options: ReadOptions) -> Result<FramePage, Error> {
        self.call(node, async move |broker| broker.pages.read(TOPIC, &options).await).expect("the node stays up")
    }

    #[track_caller]
    pub fn count_records(&mut self, node: usize) -> usize {
        let page = self.read(node, ReadOptions::default()).unwrap();
        self.model.observe(&page.frames).len()
    }

    /// Starts ending a range's segment, on a node's orders.
    pub fn begin_change(&self, node: usize, range: u32, change: Change) -> Receiver<Result<(), Error>> {
        self.machines.call(node, async move |broker| {
            match change {
                Change::Roll => broker.ranges.seal(TOPIC, range).await,
                Change::Split => broker.ranges.split(TOPIC, range).await,
                Change::Merge => broker.ranges.merge(TOPIC, range).await,
            }
            .map(drop)
        })
    }

    #[track_caller]
    pub fn change(&mut self, node: usize, range: u32, change: Change) {
        let changed = self.begin_change(node, range, change);
        self.wait(changed).unwrap().unwrap();
    }

    /// Kills a range's primary, and starts it again once its segment has been failed over.
    #[track_caller]
    pub fn fail_over(&mut self, range: u32) {
        let segment = self.head(range as usize).id;
        let primary = self.primary_of(range as usize);
        self.kill(primary);
        self.await_seal(segment);
        self.heal();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Roll,
    Split,
    Merge,
}
