//! What Kafka's clients have been told about one partition, which must never contradict itself.

use std::collections::BTreeMap;

#[derive(Default)]
pub struct Ledger {
    /// The value at each offset that has been acknowledged or read.
    values: BTreeMap<i64, String>,
    offsets: BTreeMap<String, i64>,
    /// No record that has been acknowledged or read lies at or past it.
    pub end: i64,
    pub acknowledged: u64,
    leaders: BTreeMap<i32, i32>,
    /// The last epoch that each node has named.
    epochs: BTreeMap<String, i32>,
    /// The greatest offset whose commit has been acknowledged, and the greatest that has been sent.
    pub committed: i64,
    pub offered: i64,
}

impl Ledger {
    pub fn note_record(&mut self, offset: i64, value: String) {
        assert_eq!(*self.offsets.entry(value.clone()).or_insert(offset), offset, "{value} is stored twice");
        assert_eq!(*self.values.entry(offset).or_insert(value.clone()), value, "offset {offset} has two values");
        self.end = self.end.max(offset + 1);
    }

    /// `leader` is -1 if the node knows of none.
    pub fn note_leader(&mut self, node: &str, epoch: i32, leader: i32) {
        let last = self.epochs.insert(node.to_owned(), epoch);
        assert!(last <= Some(epoch), "the epoch at {node} has fallen from {last:?} to {epoch}");
        if leader >= 0 {
            assert_eq!(*self.leaders.entry(epoch).or_insert(leader), leader, "epoch {epoch} has two leaders");
        }
    }

    /// A value is its producer's id and its sequence. Call it once the partition has been read to its end.
    pub fn audit(&self) {
        assert!(self.values.keys().copied().eq(0..self.end), "some offsets were never read");
        let mut next_sequences = BTreeMap::<&str, i32>::new();
        for value in self.values.values() {
            let (producer, sequence) = value.split_once(':').unwrap();
            let next = next_sequences.entry(producer).or_default();
            assert_eq!(sequence.trim().parse(), Ok(*next), "producer {producer} is out of order");
            *next += 1;
        }
    }

    pub fn changes_of_leader(&self) -> u64 {
        self.leaders.len().saturating_sub(1) as u64
    }
}
