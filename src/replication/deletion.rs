//! Deleting copies, and telling the control plane that they are gone.
//!
//! A node deletes a copy only on an order in its own metadata. It never deletes one because the metadata
//! does not mention it, since the metadata may merely be behind.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use waxwing_raft::Command;

use super::copies::{Copies, Deletion};
use crate::control::Control;

/// The most deletions that one command reports.
const DELETIONS_PER_COMMAND: usize = 256;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub(super) async fn delete_as_ordered(control: Arc<Control>, copies: Arc<Copies>) {
    let mut layout = control.layout();
    loop {
        let deletions = copies.delete_as_ordered(DELETIONS_PER_COMMAND);
        if deletions.is_empty() {
            _ = layout.changed().await;
            continue;
        }
        let mut removals = Vec::new();
        for Deletion { segment, serial, done } in deletions {
            match done.await {
                Ok(()) => removals.push((segment, serial)),
                Err(error) => tracing::warn!(%segment, %error, "a copy could not be deleted"),
            }
        }
        if removals.is_empty() {
            sleep(RETRY_PAUSE).await;
            continue;
        }
        let reported = control.propose_shared(Command::Deleted { disk: control.me, removals }).await;
        if reported.is_err() {
            sleep(RETRY_PAUSE).await;
        }
    }
}
