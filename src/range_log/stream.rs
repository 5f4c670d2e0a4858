//! What the queue must know about one appender's parts, to keep them in order and without gaps.

use parking_lot::Mutex;

/// An appender numbers its parts from 0, and shares this with each of them.
#[derive(Default)]
pub(super) struct Stream(Mutex<State>);

#[derive(Default)]
struct State {
    first_failed: Option<u64>,
    last_stored: Option<u64>,
    /// How many of its parts are in flight, and no longer hold up the rest of the queue.
    stragglers: usize,
}

impl Stream {
    pub fn note_failed(&self, number: u64) {
        let mut state = self.0.lock();
        state.first_failed = Some(state.first_failed.map_or(number, |first| first.min(number)));
    }

    pub fn note_stored(&self, number: u64) {
        let mut state = self.0.lock();
        state.last_stored = state.last_stored.max(Some(number));
    }

    /// Whether storing this part now would put it after a gap, or after a later part.
    pub fn forbids(&self, number: u64) -> bool {
        let state = self.0.lock();
        state.first_failed.is_some_and(|failed| failed < number) || state.last_stored > Some(number)
    }

    pub fn add_straggler(&self) {
        self.0.lock().stragglers += 1;
    }

    pub fn remove_straggler(&self) {
        self.0.lock().stragglers -= 1;
    }

    /// Until a straggler has its reply, nothing else of the stream can be sent, since it may yet fail.
    pub fn has_straggler(&self) -> bool {
        self.0.lock().stragglers > 0
    }
}
