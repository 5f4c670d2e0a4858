//! Waking only those who wait on the part of the metadata that has changed.
//!
//! A node may hold thousands of parked polls, and apply thousands of entries a second. If every entry woke
//! every poll, the work would be the product of the two. So each poll watches its own [`Subject`].

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::Subject;

/// A channel for each subject that is being watched, and for no other.
#[derive(Clone, Default)]
pub(super) struct Watchers(Arc<Mutex<BTreeMap<Subject, Channel>>>);

#[derive(Default)]
struct Channel {
    sender: watch::Sender<()>,
    /// Counted under the lock, as the sender's own count of receivers is not.
    watches: usize,
}

/// Tells of the changes to one subject. Make it before reading the metadata, so that none is missed.
pub struct Watch {
    watchers: Watchers,
    subject: Subject,
    receiver: watch::Receiver<()>,
}

impl Watchers {
    pub fn watch(&self, subject: Subject) -> Watch {
        let mut channels = self.0.lock();
        let channel = channels.entry(subject.clone()).or_default();
        channel.watches += 1;
        Watch { watchers: self.clone(), subject, receiver: channel.sender.subscribe() }
    }

    pub fn wake(&self, subjects: &[Subject]) {
        let channels = self.0.lock();
        for channel in subjects.iter().filter_map(|subject| channels.get(subject)) {
            channel.sender.send_replace(());
        }
    }

    pub fn wake_all(&self) {
        for channel in self.0.lock().values() {
            channel.sender.send_replace(());
        }
    }
}

impl Watch {
    /// Resolves once the subject may have changed since this last resolved, or since the watch was made.
    pub async fn changed(&mut self) {
        self.receiver.changed().await.expect("a channel outlives its watches");
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut channels = self.watchers.0.lock();
        let channel = channels.get_mut(&self.subject).expect("a channel outlives its watches");
        channel.watches -= 1;
        if channel.watches == 0 {
            channels.remove(&self.subject);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::TopicId;

    #[test]
    fn a_channel_lasts_exactly_as_long_as_its_last_watch() {
        let watchers = Watchers::default();
        let subject = Subject::Topic(TopicId(0));
        let first = watchers.watch(subject.clone());
        let mut second = watchers.watch(subject.clone());

        drop(first);
        watchers.wake(&[subject]);
        assert_eq!(second.changed().now_or_never(), Some(()));

        drop(second);
        assert!(watchers.0.lock().is_empty());
    }
}
