//! The seams, over a [`World`]. Its nodes answer as those of `replication` do, and do nothing unasked.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use waxwing_raft::{Closing, Command, CommandResult, DiskId, Metadata};
use waxwing_storage::{End, Error, Health, Millis, SegmentId, Status};

use super::world::{Copy, Kind, World, end};
use crate::heal::seams::{Call, Seams};
use crate::peer::{Live, Vitals};
use crate::replication::Refusal;
use crate::replication::repair::{Fill, Order, Unfilled};
use crate::replication::report::Report;

const CONTROL_PLANE: DiskId = DiskId(0);

#[derive(Clone)]
pub struct Fake(Arc<Mutex<World>>);

impl Fake {
    pub fn new(world: World) -> Self {
        Self(Arc::new(Mutex::new(world)))
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.0.try_lock().expect("the world is not already locked")
    }

    async fn call<T>(&self, kind: Kind, DiskId(node): DiskId, act: impl FnOnce(&mut World) -> Option<T>) -> Option<T> {
        let delay = {
            let mut world = self.world();
            world.calls.push((kind, node));
            if let Some(event) = world.events.remove(&kind) {
                event(&mut world);
            }
            world.nodes.get(&node).and_then(|node| node.delays.get(&kind).copied())
        };
        if let Some(delay) = delay {
            tokio::time::sleep(delay).await;
        }
        let mut world = self.world();
        if world.nodes.get(&node).is_some_and(|node| node.down) { None } else { act(&mut world) }
    }
}

impl World {
    fn live(&self) -> Live {
        let live = || self.nodes.iter().filter(|(_, node)| !node.suspected);
        let vitals = live().map(|(number, node)| {
            let others = live().map(|(other, _)| *other).filter(|other| other != number);
            let reaches =
                std::sync::Arc::new(others.filter(|other| !node.cut_off_from.contains(other)).map(DiskId).collect());
            (
                DiskId(*number),
                Vitals {
                    declines_copies: node.full,
                    is_full: node.full,
                    reaches,
                    is_sick: node.sick,
                    is_blamed: node.blamed,
                },
            )
        });
        vitals.collect()
    }

    fn report(&self, disk: DiskId, applied: u64) -> Report {
        let metadata = self.lagging.as_ref().filter(|_| applied < self.applied).unwrap_or(&self.metadata);
        let node = &self.nodes[&disk.0];
        let mut report = Report { stalled: node.stalled.clone(), ..Report::default() };
        for segment in metadata.segments_from(self.settled_before).filter(|segment| segment.replicas.contains(&disk)) {
            let id = segment.id;
            let copy = node.copies.get(&segment.id).copied().unwrap_or_default();
            match segment.seal() {
                _ if copy.settled => {}
                Some(_) if copy.health == Health::Damaged => _ = report.failed.insert(id),
                Some(_) => _ = report.unsettled.insert(id, end(copy.records)),
                None => {
                    report.fenced.extend((segment.primary == disk && copy.fenced).then_some(id));
                    report.failed.extend((copy.health != Health::Sound).then_some(id));
                }
            }
        }
        report
    }

    fn fence(&mut self, node: u64, segment: SegmentId) -> Status {
        let copy = self.copy(node, segment);
        copy.fenced = true;
        copy.status()
    }

    fn fill(&mut self, node: u64, Fill { segment, source, end }: Fill) -> Result<(), Unfilled> {
        self.fence(node, segment);
        let has_all = |copy: &Copy| copy.records >= end.offset.0 && copy.rotten.is_none();
        self.read(node, source.0, segment).filter(has_all).ok_or(Unfilled::Source(Refusal::Unreachable))?;
        if self.node(node).full {
            return Err(Unfilled::Target(Error::Full.into()));
        }
        self.copy(node, segment).records = end.offset.0;
        Ok(())
    }

    /// Makes a settled copy, taking each record from any source that has it.
    fn assemble(&mut self, node: u64, id: SegmentId, sources: &[u64]) -> Result<(), String> {
        let segment = self.metadata.segment(id).ok_or("the segment has been deleted")?;
        if !segment.involves(DiskId(node)) || self.nodes[&node].full {
            return Err("the copy is refused".into());
        }
        let records = self.sealed_at(id).expect("only sealed segments are rebuilt");
        let copies: Vec<_> = sources.iter().filter_map(|source| self.read(node, *source, id)).collect();
        if !(0..records).all(|record| copies.iter().any(|copy| record < copy.records && copy.rotten != Some(record))) {
            return Err("no source has the missing frames".into());
        }
        *self.copy(node, id) = Copy::settled(records);
        Ok(())
    }
}

