//! A topic's checkpoint: a short text in which the program that fills the topic notes how far it has come.
//!
//! A producer's last sequence does that too, but the cluster forgets a producer that has long been silent.

use serde::{Deserialize, Serialize};

use super::Metadata;
use super::ids::TopicId;
use super::rejection::{CommandResult, Rejection, require};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// It rises by one each time that the checkpoint is saved, so two writers cannot both go on.
    pub revision: u64,
    pub state: String,
}

impl Metadata {
    /// Revision 0, with no state, until one has been saved.
    pub fn checkpoint(&self, topic: TopicId) -> Checkpoint {
        self.added.checkpoints.get(&topic).cloned().unwrap_or_default()
    }

    pub(super) fn save_checkpoint(&mut self, topic: TopicId, new: Checkpoint) -> CommandResult {
        require(self.topics.contains_key(&topic), Rejection::NotFound)?;
        let old = self.checkpoint(topic);
        let is_repeat = new == old;
        require(is_repeat || new.revision == old.revision + 1, Rejection::Superseded)?;
        self.added.checkpoints.insert(topic, new);
        Ok(())
    }
}
