//! Whatever bytes come as a request, decoding them neither panics nor allocates beyond their size.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Decodable;

use super::shapes::{APIS, Api, Field};
use super::{Parsed, Request};

/// One sound request for each version of each API. Every list has two elements, and every text is `t`.
pub fn samples() -> Vec<Vec<u8>> {
    APIS.iter().flat_map(|api| api.versions.clone().map(move |version| sample(api, version))).collect()
}

fn sample(api: &Api, version: i16) -> Vec<u8> {
    let mut sample = Sample { bytes: Vec::new(), version, is_flexible: false };
    sample.bytes.put_i16(api.key as i16);
    sample.bytes.put_i16(version);
    sample.bytes.put_i32(1);
    sample.field(&Field::Text);
    sample.is_flexible = api.is_flexible_in(version);
    sample.structure(&[]);
    sample.structure(api.body);
    sample.bytes
}

struct Sample {
    bytes: Vec<u8>,
    version: i16,
    is_flexible: bool,
}

impl Sample {
    fn structure(&mut self, fields: &[Field]) {
        fields.iter().for_each(|field| self.field(field));
        if self.is_flexible {
            self.bytes.put_u8(0);
        }
    }

    fn field(&mut self, field: &Field) {
        match *field {
            Field::Fixed(bytes) => self.bytes.put_bytes(0, bytes),
            Field::Text => self.sized(size_of::<i16>(), 1, |sample| sample.bytes.put_u8(b't')),
            Field::Blob => self.sized(size_of::<i32>(), 1, |sample| sample.bytes.put_u8(b't')),
            Field::List(fields) => self.sized(size_of::<i32>(), 2, |sample| sample.structure(fields)),
            Field::Values(value) => self.sized(size_of::<i32>(), 2, |sample| sample.field(value)),
            Field::Since(first, field) if self.version >= first => self.field(field),
            Field::Until(last, field) if self.version <= last => self.field(field),
            Field::Since(..) | Field::Until(..) => {}
        }
    }

    fn sized(&mut self, width: usize, count: u8, put_one: impl Fn(&mut Self)) {
        if self.is_flexible {
            self.bytes.put_u8(count + 1);
        } else {
            self.bytes.put_uint(count.into(), width);
        }
        (0..count).for_each(|_| put_one(self));
    }
}

/// Panics on a broken property, and returns whether the bytes are a request that is read to its very end.
pub fn check(input: &[u8]) -> bool {
    let Ok(Parsed::Request(request)) = Request::parse(Bytes::copy_from_slice(input)) else { return false };
    macro_rules! decode_as {
        ($($key:ident => $type:ty,)*) => {
            match request.to.key {
                $(ApiKey::$key => is_read_whole::<$type>(&request),)*
                other => unreachable!("{other:?} is served, and is not listed here"),
            }
        };
    }
    decode_as! {
        Produce => ProduceRequest,
        Fetch => FetchRequest,
        ListOffsets => ListOffsetsRequest,
        Metadata => MetadataRequest,
        ApiVersions => ApiVersionsRequest,
        InitProducerId => InitProducerIdRequest,
        OffsetForLeaderEpoch => OffsetForLeaderEpochRequest,
        SaslHandshake => SaslHandshakeRequest,
        SaslAuthenticate => SaslAuthenticateRequest,
        FindCoordinator => FindCoordinatorRequest,
        JoinGroup => JoinGroupRequest,
        SyncGroup => SyncGroupRequest,
        Heartbeat => HeartbeatRequest,
        LeaveGroup => LeaveGroupRequest,
        OffsetCommit => OffsetCommitRequest,
        OffsetFetch => OffsetFetchRequest,
        DescribeGroups => DescribeGroupsRequest,
        ListGroups => ListGroupsRequest,
        DeleteGroups => DeleteGroupsRequest,
        OffsetDelete => OffsetDeleteRequest,
        CreateTopics => CreateTopicsRequest,
        DeleteTopics => DeleteTopicsRequest,
        DeleteRecords => DeleteRecordsRequest,
        CreatePartitions => CreatePartitionsRequest,
        DescribeConfigs => DescribeConfigsRequest,
        AlterConfigs => AlterConfigsRequest,
        IncrementalAlterConfigs => IncrementalAlterConfigsRequest,
        DescribeCluster => DescribeClusterRequest,
        DescribeLogDirs => DescribeLogDirsRequest,
        DescribeAcls => DescribeAclsRequest,
        ListPartitionReassignments => ListPartitionReassignmentsRequest,
    }
}

fn is_read_whole<T: Decodable>(request: &Request) -> bool {
    let mut body = request.body.clone();
    T::decode(&mut body, request.to.version).is_ok() && body.is_empty()
}

#[test]
fn each_shape_is_what_the_decoder_reads_and_no_edit_of_a_request_gets_past_the_guard() {
    waxwing_storage::property::survives_edits(samples(), check);
}

#[test]
fn a_huge_count_anywhere_in_any_request_is_not_allocated_for() {
    for sample in samples() {
        for huge in [&[0x7f, 0xff, 0xff, 0xff][..], &[0xff, 0xff, 0xff, 0xff, 0x0f]] {
            for at in 8..sample.len() {
                let edited = [&sample[..at], huge, &sample[at + 1..]].concat();
                assert!(!check(&edited[..at + 1]) || at + 1 == sample.len());
                check(&edited);
            }
        }
    }
}
