//! Finding out that a key may have been deleted behind a reader's back.
//!
//! Suppose that a key has a record at offset 5, and a reader's cursor stands at 6. The key is deleted at offset 8, and
//! compaction removes first the record and later the tombstone. A read from 6 now finds nothing, as if nothing had changed.

use bytes::Bytes;
use tokio::time::Instant;
use waxwing_storage::Offset;

use super::catalog::topic_in;
use super::cursor::Cursor;
use super::key_space::key_point;
use super::read::{Pager, Searched};
use crate::api::{Code, Error};

impl Pager {
    /// Call it once a search from `cursor` has found no record of the key. It fails if there may have been a tombstone.
    pub(super) async fn check_no_deletion_missed(
        &self,
        cursor: &Cursor,
        key: &Bytes,
        deadline: Instant,
    ) -> Result<(), Error> {
        // A tombstone goes only after all its key's earlier records. So a key that has any has lost no tombstone.
        if self.has_swept_past(cursor, key)? && !self.has_a_record(cursor, key, deadline).await? {
            return Err(unknowable(Code::CursorExpired));
        }
        Ok(())
    }

    fn has_swept_past(&self, cursor: &Cursor, key: &[u8]) -> Result<bool, Error> {
        let metadata = self.catalog.control.metadata();
        let topic = topic_in(&metadata, cursor.topic)?;
        let Some(compaction) = metadata.compaction(topic.id) else { return Ok(false) };
        let (first, offset) = cursor.only_position();
        let point = key_point(key);
        let mut later = topic.ranges.iter().filter(|range| range.id > first && range.keys.contains(point));
        Ok(compaction.swept.get(first) > offset || later.any(|range| compaction.swept.get(range.id) > Offset(0)))
    }

    async fn has_a_record(&self, cursor: &Cursor, key: &Bytes, deadline: Instant) -> Result<bool, Error> {
        let mut earliest = self.starts.earliest(cursor.topic)?;
        earliest.narrow_to_key(topic_in(&self.catalog.control.metadata(), cursor.topic)?, key_point(key))?;
        match self.search(earliest, key, deadline).await {
            Ok(Searched::Found) => Ok(true),
            Ok(Searched::NoneUpTo(_)) | Err(Error { cursor: Some(_), .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

pub(super) fn unknowable(code: Code) -> Error {
    let detail =
        "some records past the cursor are gone, so the key may have changed; read the key again from the start";
    Error::new(code, detail)
}