impl Seams for Fake {
    fn metadata(&self) -> impl Deref<Target = Metadata> {
        self.world().metadata.clone()
    }

    fn applied(&self) -> u64 {
        let world = self.world();
        world.applied - u64::from(world.lagging.is_some())
    }

    fn caught_up(&self) -> impl Call<u64> {
        self.call(Kind::CatchUp, CONTROL_PLANE, |world| Some(world.applied))
    }

    fn live(&self) -> Live {
        self.world().live()
    }

    fn now(&self) -> Option<Millis> {
        let world = self.world();
        (!world.is_time_unsure).then_some(world.now)
    }

    fn allowing_for_disks(&self, limit: Duration) -> Duration {
        limit
    }

    fn blame(&self, disk: DiskId) {
        self.world().node(disk.0).blamed = true;
    }

    fn apply(&self, commands: Vec<Command>) -> impl Call<Vec<CommandResult>> {
        self.call(Kind::Apply, CONTROL_PLANE, |world| {
            let is_lost = world.loses.is_some_and(|loses| commands.iter().any(loses));
            (!is_lost).then(|| commands.into_iter().map(|command| world.apply(command)).collect())
        })
    }

    fn ping(&self, disk: DiskId) -> impl Call<()> {
        self.call(Kind::Ping, disk, |_| Some(()))
    }

    fn report(&self, disk: DiskId, applied: u64) -> impl Call<Report> {
        self.call(Kind::Report, disk, move |world| Some(world.report(disk, applied)))
    }

    fn probe(&self, disk: DiskId, segments: Vec<SegmentId>) -> impl Call<Vec<Option<Status>>> {
        self.call(Kind::Probe, disk, move |world| {
            let copies = segments.into_iter().map(|segment| *world.copy(disk.0, segment));
            Some(copies.map(|copy| (!copy.settled).then(|| copy.status())).collect())
        })
    }

    fn fence(&self, disk: DiskId, segments: Vec<SegmentId>) -> impl Call<Vec<Option<Status>>> {
        self.call(Kind::Fence, disk, move |world| {
            Some(segments.into_iter().map(|segment| Some(world.fence(disk.0, segment))).collect())
        })
    }

    fn fill(&self, disk: DiskId, fill: Fill) -> impl Call<Result<(), Unfilled>> {
        self.call(Kind::Fill, disk, move |world| Some(world.fill(disk.0, fill)))
    }

    fn cut(&self, disk: DiskId, Order { segment, .. }: Order) -> impl Call<Result<(), String>> {
        self.call(Kind::Cut, disk, move |world| Some(world.assemble(disk.0, segment, &world.replicas(segment))))
    }

    fn confirm(&self, disk: DiskId, Order { segment, .. }: Order) -> impl Call<Result<(), String>> {
        self.call(Kind::Confirm, disk, move |world| Some(world.assemble(disk.0, segment, &[disk.0])))
    }

    fn rebuild(&self, disk: DiskId, order: Order, sources: Vec<DiskId>) -> impl Call<Result<(), String>> {
        let sources: Vec<_> = sources.iter().map(|source| source.0).collect();
        self.world().sources.push(sources.clone());
        self.call(Kind::Rebuild, disk, move |world| Some(world.assemble(disk.0, order.segment, &sources)))
    }

    fn commit_points(&self, primary: DiskId, segments: Vec<SegmentId>) -> impl Call<Vec<End>> {
        self.call(Kind::CommitPoints, primary, move |world| {
            Some(segments.into_iter().map(|segment| end(world.copy(primary.0, segment).records)).collect())
        })
    }

    fn leads(&self, primary: DiskId, segments: Vec<SegmentId>) -> impl Call<Vec<bool>> {
        self.call(Kind::Leads, primary, move |world| Some(vec![!world.node(primary.0).leads_nothing; segments.len()]))
    }

    fn relinquish(&self, primary: DiskId, segments: Vec<SegmentId>) -> impl Call<Vec<Option<End>>> {
        self.call(Kind::Relinquish, primary, move |world| {
            Some(vec![world.node(primary.0).commit.map(end); segments.len()])
        })
    }

    fn tell_ended(&self, primary: DiskId, _: Vec<Closing>) {
        self.world().calls.push((Kind::Ended, primary.0));
    }

    fn halt(&self, segment: SegmentId) -> impl Call<Closing> {
        let primary = self.world().segment(segment).primary;
        self.call(Kind::Halt, primary, move |world| Some(Closing { segment, end: world.fence(primary.0, segment).end }))
    }
}
