//! Telling the heal coordinator which of this node's copies need it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use waxwing_storage::{End, Health, SegmentId};

use super::primaries::Primaries;
use super::settling::{Settler, Unsettled};
use crate::control::Control;
use crate::peer::request;

/// Asks for a node's [`Report`], once it has applied this much of the metadata.
#[derive(Serialize, Deserialize)]
pub(crate) struct Inquire {
    pub applied: u64,
}
request!(Inquire on Control => Option<Report>);

/// A node's exceptions. Making it changes nothing, and costs nothing for copies that are well.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Report {
    /// Unsealed segments whose primary this is, and whose copy here is fenced.
    pub fenced: BTreeSet<SegmentId>,
    /// Unsealed segments that this node leads but cannot commit.
    pub stalled: BTreeSet<SegmentId>,
    /// Copies that are failed, uncertain or damaged; of sealed segments, only the damaged.
    pub failed: BTreeSet<SegmentId>,
    /// The other copies of sealed segments that are not settled, with their ends.
    pub unsettled: BTreeMap<SegmentId, End>,
}

struct Reporter {
    control: Arc<Control>,
    settler: Arc<Settler>,
    primaries: Arc<Primaries>,
}

pub(super) fn serve(control: &Arc<Control>, settler: &Arc<Settler>, primaries: &Arc<Primaries>) {
    let reporter = Reporter { control: control.clone(), settler: settler.clone(), primaries: primaries.clone() };
    control.peers.handle(&Arc::new(reporter), |reporter, Inquire { applied }| async move {
        reporter.control.catch_up_to(applied).await.ok()?;
        Some(reporter.report())
    });
}

impl Reporter {
    fn report(&self) -> Report {
        let mut report = Report::default();
        for Unsettled { segment, seal, primary, copy } in self.settler.unsettled() {
            if seal.is_none() {
                if copy.fenced && primary == self.control.me {
                    report.fenced.insert(segment);
                }
                if copy.health != Health::Sound {
                    report.failed.insert(segment);
                }
            } else if copy.health == Health::Damaged {
                report.failed.insert(segment);
            } else {
                report.unsettled.insert(segment, copy.end);
            }
        }
        report.stalled.extend(self.primaries.stalled());
        report
    }
}
