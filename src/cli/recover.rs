//! `waxwing recover`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use waxwing::recovery::{self, Consent, RangeReport, Report, Stage};

use super::output::{Output, Text, counted, list, quoted};

#[derive(Args)]
pub struct Recover {
    /// The --data-dir of a node that has been stopped
    dir: PathBuf,
    /// Go ahead. Without this it only reports what the node holds and what may be lost
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    output: Output,
}

impl Recover {
    pub async fn run(self) -> Result<()> {
        let consent = if self.yes { Consent::Given } else { Consent::NotYet };
        let mut shown = Ok(());
        let show_first = |report: &Report| {
            if !self.output.json {
                shown = self.output.show(report, describe);
            }
        };
        let recovered = recovery::recover(&self.dir, consent, show_first).await;
        let report = recovered.with_context(|| format!("cannot recover {}", self.dir.display()))?;
        shown?;
        self.output.show(&report, |report, text| self.describe_next_step(report, text))
    }

    fn describe_next_step(&self, report: &Report, text: &mut Text) {
        let dir = self.dir.to_string_lossy();
        let dir = quoted(&dir);
        text.line("");
        match report.stage {
            Stage::Planned => {
                text.line("Nothing has changed. If enough of the old nodes can be brought back, that loses nothing.");
                text.line(format_args!("If not, run `waxwing recover {dir} --yes`, on one survivor only."));
            }
            Stage::Interrupted => {
                text.line(format_args!("A recovery was interrupted. Finish it with `waxwing recover {dir} --yes`."));
            }
            Stage::Done => {
                let cluster = report.cluster.as_deref().unwrap_or_default();
                text.line(format_args!("{} is now a cluster of one, with the id {cluster}.", report.node));
                text.line("Start it as before. Other nodes join it with --join and an empty data directory.");
                text.line("Until they have, every record is on this one disk, and new ones are acknowledged there.");
            }
        }
    }
}

fn describe(report: &Report, text: &mut Text) {
    text.row(&[&"node", &report.node]);
    text.row(&[&"former cluster", &report.former_cluster]);
    text.row(&[&"last heard", &report.last_heard.as_deref().unwrap_or("unknown")]);
    text.row(&[&"tokens", &list(&report.tokens)]);
    text.heading("TOPIC RECORDS KNOWN-LOST");
    for topic in &report.topics {
        let uncopied = topic.ranges.iter().filter(|range| range.uncopied).count() as u64;
        let lost = match uncopied {
            0 => topic.lost_records.to_string(),
            _ => format!("{}, and the whole unsealed segment of {}", topic.lost_records, counted(uncopied, "range")),
        };
        text.row(&[&topic.name, &topic.records, &lost]);
    }
    text.heading("TOPIC RANGE START END LAST-RECORD LOST MAY-BE-LOST");
    for topic in &report.topics {
        for range in &topic.ranges {
            describe_range(&topic.name, range, text);
        }
    }
    text.line("");
    text.line("Also lost is whatever went into a topic, range or segment that was made after the node last heard.");
    text.line("A token that was revoked after that is valid again, and a topic that was deleted is back.");
    if !report.damaged_segments.is_empty() {
        text.line(format_args!(
            "The copies of these segments are damaged, and are cut at the damage, so copy the directory first: {}",
            list(&report.damaged_segments)
        ));
    }
}

fn describe_range(topic: &str, range: &RangeReport, text: &mut Text) {
    let last_record = range.last_append_time.as_deref().unwrap_or("-");
    let lost = list(range.lost.iter().map(|gap| format!("{}..{}", gap.from, gap.to)));
    let in_doubt = match (range.open, range.uncopied) {
        (false, _) => "-".into(),
        (true, false) => format!("from {} on", range.end_offset),
        (true, true) => format!("from {} on: this node had no copy", range.end_offset),
    };
    text.row(&[&topic, &range.range, &range.start_offset, &range.end_offset, &last_record, &lost, &in_doubt]);
}
