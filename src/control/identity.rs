//! The `identity` file: whose directory this is.
//!
//! It is one line of JSON and a line with that line's checksum. It is written last when a directory
//! is made, so a directory that has it has everything else, and one that lacks a part has lost it.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};
use waxwing_raft::{DiskId, Format};
use waxwing_storage::disk::Disk;

use crate::peer::ClusterId;

const PATH: &str = "identity";

/// The name and the peer address of each founder.
pub(crate) type Founders = BTreeMap<DiskId, (String, String)>;

/// What the file says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// The cluster's format, so that a release which cannot read the directory says so. 1 while it is blank.
    format: u32,
    /// The node's name.
    pub name: String,
    /// The id by which the cluster knows this directory.
    pub disk: DiskId,
    /// `None` while the directory is blank.
    pub cluster: Option<ClusterId>,
    /// Empty on a node that joined later.
    pub founders: Founders,
}

impl Identity {
    pub(crate) fn blank(name: String, disk: DiskId) -> Self {
        Self { format: Format::ONE.0.into(), name, disk, cluster: None, founders: Founders::new() }
    }

    /// The format that the directory is in.
    pub fn format(&self) -> Format {
        Format(self.format.try_into().unwrap_or(u8::MAX))
    }

    pub(crate) fn set_format(&mut self, format: Format) {
        self.format = format.0.into();
    }

    /// `None` for a directory that holds no node's data. One that has never been in a cluster has no copies.
    pub(crate) fn read(disk: &dyn Disk) -> io::Result<Option<Self>> {
        let identity =
            disk.read_durable(PATH)?.map(|bytes| Self::parse(&bytes)).transpose().map_err(io::Error::other)?;
        disk.sync_dir("")?;
        if identity.as_ref().is_some_and(|identity| identity.cluster.is_some()) {
            return Ok(identity);
        }
        // A first start that was cut short leaves files too, but no copies.
        match disk.list("segments") {
            Ok(names) if !names.is_empty() => {
                Err(io::Error::other("it holds segments, but its identity file is missing or names no cluster"))
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(identity),
        }
    }

    /// Reads the file's bytes, or says what is wrong with them.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let corrupt = || "its identity file is corrupt".to_owned();
        let mut lines = str::from_utf8(bytes).map_err(|_| corrupt())?.lines();
        let json = lines.next().filter(|json| lines.next() == Some(&checksum(json))).ok_or_else(corrupt)?;
        let Versioned { format } = serde_json::from_str(json).map_err(|_| corrupt())?;
        if format > Format::LATEST.0.into() {
            let latest = Format::LATEST;
            return Err(format!(
                "it has format {format}, and this release reads up to format {latest}: run a newer one"
            ));
        }
        serde_json::from_str(json).map_err(|_| corrupt())
    }

    pub(crate) fn write(&self, disk: &dyn Disk) -> io::Result<()> {
        let json = serde_json::to_string(self)?;
        disk.replace(PATH, &[format!("{json}\n{}\n", checksum(&json)).as_bytes()])
    }
}

fn checksum(json: &str) -> String {
    format!("{:08x}", crc32fast::hash(json.as_bytes()))
}

#[cfg(test)]
mod tests {
    use waxwing_storage::disk::SimDisk;

    use super::*;

    #[test]
    fn an_identity_that_has_rotted_or_is_from_a_newer_format_is_refused() {
        let disk = SimDisk::new(1);
        let identity = Identity::blank("n1".into(), DiskId(7));
        assert_eq!(Identity::read(&disk).unwrap(), None);
        identity.write(&disk).unwrap();
        let disk = disk.power_cut();
        assert_eq!(Identity::read(&disk).unwrap().as_ref(), Some(&identity));
        disk.flip_bit(PATH, 20);
        assert!(Identity::read(&disk).unwrap_err().to_string().contains("corrupt"));
        Identity { format: 3, ..identity }.write(&disk).unwrap();
        assert!(Identity::read(&disk).unwrap_err().to_string().contains("format 3"));
    }

    #[test]
    fn a_directory_with_segments_is_never_taken_for_a_blank_one() {
        let disk: &dyn Disk = &SimDisk::new(0);
        disk.create_dir("segments").and_then(|()| disk.replace("segments/1.log", &[])).unwrap();
        assert!(Identity::read(disk).is_err());
        Identity::blank("n1".into(), DiskId(1)).write(disk).unwrap();
        assert!(Identity::read(disk).is_err());
    }
}
