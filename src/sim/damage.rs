//! Harming what is on a disk, but never past the promise: a record may lose one copy, and no more.
//!
//! So a run has one victim, whose disk takes all the damage, and the victim is never harmed where it
//! alone holds bytes that a seal may already include.

use std::ops::Range;

use waxwing_raft::Segment;
use waxwing_storage::{Header, SegmentId};

use super::cluster::Cluster;
use super::host::name;

pub(super) fn path(segment: SegmentId, extension: &str) -> String {
    format!("segments/{:020}.{extension}", segment.0)
}

/// Where each frame of a log lies, as far as they are whole.
fn frames(log: &[u8]) -> Vec<Range<usize>> {
    let frame_at = |start: usize| {
        let end = start + Header::decode(&log[start..]).ok()?.frame_bytes();
        (end <= log.len()).then_some(start..end)
    };
    std::iter::successors(frame_at(0), |frame| frame_at(frame.end)).collect()
}

impl Cluster {
    /// How long a node's copy is, and whether it is fenced. `None` if the node has not yet said.
    fn copy(&self, node: usize, segment: SegmentId) -> Option<(u64, bool)> {
        Some(match self.insides(node)?.copies.store().status(segment) {
            Some(copy) if copy.health == waxwing_storage::Health::Damaged => (0, false),
            Some(copy) => (copy.end.bytes, copy.fenced),
            None => (self.disk(node).contents(&path(segment, "log")).map_or(0, |log| log.len() as u64), true),
        })
    }

    /// How much of a segment its other replicas hold.
    fn held_elsewhere(&self, victim: usize, segment: &Segment) -> u64 {
        let others = segment.replicas.iter().filter_map(|disk| self.node_of(*disk)).filter(|node| *node != victim);
        others.filter_map(|node| Some(self.copy(node, segment.id)?.0)).max().unwrap_or(0)
    }

    fn can_spare(&self, victim: usize, segment: &Segment) -> bool {
        let Some((size, is_fenced)) = self.copy(victim, segment.id) else { return false };
        let needed = segment.seal().map_or(if is_fenced { size } else { 0 }, |seal| seal.bytes);
        self.held_elsewhere(victim, segment) >= needed
    }

    fn segments_on(&self, node: usize) -> Vec<Segment> {
        self.metadata(|metadata| {
            let disk = metadata.member_named(&name(node));
            metadata
                .segments_from(SegmentId(0))
                .filter(|segment| disk.is_some_and(|disk| segment.involves(disk)))
                .cloned()
                .collect()
        })
    }

    /// Whether the metadata at hand is the newest that there is.
    fn is_well_informed(&self) -> bool {
        self.machines.best_informed().is_some_and(|node| node.control.liveness.is_live(node.control.me))
    }

    pub fn can_lose_disk(&self, victim: usize) -> bool {
        self.is_well_informed() && self.segments_on(victim).iter().all(|segment| self.can_spare(victim, segment))
    }

