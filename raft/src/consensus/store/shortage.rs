//! Waiting out a lack of space, descriptors or memory. openraft takes every storage error as final, so
//! it is told of none of these, and sees only a slow disk.

use std::io;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;
use waxwing_storage::disk;

/// Held by whatever may still touch the disk, so that its sender can wait for the last to let go.
/// The sender marks it changed at shutdown, which ends any wait for a shortage to pass.
pub(super) type InUse = watch::Receiver<()>;

const RETRY_DELAY: Duration = Duration::from_millis(250);

pub(super) fn is_shortage(error: &io::Error) -> bool {
    disk::is_shortage(error) || disk::is_out_of_space(error)
}

/// Repeats `attempt` until it meets no shortage, or the node shuts down.
///
/// Each attempt must write a new file. After a failed fsync, a second one on the same file could
/// succeed although the bytes are gone.
pub(super) async fn outlast<T, F>(path: &str, mut in_use: InUse, mut attempt: impl FnMut() -> F) -> io::Result<T>
where
    F: Future<Output = io::Result<T>>,
{
    let mut has_failed = false;
    loop {
        let shortage = match attempt().await {
            Ok(value) if has_failed => {
                tracing::info!("{path} can be written again");
                return Ok(value);
            }
            Err(error) if is_shortage(&error) => error,
            result => return result,
        };
        if !has_failed {
            tracing::warn!(error = %shortage, "{path} cannot be written; this node keeps trying");
            has_failed = true;
        }
        let is_shutting_down = timeout(RETRY_DELAY, in_use.changed()).await.is_ok();
        if is_shutting_down {
            return Err(shortage);
        }
    }
}
