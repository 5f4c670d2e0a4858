//! `waxwing inspect`: verifies and describes a stopped node's data, and changes nothing.
//!
//! Copies are judged by the code that recovery runs. The metadata in Raft's files says which topic each copy belongs to.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde::Serialize;
use waxwing::Identity;
use waxwing_raft::{Metadata, offline};
use waxwing_storage::disk::{Disk, LocalDisk, Open, is_about_bytes};
use waxwing_storage::{Condition, End, Inspected};

use super::output::{Output, Text, counted, size};

#[derive(Args)]
pub struct Inspect {
    /// The node's --data-dir
    dir: PathBuf,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Report {
    format: u32,
    name: String,
    /// In hex, as is the cluster's id: not every JSON reader keeps 64 bits of a number.
    disk: String,
    /// `None` if the node has never been in one.
    cluster: Option<String>,
    journal: &'static str,
    copies: Vec<Copy>,
    /// Every fault found, in words.
    damage: Vec<String>,
}

#[derive(Serialize)]
struct Copy {
    segment: u64,
    /// `None` if Raft's files are damaged, or do not have the segment.
    topic: Option<String>,
    range: Option<u32>,
    base_offset: Option<u64>,
    state: &'static str,
    uncertain: bool,
    /// `None` if the copy has no frame, or is damaged and nothing says where it ended.
    end_offset: Option<u64>,
    bytes: Option<u64>,
    checksum: Option<String>,
    damage: Option<String>,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        let report = Report::of(&self.dir).with_context(|| format!("cannot inspect {}", self.dir.display()))?;
        let shown = self.output.show(&report, Report::describe);
        // Before any error from printing, since a closed pipe counts as success.
        match &report.damage[..] {
            [] => shown,
            [only] => bail!("{} has damage: {only}", self.dir.display()),
            [first, rest @ ..] => bail!("{} has damage: {first}; and {} more", self.dir.display(), rest.len()),
        }
    }
}

impl Report {
    fn of(dir: &Path) -> Result<Self> {
        ensure!(dir.metadata()?.is_dir(), "it is a file, not a data directory");
        let disk = LocalDisk::open(dir)?;
        let identity = read_identity(&disk)?;
        let (journal, copies) = waxwing_storage::inspect(&disk, identity.disk.0)?;

        let (journal, fault) = match journal {
            Condition::Whole => ("whole", None),
            Condition::BadTail => ("bad_tail", Some("the journal's last write is torn or has rotted")),
            Condition::Lost => ("lost", Some("the journal is missing or corrupt")),
        };
        let mut damage = Vec::from_iter(fault.map(str::to_owned));
        let metadata = read_metadata(&disk, &mut damage)?;
        for copy in &copies {
            if let Some(fault) = &copy.damage {
                damage.push(format!("segment {}: {fault}", copy.segment));
            }
        }
        Ok(Self {
            format: identity.format().0.into(),
            name: identity.name,
            disk: hex(identity.disk.0),
            cluster: identity.cluster.map(|cluster| hex(cluster.0)),
            journal,
            copies: copies.into_iter().map(|copy| Copy::new(copy, &metadata)).collect(),
            damage,
        })
    }

    fn describe(&self, text: &mut Text) {
        text.row(&[&"node", &self.name]);
        text.row(&[&"disk", &self.disk]);
        text.row(&[&"cluster", &self.cluster.as_deref().unwrap_or("none yet")]);
        text.row(&[&"format", &self.format]);
        text.row(&[&"journal", &self.journal]);
        if !self.copies.is_empty() {
            text.heading("SEGMENT TOPIC RANGE STATE BASE END SIZE CHECKSUM");
        }
        for copy in &self.copies {
            let state = format!("{}{}", copy.state, if copy.uncertain { ", uncertain" } else { "" });
            let end = or_dash(copy.end_offset);
            let bytes = or_dash(copy.bytes.map(size));
            let checksum = or_dash(copy.checksum.as_ref());
            let topic = or_dash(copy.topic.as_ref());
            let range = or_dash(copy.range);
            let base = or_dash(copy.base_offset);
            text.row(&[&copy.segment, &topic, &range, &state, &base, &end, &bytes, &checksum]);
        }
        text.line("");
        self.damage.iter().for_each(|fault| text.line(fault));
        if self.damage.is_empty() {
            let bytes = self.copies.iter().filter_map(|copy| copy.bytes).sum();
            let segments = counted(self.copies.len() as u64, "segment");
            text.line(format!("no damage: verified {} of {segments}", size(bytes)));
        }
    }
}

impl Copy {
    fn new(copy: Inspected, metadata: &Metadata) -> Self {
        let segment = metadata.segment(copy.segment);
        let state = match copy {
            Inspected { damage: Some(_), .. } => "damaged",
            Inspected { settled: true, .. } => "settled",
            Inspected { fenced: true, .. } => "fenced",
            _ => "open",
        };
        let is_end_known = copy.damage.is_none() || copy.end != End::EMPTY;
        let end = is_end_known.then_some(copy.end);
        Self {
            segment: copy.segment.0,
            topic: segment.map(|segment| metadata.home_of(segment).0.name.clone()),
            range: segment.map(|segment| segment.range.0),
            base_offset: segment.map(|segment| segment.base.0),
            state,
            uncertain: copy.uncertain,
            end_offset: end.filter(|end| end.bytes > 0).map(|end| end.offset.0),
            bytes: end.map(|end| end.bytes),
            checksum: end.map(|end| hex(end.checksum)),
            damage: copy.damage,
        }
    }
}

fn read_identity(disk: &dyn Disk) -> Result<Identity> {
    if let Some(bytes) = disk.read_durable("identity")? {
        return Identity::parse(&bytes).map_err(anyhow::Error::msg);
    }
    match disk.list("segments") {
        Ok(names) if !names.is_empty() => bail!("it holds segments, but its identity file is missing"),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => bail!("it is not a node's data directory: it has no identity file"),
    }
}

/// Adds what is wrong with Raft's files to `damage`. The metadata is then empty.
fn read_metadata(disk: &dyn Disk, damage: &mut Vec<String>) -> Result<Metadata> {
    let faults_before = damage.len();
    for (path, check) in [("raft/log", check_raft_log(disk)), ("raft/snapshot", check_raft_snapshot(disk))] {
        let Err(fault) = check else { continue };
        // A file that may not be read is not damaged, and cannot be vouched for either.
        if fault.downcast_ref::<io::Error>().is_some_and(|error| !is_about_bytes(error)) {
            return Err(fault.context(format!("{path} cannot be checked")));
        }
        damage.push(format!("{path}: {fault}"));
    }
    if damage.len() == faults_before {
        match offline::read(disk) {
            Ok(heard) => return Ok(heard.metadata),
            Err(fault) => damage.push(fault.to_string()),
        }
    }
    Ok(Metadata::default())
}

fn check_raft_log(disk: &dyn Disk) -> Result<()> {
    ensure!(disk.open("raft/log", Open::Read)?.size()? > 0, "it is empty");
    Ok(())
}

fn check_raft_snapshot(disk: &dyn Disk) -> Result<()> {
    let image = disk.read_durable("raft/snapshot")?.context("it is missing")?;
    let is_sound = image.split_last_chunk().is_some_and(|(body, crc)| crc32fast::hash(body).to_le_bytes() == *crc);
    ensure!(is_sound, "it fails its checksum");
    Ok(())
}

fn or_dash(cell: Option<impl Display>) -> String {
    cell.map_or("-".into(), |cell| cell.to_string())
}

fn hex(number: u64) -> String {
    format!("{number:016x}")
}
