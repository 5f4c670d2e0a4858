//! The small files beside a log: markers and indexes, and the names of them all. An input lacks the final checksum.

use crate::files::{FileKind, Marker, disclose, enclose};
use crate::index::Index;
use crate::{Budget, End, Millis, Offset, Seek, SegmentId};

pub fn samples() -> Vec<Vec<u8>> {
    let mut index = Index::default();
    super::frames::runs().iter().for_each(|run| index.extend(run));
    let marker = |end, uncertain| Marker { segment: SegmentId(7), end, uncertain }.encode();
    let files = [marker(End::EMPTY, false), marker(index.end, true), index.encode(), Index::default().encode()];
    let bodies = files.map(|file| disclose(&file).expect("it was just enclosed").to_vec());
    bodies.into_iter().chain([b"00000000000000000007.log".to_vec()]).collect()
}

pub fn check(input: &[u8]) -> bool {
    let named = str::from_utf8(input).ok().and_then(FileKind::parse);
    if let Some((segment, part)) = named {
        assert_eq!(part.path(segment).strip_prefix("segments/").map(str::as_bytes), Some(input));
    }

    let mut file = enclose(input.to_vec());
    let marker = Marker::decode(&file);
    let index = Index::decode(&file);
    if let Ok(marker) = marker {
        assert_eq!(Marker::decode(&marker.encode()), Ok(marker));
    }
    if let Ok(index) = &index {
        assert_eq!(Index::decode(&index.encode()).as_ref(), Ok(index));
        let seeks = [Offset(0), index.end.offset].map(Seek::Offset).into_iter().chain([Seek::Time(Millis(1))]);
        for seek in seeks {
            let Some(span) = index.span_of_records(seek, Budget { records: 1, bytes: 1 }, index.end) else { continue };
            let bytes = span.bytes();
            assert!(bytes.start <= bytes.end && bytes.end <= index.end.bytes, "a read of {bytes:?}");
        }
    }

    let bit = crc32fast::hash(input) as usize % (file.len() * 8);
    file[bit / 8] ^= 1 << (bit % 8);
    assert!(Marker::decode(&file).is_err() && Index::decode(&file).is_err(), "a flipped bit passes");
    named.is_some() || marker.is_ok() || index.is_ok()
}
