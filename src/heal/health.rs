//! The counts and samples behind `waxwing cluster status`. Collecting them changes nothing.

use waxwing_raft::DiskId;

use super::blocked::{BlockedRanges, trouble};
use super::census::{Census, Copies};
use super::cluster::Cluster;
use super::observation::Horizon;
use super::seams::Seams;
use crate::api::Trouble;
use crate::control::operator::SurveyReport;
use crate::peer::Live;

/// The most unreadable segments that are listed, and the most that await repair.
const MAX_SAMPLES: usize = 100;

pub(super) async fn survey(cluster: &Cluster<impl Seams>, blocked_ranges: &BlockedRanges) -> SurveyReport {
    let horizon = Horizon::of(&cluster.seams.metadata());
    let reports = cluster.reports(cluster.seams.applied()).await;

    let metadata = cluster.seams.metadata();
    let census = Census::new(cluster, &metadata, &reports);
    let mut health = count_copies(&census, &cluster.seams.live());

    // The reports cannot speak for a segment that was sealed while they were on their way, so it counts as unsettled.
    health.unsettled += horizon.count_sealed_since(&metadata) as u64;

    // The ranges that take no writes are listed ahead of the segments that cannot be read.
    let unreadable = std::mem::replace(&mut health.blocked, blocked_ranges.still_blocked(&metadata));
    health.blocked.extend(unreadable);
    health
}

fn count_copies(census: &Census<'_>, live: &Live) -> SurveyReport {
    let mut health = SurveyReport::default();
    let unsealed = census.metadata.unsealed().map(|segment| census.copies_of(segment));
    for copies in census.exceptions().chain(unsealed) {
        let wanted = copies.wanted;
        let whole = copies.whole().count();
        let unsettled = copies.unsettled().count();
        health.unsettled += unsettled as u64;
        if whole < wanted {
            health.under_replicated += 1;
        }

        // A sick node may give no report, and still serve reads.
        let may_serve_reads = |disk: &DiskId| live.contains_key(disk) && !census.has_reported(*disk);
        if copies.is_unreadable() && !copies.conditions.keys().any(may_serve_reads) {
            let summary = "no whole copy can be read; if none ever will, see `waxwing cluster force-seal`";
            add_sample(&mut health.blocked, census, &copies, summary);
        } else if whole < wanted || unsettled > 0 {
            let summary = match whole < wanted {
                true => format!("{whole} of the {wanted} copies that it should have are known to be whole"),
                false => "it has its copies, and they are being settled".to_owned(),
            };
            add_sample(&mut health.repairs, census, &copies, &summary);
        }
    }
    health
}

fn add_sample(samples: &mut Vec<Trouble>, census: &Census<'_>, copies: &Copies<'_>, summary: &str) {
    if samples.len() < MAX_SAMPLES {
        let reason = format!("{summary}: {}", copies.describe(census.metadata));
        samples.push(trouble(census.metadata, copies.segment, reason));
    }
}
