//! The Raft store of a node that has stopped: reading it without a change, and replacing it for a recovery.
//!
//! A replacement is first **staged** in a file of its own, which changes nothing. Installing it can be repeated after a
//! crash, since its last step renames that file. Every call blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use openraft::type_config::alias::LeaderIdOf;
use openraft::{EntryPayload, Membership, StoredMembership};
use waxwing_storage::Millis;
use waxwing_storage::disk::Disk;

use super::contents::{Contents, Header};
use super::database::Database;
use super::files::{DIR, LOG, SNAPSHOT, corrupt, within};
use super::snapshots::{decode_image, encode_image};
use crate::consensus::image::Image;
use crate::consensus::types::{LogId, SnapshotMeta, Types, Vote};
use crate::{DiskId, Metadata};

const STAGED: &str = "raft/recovered";

/// All that a node had heard.
pub struct Heard {
    pub metadata: Metadata,
    /// The time of the last command, if the log still has one.
    pub time: Option<Millis>,
}

/// Applies the whole log to the snapshot.
///
/// The log's last entries may never have been committed. But the stored commit point lags, and the node may have cut or
/// deleted copies by any of them. Each was a valid step from the state before it, so applying them all is safe.
pub fn read(disk: &dyn Disk) -> io::Result<Heard> {
    let (position, mut metadata) = read_image(disk, SNAPSHOT)?;
    let contents = Database::read_without_writing(disk).map_err(within(LOG))?;
    if position.last_log_id < contents.header.purged {
        return Err(corrupt(format!("{SNAPSHOT} ends before {LOG} begins")));
    }
    let mut time = None;
    for entry in contents.entries.into_values() {
        let EntryPayload::Normal(proposal) = entry.payload else { continue };
        let (now, commands) = proposal.decode()?;
        time = Some(now);
        if position.last_log_id.is_some_and(|covered| entry.log_id.index <= covered.index) {
            continue;
        }
        for command in commands {
            // A command that was rejected then is rejected now, and changes nothing.
            _ = metadata.apply(now, command);
        }
    }
    Ok(Heard { metadata, time })
}

/// Stores the state of a new group, whose only voter is the only member of `metadata`.
pub fn stage(disk: &dyn Disk, metadata: &Metadata, voter: DiskId) -> io::Result<()> {
    let address = metadata.members()[&voter].profile.peer.clone();
    let membership = Membership::new(vec![BTreeSet::from([voter])], BTreeMap::from([(voter, address)]));
    let first = Some(LogId::new(LeaderIdOf::<Types> { term: 1, node_id: voter }, 1));
    let last_membership = StoredMembership::new(first, membership.map_err(io::Error::other)?);
    let image = encode_image(&SnapshotMeta { last_log_id: first, last_membership }, metadata);
    disk.replace(STAGED, &[&image]).map_err(within(STAGED))
}

/// The metadata that has been staged and not yet installed, if there is any.
pub fn staged(disk: &dyn Disk) -> io::Result<Option<Metadata>> {
    match read_image(disk, STAGED) {
        Ok((_, metadata)) => Ok(Some(metadata)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Puts the staged state in the place of the log and the snapshot.
pub fn install_staged(disk: &dyn Disk) -> io::Result<()> {
    let (position, _) = read_image(disk, STAGED)?;
    let last = position.last_log_id;
    let vote = last.map(|last| Vote { leader_id: last.leader_id, committed: true });
    let contents = Contents { header: Header { vote, purged: last, committed: last }, entries: BTreeMap::new() };
    Database::replace(disk, &contents).and_then(Database::close).map_err(within(LOG))?;
    disk.rename(STAGED, SNAPSHOT)?;
    disk.sync_dir(DIR)
}

fn read_image(disk: &dyn Disk, path: &'static str) -> io::Result<(SnapshotMeta, Metadata)> {
    let read = || decode_image(&Image::of(disk.open_uncached(path)?)?.read_all()?);
    read().map_err(within(path))
}