    /// Rots, cuts or deletes one file of a copy, or puts the wrong frames in it, if that is within the promise.
    pub fn harm_copy(&self, victim: usize, segment: Option<Segment>) -> Option<&'static str> {
        let recent = || self.dice.pick(self.segments_on(victim).into_iter().rev().take(self.dice.among([2, 5, 1000])));
        let segment =
            segment.or_else(recent).filter(|segment| self.is_well_informed() && self.can_spare(victim, segment))?;
        let disk = self.disk(victim);
        let path = path(segment.id, self.dice.among(["log", "log", "log", "idx", "sealed", "settled"]));
        let size = disk.contents(&path)?.len();
        let harmless =
            if path.ends_with("log") { size.min(self.held_elsewhere(victim, &segment) as usize) } else { size };
        tracing::debug!("{path} is harmed on {}", name(victim));
        if path.ends_with("log") && self.dice.one_in(3) {
            // A swap is a harm to every byte of the file.
            return match harmless == size && self.dice.one_in(2) {
                true => self.swap_files(victim, segment.id),
                false => self.misplace_frame(victim, segment.id, harmless),
            };
        }
        Some(match self.dice.within(0..4) {
            0 if harmless > 0 => {
                disk.flip_bit(&path, self.dice.within(0..harmless));
                "flipped bit"
            }
            1 if size > 0 => {
                disk.cut_file(&path, self.dice.within(0..size));
                "cut file"
            }
            2 if harmless > 0 => {
                disk.lose_sector(&path, self.dice.within(0..harmless));
                "unreadable sector"
            }
            _ => {
                disk.lose_file(&path);
                "deleted file"
            }
        })
    }

    /// Lays one frame of a copy over another, within the first `harmless` bytes of its log.
    fn misplace_frame(&self, victim: usize, segment: SegmentId, harmless: usize) -> Option<&'static str> {
        let path = path(segment, "log");
        let log = self.disk(victim).contents(&path)?;
        let frames = frames(&log[..harmless]);
        let target = self.dice.pick(frames.clone())?;
        let fits = |frame: &Range<usize>| *frame != target && target.start + frame.len() <= harmless;
        let mut sources: Vec<_> = frames.into_iter().filter(fits).collect();
        // A frame of the same size leaves every checksum sound, so it is the hardest to notice.
        if sources.iter().any(|frame| frame.len() == target.len()) {
            sources.retain(|frame| frame.len() == target.len());
        }
        self.disk(victim).overwrite(&path, target.start, &log[self.dice.pick(sources)?]);
        Some("misplaced frame")
    }

    /// Puts another segment's log in the place of a copy's, and perhaps the files that lie beside it too.
    fn swap_files(&self, victim: usize, segment: SegmentId) -> Option<&'static str> {
        let disk = self.disk(victim);
        let others = self.segments_on(victim).into_iter().map(|other| other.id).filter(|other| *other != segment);
        let other = self.dice.pick(others.filter(|other| disk.contents(&path(*other, "log")).is_some()))?;
        let beside = ["idx", "sealed", "settled"].into_iter().filter(|_| self.dice.one_in(2));
        for extension in beside.chain(["log"]) {
            disk.copy_over(&path(other, extension), &path(segment, extension));
        }
        Some("another segment's file")
    }

    /// Harms the journal of a node that is down.
    pub fn harm_journal(&self, victim: usize) -> Option<&'static str> {
        let disk = self.disk(victim);
        let path = self.dice.among(["journal/log", "journal/log", "journal/checkpoint"]);
        let written: Vec<_> =
            disk.contents(path)?.iter().enumerate().filter(|(_, byte)| **byte != 0).map(|(at, _)| at).collect();
        self.can_lose_disk(victim).then_some(())?;
        tracing::debug!("{path} is harmed on {}", name(victim));
        match self.dice.pick(written).filter(|_| !self.dice.one_in(4)) {
            Some(position) if self.dice.one_in(3) => disk.lose_sector(path, position),
            Some(position) => disk.flip_bit(path, position),
            None => disk.lose_file(path),
        }
        Some("harmed journal")
    }

    /// Flips a bit in every copy of one settled segment, each in a different frame. Salvage must undo it.
    pub fn harm_every_copy(&self) -> Option<&'static str> {
        let sealed = self.metadata(|metadata| {
            metadata.segments_from(SegmentId(0)).filter(|segment| segment.seal().is_some()).cloned().collect::<Vec<_>>()
        });
        let segment = self.dice.pick(sealed).filter(|segment| segment.replicas.len() > 1 && self.is_well_informed())?;
        let settled = |disk| {
            self.node_of(disk)
                .filter(|node| self.insides(*node).is_some_and(|node| node.copies.store().status(segment.id).is_none()))
        };
        let nodes: Vec<_> = segment.holders().map(settled).collect::<Option<_>>()?;
        let log = self.disk(nodes[0]).contents(&path(segment.id, "log"))?;
        let frames: Vec<_> = frames(&log).into_iter().map(|frame| frame.start).collect();
        (frames.len() >= nodes.len()).then_some(())?;
        for (node, frame) in nodes.into_iter().zip(frames.into_iter().rev()) {
            tracing::debug!("segment {} rots at byte {frame} on {}", segment.id, name(node));
            self.disk(node).flip_bit(&path(segment.id, "log"), frame + 9);
        }
        Some("every copy flipped")
    }
}
