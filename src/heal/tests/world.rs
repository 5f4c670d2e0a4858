//! A pretend cluster: what its nodes hold, what is wrong with them, and what was asked of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use waxwing_raft::{BootId, Closing, Command, CommandResult, DiskId, Format, Metadata, Placement, Profile, Segment};
use waxwing_raft::{Settings, TopicId};
use waxwing_storage::{End, Health, Millis, Offset, SegmentId, Status};

pub const TOPIC: TopicId = TopicId(0);

/// The end after this many records.
pub fn end(records: u64) -> End {
    End { bytes: records * 100, offset: Offset(records), checksum: records, ..End::EMPTY }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Copy {
    pub records: u64,
    pub fenced: bool,
    pub settled: bool,
    pub health: Health,
    /// The record that cannot be read.
    pub rotten: Option<u64>,
}

impl Copy {
    pub fn settled(records: u64) -> Self {
        Self { records, fenced: true, settled: true, ..Self::default() }
    }

    pub fn open(records: u64) -> Self {
        Self { records, ..Self::default() }
    }

    pub fn rot(&mut self, record: u64) {
        (self.settled, self.health, self.rotten) = (false, Health::Damaged, Some(record));
    }

    pub fn status(&self) -> Status {
        Status { end: end(self.records), fenced: self.fenced, health: self.health }
    }
}

#[derive(Default)]
pub struct Node {
    pub down: bool,
    /// Left out of the live set, whatever the truth.
    pub suspected: bool,
    pub full: bool,
    pub sick: bool,
    pub blamed: bool,
    /// It has not heard of the segments that it was given.
    pub leads_nothing: bool,
    /// How many records it has committed as a primary. Without this it gives no commit point.
    pub commit: Option<u64>,
    /// The nodes that it cannot reach. The leader is never one.
    pub cut_off_from: BTreeSet<u64>,
    pub stalled: BTreeSet<SegmentId>,
    /// How long it takes over each kind of call.
    pub delays: BTreeMap<Kind, Duration>,
    pub copies: BTreeMap<SegmentId, Copy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    CatchUp,
    Apply,
    Ping,
    Report,
    Probe,
    Fence,
    Fill,
    Cut,
    Confirm,
    Rebuild,
    CommitPoints,
    Leads,
    Relinquish,
    Ended,
    Halt,
}

type Event = Box<dyn FnOnce(&mut World) + Send>;

#[derive(Default)]
pub struct World {
    pub metadata: Arc<Metadata>,
    pub applied: u64,
    /// The metadata without the last command, while the leader has yet to count that as applied.
    /// Nodes answer from it unless they are asked to catch up.
    pub lagging: Option<Arc<Metadata>>,
    pub now: Millis,
    pub is_time_unsure: bool,
    pub nodes: BTreeMap<u64, Node>,
    /// Nodes have settled the segments before this one, and need not look at them for a report.
    pub settled_before: SegmentId,
    /// Every call, with its node; 0 stands for the control plane.
    pub calls: Vec<(Kind, u64)>,
    /// The sources named in each rebuild.
    pub sources: Vec<Vec<u64>>,
    /// A write with such a command is neither applied nor answered.
    pub loses: Option<fn(&Command) -> bool>,
    pub events: BTreeMap<Kind, Event>,
}

impl World {
    /// One topic, with all its ranges on the first nodes.
    pub fn new(nodes: u64, replicas: u8, ranges: u32) -> Self {
        let mut world = Self { nodes: (1..=nodes).map(|node| (node, Node::default())).collect(), ..Self::default() };
        let founders = (1..=nodes).map(|node| (DiskId(node), (format!("n{node}"), String::new()))).collect();
        world.must(Command::FoundInFormat { founders, format: Format::LATEST });
        (1..=nodes).for_each(|node| world.boot(node));
        let placement = Some(Placement((1..=replicas.into()).map(DiskId).collect()));
        let (settings, placements) =
            (Settings { ranges, replicas, ..Settings::default() }, vec![placement; ranges as usize]);
        world.must(Command::CreateTopic { name: "t".into(), settings, placements, deleted_topics: 0 });
        world
    }

    pub fn apply(&mut self, command: Command) -> CommandResult {
        self.applied += 1;
        Arc::make_mut(&mut self.metadata).apply(self.now, command)
    }

    #[track_caller]
    pub fn must(&mut self, command: Command) {
        assert_eq!(self.apply(command), Ok(()));
    }

    pub fn configure(&mut self, change: impl FnOnce(&mut Settings)) {
        let topic = self.metadata.topic(TOPIC).unwrap();
        let revision = topic.revision;
        let mut settings = topic.settings;
        change(&mut settings);
        self.must(Command::ConfigureTopic { topic: TOPIC, revision, settings });
    }

    pub fn boot(&mut self, node: u64) {
        let disk = DiskId(node);
        let boot = BootId(self.applied);
        let previous = self.metadata.members()[&disk].boot;
        self.must(Command::Boot { disk, previous, boot, profile: Profile::default() });
    }

    /// Seals a segment, with a successor on the same nodes.
    pub fn roll_at(&mut self, segment: SegmentId, records: u64) {
        let successor = Some(Placement(self.segment(segment).replicas.clone()));
        self.must(Command::Seal { closing: Closing { segment, end: end(records) }, successor });
    }

    /// Gives nodes 1, 2, ... open copies of these lengths.
    pub fn write(&mut self, segment: SegmentId, lengths: &[u64]) {
        (1..).zip(lengths).for_each(|(node, records)| *self.copy(node, segment) = Copy::open(*records));
    }

    pub fn kill(&mut self, node: u64) {
        (self.node(node).down, self.node(node).suspected) = (true, true);
    }

    pub fn revive(&mut self, node: u64) {
        (self.node(node).down, self.node(node).suspected) = (false, false);
    }

    pub fn cut_link(&mut self, one: u64, other: u64) {
        self.node(one).cut_off_from.insert(other);
        self.node(other).cut_off_from.insert(one);
    }

    pub fn delay(&mut self, node: u64, kind: Kind, delay: Duration) {
        self.node(node).delays.insert(kind, delay);
    }

    /// Has something happen just before the next call of a kind arrives.
    pub fn before(&mut self, kind: Kind, event: impl FnOnce(&mut Self) + Send + 'static) {
        self.events.insert(kind, Box::new(event));
    }

    pub fn node(&mut self, node: u64) -> &mut Node {
        self.nodes.get_mut(&node).unwrap()
    }

    pub fn copy(&mut self, node: u64, segment: SegmentId) -> &mut Copy {
        self.node(node).copies.entry(segment).or_default()
    }

    /// The copy on `source`, if `target` can get at it.
    pub fn read(&self, target: u64, source: u64, segment: SegmentId) -> Option<Copy> {
        let node = Some(&self.nodes[&source]).filter(|node| !node.down && !node.cut_off_from.contains(&target))?;
        node.copies.get(&segment).copied()
    }

    pub fn segment(&self, id: SegmentId) -> &Segment {
        self.metadata.segment(id).unwrap()
    }

    pub fn sealed_at(&self, id: SegmentId) -> Option<u64> {
        self.segment(id).seal().map(|seal| seal.offset.0)
    }

    pub fn replicas(&self, id: SegmentId) -> Vec<u64> {
        self.segment(id).replicas.iter().map(|disk| disk.0).collect()
    }

    /// The nodes of the first range's unsealed segment, in order of number.
    pub fn head(&self) -> Vec<u64> {
        let head = self.metadata.head(&self.metadata.topic(TOPIC).unwrap().ranges[0]);
        let nodes: BTreeSet<_> = head.into_iter().flat_map(Segment::holders).map(|disk| disk.0).collect();
        nodes.into_iter().collect()
    }

    /// The nodes whose copy of a segment passes a test.
    pub fn nodes_where(&self, segment: SegmentId, test: impl Fn(&Copy) -> bool) -> Vec<u64> {
        let passes = |node: &Node| node.copies.get(&segment).is_some_and(&test);
        self.nodes.iter().filter(|(_, node)| passes(node)).map(|(number, _)| *number).collect()
    }

    pub fn fenced(&self, segment: SegmentId) -> Vec<u64> {
        self.nodes_where(segment, |copy| copy.fenced)
    }

    /// The nodes that got a kind of call, once for each call.
    pub fn called(&self, kind: Kind) -> Vec<u64> {
        self.calls.iter().filter(|call| call.0 == kind).map(|call| call.1).collect()
    }
}
