//! A store's settings, and the bounds that follow from the size of its journal.

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The size of the journal's log. The other bounds are fractions of it.
    pub journal_bytes: u64,
    /// Any number that producers cannot guess, the same at every start.
    pub salt: u64,
}

impl Options {
    /// When one group appends this much to a copy, the bytes go to the copy's own file and are written only once.
    pub(super) fn large_group(self) -> usize {
        (self.journal_bytes / 256) as usize
    }

    /// A tail this long moves to the copy's file. Appends wait for that write, so it is kept short.
    pub(super) fn long_tail(self) -> usize {
        (self.journal_bytes / 128) as usize
    }

    /// The bound on all tails together, and so on a checkpoint.
    pub(super) fn all_tails(self) -> usize {
        (self.journal_bytes / 4) as usize
    }

    /// Enough space to file every tail, write a checkpoint, and keep the control plane going.
    pub(super) fn reserve(self) -> u64 {
        self.journal_bytes / 4 * 3
    }
}
