//! The body of the fuzz target for cursors. An input is a cursor's bytes without the checksum, which anyone can forge.

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use waxwing_raft::{BootId, Closing, Command, DiskId, Metadata, Placement, Profile, Settings, Topic, TopicId};
use waxwing_storage::{End, Millis, Offset, RangeId, SegmentId};

use super::cursor::{Cursor, Scope, checksum};
use crate::api::Code;
use crate::peer::ClusterId;

const CLUSTER: ClusterId = ClusterId(7);

/// Range 0 has expired, and was split into 1 and 2, which were merged into 3.
static TOPIC: LazyLock<Topic> = LazyLock::new(|| {
    let disk = DiskId(1);
    let mut metadata = Metadata::default();
    let placed = || Some(Placement(vec![disk]));
    let at = |segment| Closing { segment: SegmentId(segment), end: End { bytes: 99, offset: Offset(5), ..End::EMPTY } };
    let settings = Settings::default();
    for command in [
        Command::Found { founders: [(disk, ("n".into(), String::new()))].into() },
        Command::Boot { disk, previous: None, boot: BootId(1), profile: Profile::default() },
        Command::CreateTopic { name: "t".into(), settings, placements: vec![placed()], deleted_topics: 0 },
        Command::Split { parent: at(0), children: [placed(), placed()] },
        Command::Merge { parents: [at(1), at(2)], child: placed() },
    ] {
        assert_eq!(metadata.apply(Millis(0), command.clone()), Ok(()), "{command:?}");
    }
    let mut topic = metadata.topic(TopicId(0)).expect("it was just made").clone();
    topic.ranges[0].start = topic.ranges[0].sealed_end;
    topic
});

/// Sound inputs to start from.
pub fn samples() -> Vec<Vec<u8>> {
    let sample = |scope, positions: &[(u32, u64)]| {
        let positions = positions.iter().map(|&(range, offset)| (RangeId(range), Offset(offset))).collect();
        let text = Cursor { topic: TOPIC.id, scope, positions, forced_seals: usize::from(scope == Scope::Range) }
            .encode(CLUSTER);
        let bytes = BASE64.decode(text).expect("a cursor is base64");
        bytes[..bytes.len() - 4].to_vec()
    };
    vec![
        sample(Scope::Topic, &[(0, 1)]),
        sample(Scope::Topic, &[(1, 5), (2, 4)]),
        sample(Scope::Range, &[(3, 1 << 40)]),
        sample(Scope::Group(3), &[(1, 0), (2, 300)]),
    ]
}

/// Panics on a broken property, and returns whether the input was accepted.
pub fn check(input: &[u8]) -> bool {
    check_text(&String::from_utf8_lossy(input));
    check_text(&BASE64.encode([input, &checksum(CLUSTER, input)].concat()))
}

fn check_text(text: &str) -> bool {
    let decoded = Cursor::decode(CLUSTER, text).inspect_err(|error| assert_eq!(error.code, Code::InvalidCursor));
    let Ok(mut cursor) = decoded else { return false };
    assert_eq!(Cursor::decode(CLUSTER, &cursor.encode(CLUSTER)).as_ref(), Ok(&cursor));

    // A read refuses a cursor that names an unknown range, and then relies on these.
    if cursor.positions.keys().all(|range| TOPIC.range(*range).is_some()) {
        cursor.skip_expired(&TOPIC);
        assert!(cursor.positions.iter().all(|(range, at)| *at >= TOPIC[*range].start));
        let mut again = cursor.clone();
        assert!(!again.skip_expired(&TOPIC));
        assert_eq!(again, cursor);
    }
    true
}

#[test]
fn any_forged_cursor_is_refused_or_survives_a_round_trip() {
    waxwing_storage::property::survives_edits(samples(), check);
}
