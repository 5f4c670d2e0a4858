//! Requests and answers as bytes. The `kafka-protocol` crate encodes and decodes their fields.
//!
//! That crate allocates for as many elements as a list claims to have, so ten bytes could make it abort the process.
//! A request is therefore first [walked](guard) along its [shape](shapes), which shows that it has all that it claims.

#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod guard;
mod shapes;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};

use self::shapes::{APIS, Api};
use crate::broker::Permit;

/// Why a connection is closed. The protocol has no answer for a request that cannot be understood.
#[derive(Debug, thiserror::Error)]
pub(super) enum Hangup {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(
        "its request has {size} bytes, and the limit is {limit} (for a produce, --max-request-bytes); a client that \
         speaks TLS or HTTP here looks so too"
    )]
    TooLarge { size: usize, limit: usize },
    #[error("its request has API key {key} and version {version}, which this node does not serve")]
    Unsupported { key: i16, version: i16 },
    #[error("its request is malformed: {0}")]
    Malformed(String),
    #[error("{0}")]
    Denied(&'static str),
    #[error("{}", .0.detail)]
    Refused(crate::api::Error),
    #[error("a produce with acks=0 failed, with {0}")]
    UnansweredFailure(ResponseError),
    #[error("the answer to its request cannot be encoded: {0}")]
    Unencodable(anyhow::Error),
}

/// A request that has been checked against its shape.
pub(super) struct Request {
    pub to: ReplyTo,
    pub client_id: StrBytes,
    body: Bytes,
}

/// What an answer needs to know of its request.
#[derive(Clone, Copy)]
pub(super) struct ReplyTo {
    pub key: ApiKey,
    pub version: i16,
    correlation_id: i32,
}

/// An answer with its size in front. It is empty if the request is to get none.
#[derive(Default)]
pub(super) struct Reply {
    pub bytes: Bytes,
    /// Its shares of the node's budget for pages, which it holds until it has been written.
    pub _permits: Vec<Permit>,
}

pub(super) enum Parsed {
    Request(Request),
    /// The client has asked which versions there are, in a version that is too new. It will ask again.
    Answered(Reply),
}

impl Request {
    pub fn is_produce(bytes: &[u8]) -> bool {
        bytes.starts_with(&(ApiKey::Produce as i16).to_be_bytes())
    }

    pub fn parse(mut bytes: Bytes) -> Result<Parsed, Hangup> {
        let mut start = bytes.get(..8).ok_or_else(|| Hangup::Malformed("it is shorter than a header".into()))?;
        let key = start.get_i16();
        let version = start.get_i16();
        let correlation_id = start.get_i32();
        let api = APIS.iter().find(|api| api.key as i16 == key).ok_or(Hangup::Unsupported { key, version })?;
        let to = ReplyTo { key: api.key, version, correlation_id };
        if api.key == ApiKey::ApiVersions && !api.versions.contains(&version) {
            let answer = ApiVersionsResponse::default()
                .with_error_code(ResponseError::UnsupportedVersion.code())
                .with_api_keys(vec![advertise(api)]);
            return ReplyTo { version: 0, ..to }.with(&answer).map(Parsed::Answered);
        }
        if !api.versions.contains(&version) {
            return Err(Hangup::Unsupported { key, version });
        }
        guard::check(api, version, &bytes).map_err(|cause| to.malformed(cause))?;
        let header = RequestHeader::decode(&mut bytes, api.key.request_header_version(version));
        let client_id = header.map_err(|cause| to.malformed(cause))?.client_id.unwrap_or_default();
        Ok(Parsed::Request(Self { to, client_id, body: bytes }))
    }

    /// `T` must be the type that goes with the request's key.
    pub fn decode<T: Decodable>(&self) -> Result<T, Hangup> {
        T::decode(&mut self.body.clone(), self.to.version).map_err(|cause| self.to.malformed(cause))
    }
}

impl ReplyTo {
    pub fn with(self, answer: &impl Encodable) -> Result<Reply, Hangup> {
        let bytes = self.encode(answer).map_err(Hangup::Unencodable)?;
        Ok(Reply { bytes, _permits: Vec::new() })
    }

    fn encode(self, answer: &impl Encodable) -> anyhow::Result<Bytes> {
        let header = ResponseHeader::default().with_correlation_id(self.correlation_id);
        let header_version = self.key.response_header_version(self.version);
        let size = header.compute_size(header_version)? + answer.compute_size(self.version)?;
        let mut bytes = BytesMut::with_capacity(size_of::<i32>() + size);
        bytes.put_i32(size.try_into()?);
        header.encode(&mut bytes, header_version)?;
        answer.encode(&mut bytes, self.version)?;
        Ok(bytes.freeze())
    }

    fn malformed(self, cause: impl std::fmt::Display) -> Hangup {
        Hangup::Malformed(format!("{:?}, version {}: {cause}", self.key, self.version))
    }
}

pub(super) fn api_versions() -> ApiVersionsResponse {
    ApiVersionsResponse::default().with_api_keys(APIS.iter().map(advertise).collect())
}

fn advertise(api: &Api) -> ApiVersion {
    // librdkafka compresses only for a broker that claims version 0 of Produce, so Kafka's own brokers claim it too.
    let min_version = if api.key == ApiKey::Produce { 0 } else { *api.versions.start() };
    ApiVersion::default()
        .with_api_key(api.key as i16)
        .with_min_version(min_version)
        .with_max_version(*api.versions.end())
}
