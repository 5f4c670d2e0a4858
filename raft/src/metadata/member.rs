//! The nodes of the cluster.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use waxwing_storage::SegmentId;

use super::Metadata;
use super::ids::{BootId, DiskId};
use super::rejection::{CommandResult, Rejection, require};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub profile: Profile,
    /// `None` until the node first registers.
    pub boot: Option<BootId>,
    pub draining: bool,
    /// The sealed segments that list this node, and their total size.
    pub copies: u64,
    pub bytes: u64,
    /// Copies that the node must delete, each with a serial number. Nothing else lets it delete one.
    pub removals: BTreeMap<SegmentId, u64>,
}

/// What a node says about itself at each boot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub peer: String,
    pub http: String,
    pub labels: BTreeMap<String, String>,
    pub version: String,
}

impl Metadata {
    pub fn members(&self) -> &BTreeMap<DiskId, Member> {
        &self.members
    }

    pub fn member_named(&self, name: &str) -> Option<DiskId> {
        self.members.iter().find(|(_, member)| member.name == name).map(|(disk, _)| *disk)
    }

    /// What to call a node in a message.
    pub fn name_of(&self, disk: DiskId) -> &str {
        self.members.get(&disk).map_or("(a removed node)", |member| &member.name)
    }

    pub fn retired(&self) -> impl Iterator<Item = DiskId> {
        self.retired.iter().copied()
    }

    pub fn is_retired(&self, disk: DiskId) -> bool {
        self.retired.contains(&disk)
    }

    /// Whether `disk` has been told to delete its copy of `segment`, and has not yet said that it did.
    pub fn is_removing(&self, disk: DiskId, segment: SegmentId) -> bool {
        self.members.get(&disk).is_some_and(|member| member.removals.contains_key(&segment))
    }

    fn require_member(&self, disk: DiskId) -> CommandResult {
        require(!self.is_retired(disk), Rejection::Retired)?;
        require(self.members.contains_key(&disk), Rejection::NotFound)
    }

    fn member_mut(&mut self, disk: DiskId) -> Result<&mut Member, Rejection> {
        self.require_member(disk)?;
        self.members.get_mut(&disk).ok_or(Rejection::NotFound)
    }

    pub(super) fn found(&mut self, founders: BTreeMap<DiskId, (String, String)>) -> CommandResult {
        require(self.members.is_empty(), Rejection::Superseded)?;
        for (disk, (name, peer)) in founders {
            self.enrol(disk, name, peer);
        }
        Ok(())
    }

    pub(super) fn join(&mut self, disk: DiskId, name: String, peer: String) -> CommandResult {
        require(!self.members.is_empty(), Rejection::Superseded)?;
        require(!self.is_retired(disk), Rejection::Retired)?;
        if !self.members.contains_key(&disk) {
            require(self.member_named(&name).is_none(), Rejection::NameTaken)?;
            self.enrol(disk, name, peer);
        }
        Ok(())
    }

    fn enrol(&mut self, disk: DiskId, name: String, peer: String) {
        let profile = Profile { peer, ..Profile::default() };
        self.members.insert(disk, Member { name, profile, ..Member::default() });
        self.rebuild_index();
    }

    pub(super) fn boot(
        &mut self,
        disk: DiskId,
        previous: Option<BootId>,
        boot: BootId,
        profile: Profile,
    ) -> CommandResult {
        let member = self.member_mut(disk)?;
        require(member.boot == previous, Rejection::Superseded)?;
        member.boot = Some(boot);
        member.profile = profile;
        Ok(())
    }

    pub(super) fn drain(&mut self, disk: DiskId, draining: bool) -> CommandResult {
        self.member_mut(disk)?.draining = draining;
        Ok(())
    }

    /// How many times a member's drain has been begun or cancelled.
    pub fn drain_changes(&self, disk: DiskId) -> u64 {
        self.added.drain_changes.get(&disk).copied().unwrap_or(0)
    }

    pub(super) fn change_drain(&mut self, disk: DiskId, changes: u64, draining: bool) -> CommandResult {
        self.require_member(disk)?;
        require(changes == self.drain_changes(disk), Rejection::Superseded)?;
        self.added.drain_changes.insert(disk, changes + 1);
        self.drain(disk, draining)
    }

    /// An unsealed segment goes on naming the disk, since its quorums were counted with it.
    pub(super) fn retire(&mut self, disk: DiskId) -> CommandResult {
        self.require_member(disk)?;
        require(self.members.len() > 1, Rejection::Invalid)?;
        self.members.remove(&disk);
        self.retired.insert(disk);
        self.added.drain_changes.remove(&disk);
        for segment in self.segments.values_mut().filter(|segment| segment.seal().is_some() && segment.involves(disk)) {
            segment.replicas.retain(|replica| *replica != disk);
            segment.incoming.take_if(|incoming| *incoming == disk);
            segment.revision += 1;
        }
        self.rebuild_index();
        Ok(())
    }

    pub(super) fn retire_after(
        &mut self,
        disk: DiskId,
        retired: usize,
        checked_below: Option<SegmentId>,
    ) -> CommandResult {
        self.require_member(disk)?;
        require(retired == self.retired.len(), Rejection::Superseded)?;
        if let Some(first_unchecked) = checked_below {
            let holds_unchecked = self.segments_from(first_unchecked).any(|segment| segment.involves(disk));
            require(!holds_unchecked, Rejection::Superseded)?;
        }
        self.retire(disk)
    }

    pub(super) fn order_removal(&mut self, disk: DiskId, segment: SegmentId) {
        let serial = self.next_serial();
        if let Some(member) = self.members.get_mut(&disk) {
            member.removals.insert(segment, serial);
        }
    }

    pub(super) fn deleted(&mut self, disk: DiskId, removals: &[(SegmentId, u64)]) -> CommandResult {
        let pending = &mut self.member_mut(disk)?.removals;
        for (segment, serial) in removals {
            if pending.get(segment) == Some(serial) {
                pending.remove(segment);
            }
        }
        Ok(())
    }
}
