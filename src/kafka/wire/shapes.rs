//! The requests that are served, their versions, and the order of their fields.
//!
//! A shape says only what it takes to step over each field. A test checks each one against the decoder, at every version.

use std::ops::RangeInclusive;

use kafka_protocol::messages::ApiKey;

use self::Field::{Blob, Fixed, List, Since, Text, Until, Values};

pub(super) struct Api {
    pub key: ApiKey,
    pub versions: RangeInclusive<i16>,
    pub body: &'static [Field],
}

pub(super) enum Field {
    Fixed(usize),
    Text,
    Blob,
    /// A list of structures, each with these fields.
    List(&'static [Field]),
    /// A list of plain values.
    Values(&'static Field),
    /// It is there from this version on.
    Since(i16, &'static Field),
    /// It is there up to and with this version.
    Until(i16, &'static Field),
}

const I8: Field = Fixed(1);
const I16: Field = Fixed(2);
const I32: Field = Fixed(4);
const I64: Field = Fixed(8);
const UUID: Field = Fixed(16);
const FLAG: Field = Fixed(1);
/// Topics by name, each with the numbers of some partitions.
const PARTITIONS: Field = List(&[Text, Values(&I32)]);

const fn api(key: ApiKey, versions: RangeInclusive<i16>, body: &'static [Field]) -> Api {
    Api { key, versions, body }
}

#[rustfmt::skip]
pub(super) static APIS: &[Api] = &[
    api(ApiKey::Produce, 3..=11, &[Text, I16, I32, List(&[Text, List(&[I32, Blob])])]),
    api(ApiKey::Fetch, 4..=16, &[
        Until(14, &I32), I32, I32, I32, I8, Since(7, &I32), Since(7, &I32),
        List(&[
            Until(12, &Text), Since(13, &UUID),
            List(&[I32, Since(9, &I32), I64, Since(12, &I32), Since(5, &I64), I32]),
        ]),
        Since(7, &List(&[Until(12, &Text), Since(13, &UUID), Values(&I32)])),
        Since(11, &Text),
    ]),
    api(ApiKey::ListOffsets, 1..=7, &[I32, Since(2, &I8), List(&[Text, List(&[I32, Since(4, &I32), I64])])]),
    api(ApiKey::Metadata, 0..=12, &[
        List(&[Since(10, &UUID), Text]), Since(4, &FLAG), Since(8, &Until(10, &FLAG)), Since(8, &FLAG),
    ]),
    api(ApiKey::ApiVersions, 0..=4, &[Since(3, &Text), Since(3, &Text)]),
    api(ApiKey::InitProducerId, 0..=4, &[Text, I32, Since(3, &I64), Since(3, &I16)]),
    api(ApiKey::OffsetForLeaderEpoch, 2..=4, &[Since(3, &I32), List(&[Text, List(&[I32, I32, I32])])]),

    api(ApiKey::SaslHandshake, 0..=1, &[Text]),
    api(ApiKey::SaslAuthenticate, 0..=2, &[Blob]),

    api(ApiKey::FindCoordinator, 0..=4, &[Until(3, &Text), Since(1, &I8), Since(4, &Values(&Text))]),
    api(ApiKey::JoinGroup, 0..=9, &[
        Text, I32, Since(1, &I32), Text, Since(5, &Text), Text, List(&[Text, Blob]), Since(8, &Text),
    ]),
    api(ApiKey::SyncGroup, 0..=5, &[
        Text, I32, Text, Since(3, &Text), Since(5, &Text), Since(5, &Text), List(&[Text, Blob]),
    ]),
    api(ApiKey::Heartbeat, 0..=4, &[Text, I32, Text, Since(3, &Text)]),
    api(ApiKey::LeaveGroup, 0..=5, &[Text, Until(2, &Text), Since(3, &List(&[Text, Text, Since(5, &Text)]))]),
    api(ApiKey::OffsetCommit, 2..=8, &[
        Text, I32, Text, Since(7, &Text), Until(4, &I64), List(&[Text, List(&[I32, I64, Since(6, &I32), Text])]),
    ]),
    api(ApiKey::OffsetFetch, 1..=8, &[
        Until(7, &Text), Until(7, &PARTITIONS), Since(8, &List(&[Text, PARTITIONS])), Since(7, &FLAG),
    ]),
    api(ApiKey::DescribeGroups, 0..=5, &[Values(&Text), Since(3, &FLAG)]),
    api(ApiKey::ListGroups, 0..=4, &[Since(4, &Values(&Text))]),
    api(ApiKey::DeleteGroups, 0..=2, &[Values(&Text)]),
    api(ApiKey::OffsetDelete, 0..=0, &[Text, List(&[Text, List(&[I32])])]),

    api(ApiKey::CreateTopics, 2..=7, &[
        List(&[Text, I32, I16, List(&[I32, Values(&I32)]), List(&[Text, Text])]), I32, FLAG,
    ]),
    api(ApiKey::DeleteTopics, 1..=6, &[Since(6, &List(&[Text, UUID])), Until(5, &Values(&Text)), I32]),
    api(ApiKey::DeleteRecords, 0..=2, &[List(&[Text, List(&[I32, I64])]), I32]),
    api(ApiKey::CreatePartitions, 0..=3, &[List(&[Text, I32, List(&[Values(&I32)])]), I32, FLAG]),
    api(ApiKey::DescribeConfigs, 1..=4, &[List(&[I8, Text, Values(&Text)]), FLAG, Since(3, &FLAG)]),
    api(ApiKey::AlterConfigs, 0..=2, &[List(&[I8, Text, List(&[Text, Text])]), FLAG]),
    api(ApiKey::IncrementalAlterConfigs, 0..=1, &[List(&[I8, Text, List(&[Text, I8, Text])]), FLAG]),
    api(ApiKey::DescribeCluster, 0..=1, &[FLAG, Since(1, &I8)]),
    api(ApiKey::DescribeLogDirs, 1..=3, &[PARTITIONS]),
    api(ApiKey::DescribeAcls, 1..=3, &[I8, Text, I8, Text, Text, I8, I8]),
    api(ApiKey::ListPartitionReassignments, 0..=0, &[I32, PARTITIONS]),
];

impl Api {
    /// From some version on, sizes are varints, and each structure ends with a list of tagged fields.
    pub fn is_flexible_in(&self, version: i16) -> bool {
        self.key.request_header_version(version) >= 2
    }
}
