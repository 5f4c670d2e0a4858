//! A page of records as the broker gives it: still in stored frames, for each protocol to encode in its own way.

use std::collections::BTreeMap;

use waxwing_storage::Frame;

use super::budget::Permit;
use super::cursor::Cursor;
use crate::peer::ClusterId;

pub(crate) struct FramePage {
    /// They hold exactly the page's records.
    pub frames: Vec<Frame>,
    /// Where the next page starts.
    pub cursor: String,
    /// It is empty, though the reader has not caught up.
    pub more: bool,
    /// For a group's poll: the ranges leased to the member.
    pub ranges: Option<Vec<u32>>,
    /// Its share of the budget for pages, to be held until it has been sent.
    pub permit: Option<Permit>,
    pub(super) cluster: ClusterId,
    /// The cursor as it stood before certain frames, by their index: before the first, and wherever it
    /// went on from a range to that range's children.
    pub(super) waypoints: BTreeMap<usize, Cursor>,
}

impl FramePage {
    /// The cursor after each record, in order.
    pub fn cursor_after_each_record(&self) -> impl Iterator<Item = String> {
        let mut cursor = self.waypoints[&0].clone();
        self.frames.iter().enumerate().flat_map(move |(index, frame)| {
            if let Some(waypoint) = self.waypoints.get(&index) {
                cursor.clone_from(waypoint);
            }
            let mut inside = cursor.clone();
            cursor.positions.insert(frame.label.range, frame.end());
            (1..=frame.batch.count()).map(move |read| {
                inside.positions.insert(frame.label.range, frame.label.first.plus(read));
                inside.encode(self.cluster)
            })
        })
    }
}
