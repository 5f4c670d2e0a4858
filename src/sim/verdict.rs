//! What must hold once faults have stopped.

use std::collections::BTreeSet;
use std::time::Duration;

use waxwing_storage::{End, Run, SegmentId};

use super::cluster::{Cluster, LIVENESS_BOUND};
use super::damage::path;
use super::model::{Model, Progress};
use crate::api::{Code, ReadOptions, Start};

impl Cluster {
    /// Waits until the cluster says that it is whole, and its disks agree. `step` runs it meanwhile.
    #[track_caller]
    pub fn await_healed(&mut self, mut step: impl FnMut(&mut Self) -> bool) {
        let deadline = self.now() + LIVENESS_BOUND;
        loop {
            let pause = self.now() + Duration::from_millis(200);
            while !step(self) || self.now() < pause {
                assert!(self.now() < deadline + Duration::from_secs(1), "the operator's changes did not finish");
            }
            let flaw = self.disk_flaw().or_else(|| self.reported_flaw()).or_else(|| self.unready_node());
            match flaw.or_else(|| self.disk_flaw()) {
                None => return,
                Some(flaw) => {
                    assert!(self.now() < deadline, "the cluster did not heal: {flaw}\n{:?}", self.reported_flaw())
                }
            }
        }
    }

    pub fn reported_flaw(&mut self) -> Option<String> {
        let up = self.machines.up().len();
        let through = self.dice.pick(self.machines.up()).unwrap_or(0);
        let status = self.call(through, async |broker| broker.cluster.status().await);
        let is_whole = status.as_ref().and_then(|status| status.as_ref().ok()).is_some_and(|status| {
            let all_serve =
                status.nodes.iter().all(|node| node.alive) && status.nodes.len() == up && status.leader.is_some();
            all_serve && status.under_replicated + status.unsettled == 0 && status.blocked.is_empty()
        });
        (!is_whole).then(|| format!("{status:?}"))
    }

    fn unready_node(&mut self) -> Option<String> {
        self.machines.up().into_iter().find_map(|node| {
            let readiness = self.call(node, async |broker| broker.readiness());
            (readiness != Some(Ok(()))).then(|| format!("n{node} is not ready: {readiness:?}"))
        })
    }

    /// Every sealed segment must have its full count of identical, settled copies, and no others.
    fn disk_flaw(&self) -> Option<String> {
        let metadata = self.metadata(Clone::clone);
        let mut expected = BTreeSet::new();
        for segment in metadata.segments_from(SegmentId(0)) {
            // A recovery leaves these to stand for records that it did not have.
            if segment.lost && segment.replicas.is_empty() {
                continue;
            }
            let wanted = metadata.wanted(&metadata.home_of(segment).0.settings);
            if segment.replicas.len() != wanted {
                return Some(format!("{segment:?} does not have {wanted} replicas"));
            }
            for node in segment.replicas.iter().filter_map(|disk| self.node_of(*disk)) {
                expected.insert((node, path(segment.id, "")));
                let (Some(seal), disk) = (segment.seal(), self.disk(node)) else { continue };
                let end = disk
                    .contents(&path(segment.id, "log"))
                    .map(|log| Run::verify(End::EMPTY, log.into()).map(|run| run.to()));
                if end != Some(Ok(seal)) || disk.contents(&path(segment.id, "settled")).is_none() {
                    return Some(format!("n{node} has {end:?}, or no settled marker, for {segment:?}"));
                }
            }
        }
        let files = self
            .machines
            .up()
            .into_iter()
            .flat_map(|node| self.disk(node).paths().into_iter().map(move |path| (node, path)));
        let stem = path(SegmentId(0), "").len();
        let mut strays = files.filter(|(node, file)| {
            file.starts_with("segments/") && !expected.contains(&(*node, file[..stem].to_owned()))
        });
        strays.next().map(|(node, file)| format!("n{node} still has {file}"))
    }

    /// Reads a topic from its start through one node, and checks that all that was acknowledged is there.
    #[track_caller]
    pub fn read_back(&mut self, node: usize, topic: &'static str, model: &mut Model) {
        let mut progress = Progress::default();
        let mut start = Start::Earliest;
        loop {
            let options = ReadOptions::from(start.clone());
            let page = self
                .call(node, async move |broker| broker.pages.read(topic, &options).await)
                .expect("the node stays up");
            let start_of = |range: u32| {
                self.metadata(|metadata| metadata.topic_named(topic).unwrap().ranges[range as usize].start.0)
            };
            match page {
                Ok(page) if page.frames.is_empty() => return progress.caught_up(&model.ends, start_of),
                Ok(page) => {
                    progress.follow(model, &page.frames, start_of);
                    start = Start::Cursor(page.cursor);
                }
                Err(error) if error.code == Code::CursorExpired => {
                    (progress, start) = (Progress::default(), Start::Earliest)
                }
                Err(error) => panic!("a healed cluster does not serve a read: {error:?}"),
            }
        }
    }
}
