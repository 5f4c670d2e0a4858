//! Reading and saving a topic's checkpoint.

use waxwing_raft::{self as raft, Command, Rejection};

use super::catalog::Catalog;
use super::errors::topic_deleted;
use crate::api::{Checkpoint, Code, Error};

/// Enough for a cursor over the most ranges that a topic can have, several times over.
const MAX_STATE_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub(crate) struct Checkpoints {
    catalog: Catalog,
}

impl Checkpoints {
    pub(super) fn new(catalog: Catalog) -> Self {
        Self { catalog }
    }

    pub async fn get(&self, topic: &str) -> Result<Checkpoint, Error> {
        self.catalog.catch_up().await?;
        let topic = self.catalog.find_topic(topic).await?;
        let raft::Checkpoint { revision, state } = self.catalog.control.metadata().checkpoint(topic);
        Ok(Checkpoint { revision, state })
    }

    pub async fn save(&self, topic: &str, Checkpoint { revision, state }: Checkpoint) -> Result<(), Error> {
        if state.len() > MAX_STATE_BYTES {
            let detail = format!("the state has {} bytes, and a checkpoint holds {MAX_STATE_BYTES}", state.len());
            return Err(Error::new(Code::RequestTooLarge, detail));
        }
        let topic = self.catalog.find_topic(topic).await?;
        self.catalog.require_format_2("a checkpoint").await?;
        let checkpoint = raft::Checkpoint { revision, state };
        match self.catalog.control.propose_shared(Command::SaveCheckpoint { topic, checkpoint }).await? {
            Ok(()) => Ok(()),
            Err(Rejection::NotFound) => Err(topic_deleted()),
            Err(_) => {
                let present = self.catalog.control.metadata().checkpoint(topic).revision;
                let detail = format!("the checkpoint is at revision {present}, so it cannot be saved as {revision}");
                Err(Error::new(Code::CheckpointConflict, detail))
            }
        }
    }
}
