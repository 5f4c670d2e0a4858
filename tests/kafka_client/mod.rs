//! A bare client of Kafka's protocol, for the simulator and for the tests of real processes.
//!
//! Its batches are encoded and decoded by the `kafka-protocol` crate, whose code for that the listener does not use.

// Each of the two uses a part of it.
#![allow(dead_code)]

mod ledger;
mod load;
pub mod requests;

use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub use self::load::Load;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Connection {
    pub stream: Box<dyn Stream>,
    sent: i32,
    answered: i32,
}

impl Connection {
    pub fn new(stream: impl Stream + 'static) -> Self {
        Self { stream: Box::new(stream), sent: 0, answered: 0 }
    }

    /// Sends a request in its newest version, and waits for the answer.
    pub async fn ask<R: Request>(&mut self, request: &R) -> io::Result<R::Response> {
        self.ask_in(newest::<R>(), request).await
    }

    pub async fn ask_in<R: Request>(&mut self, version: i16, request: &R) -> io::Result<R::Response> {
        self.send_in(version, request).await?;
        self.receive_in::<R>(version).await
    }

    pub async fn send<R: Request>(&mut self, request: &R) -> io::Result<()> {
        self.send_in(newest::<R>(), request).await
    }

    pub async fn receive<R: Request>(&mut self) -> io::Result<R::Response> {
        self.receive_in::<R>(newest::<R>()).await
    }

    pub async fn send_in<R: Request>(&mut self, version: i16, request: &R) -> io::Result<()> {
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.sent)
            .with_client_id(Some(text("test")));
        let mut bytes = BytesMut::new();
        header.encode(&mut bytes, R::header_version(version)).unwrap();
        request.encode(&mut bytes, version).unwrap();
        self.sent += 1;
        self.send_bytes(&bytes).await
    }

    /// Puts their size in front.
    pub async fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut sized = Vec::with_capacity(4 + bytes.len());
        sized.put_u32(bytes.len() as u32);
        sized.put_slice(bytes);
        self.stream.write_all(&sized).await?;
        self.stream.flush().await
    }

    pub async fn receive_in<R: Request>(&mut self, version: i16) -> io::Result<R::Response> {
        let mut bytes = self.receive_bytes().await?;
        let header = ResponseHeader::decode(&mut bytes, R::Response::header_version(version)).unwrap();
        assert_eq!(header.correlation_id, self.answered, "the answers are out of order");
        self.answered += 1;
        let answer = R::Response::decode(&mut bytes, version).unwrap();
        assert!(bytes.is_empty(), "the answer has bytes after its last field");
        Ok(answer)
    }

    pub async fn receive_bytes(&mut self) -> io::Result<Bytes> {
        let mut bytes = vec![0; self.stream.read_u32().await? as usize];
        self.stream.read_exact(&mut bytes).await?;
        Ok(bytes.into())
    }

    /// Expects no answer to the last request.
    pub fn skip_answer(&mut self) {
        self.answered += 1;
    }
}

/// The newest version that Waxwing serves.
fn newest<R: Request>() -> i16 {
    match ApiKey::try_from(R::KEY).unwrap() {
        ApiKey::Fetch => 16,
        ApiKey::Metadata => 12,
        ApiKey::Produce => 11,
        ApiKey::JoinGroup => 9,
        ApiKey::OffsetCommit | ApiKey::OffsetFetch => 8,
        ApiKey::ListOffsets | ApiKey::CreateTopics => 7,
        ApiKey::DeleteTopics => 6,
        ApiKey::SyncGroup | ApiKey::LeaveGroup | ApiKey::DescribeGroups => 5,
        ApiKey::ApiVersions
        | ApiKey::InitProducerId
        | ApiKey::OffsetForLeaderEpoch
        | ApiKey::FindCoordinator
        | ApiKey::Heartbeat
        | ApiKey::ListGroups
        | ApiKey::DescribeConfigs => 4,
        ApiKey::CreatePartitions => 3,
        ApiKey::SaslAuthenticate | ApiKey::DeleteGroups | ApiKey::DeleteRecords | ApiKey::AlterConfigs => 2,
        ApiKey::SaslHandshake | ApiKey::IncrementalAlterConfigs | ApiKey::DescribeCluster => 1,
        _ => 0,
    }
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}
