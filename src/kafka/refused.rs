//! Why a request, or one topic or partition of it, is not carried out.

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::cluster::Leader;
use super::text;
use crate::api::{Code, Error};
use crate::control::NoLeader;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Refused {
    pub error: ResponseError,
    /// Only some answers have room for it.
    pub message: Option<StrBytes>,
    /// Where the client should go instead, if the partition is led elsewhere.
    pub leader: Option<Box<Leader>>,
}

impl Refused {
    pub fn new(error: ResponseError, message: impl Into<String>) -> Self {
        Self { error, message: Some(text(message)), leader: None }
    }
}

impl From<ResponseError> for Refused {
    fn from(error: ResponseError) -> Self {
        Self { error, message: None, leader: None }
    }
}

impl From<NoLeader> for Refused {
    fn from(cause: NoLeader) -> Self {
        Self::new(ResponseError::RequestTimedOut, cause.to_string())
    }
}

/// For what the broker says about a change to a topic.
impl From<Error> for Refused {
    fn from(cause: Error) -> Self {
        let error = match cause.code {
            Code::TopicNotFound => ResponseError::UnknownTopicOrPartition,
            Code::TopicExists | Code::TopicDeleting => ResponseError::TopicAlreadyExists,
            Code::InvalidRequest => ResponseError::InvalidConfig,
            Code::LimitReached => ResponseError::PolicyViolation,
            code if code.is_transient() => ResponseError::RequestTimedOut,
            _ => ResponseError::UnknownServerError,
        };
        Self::new(error, cause.detail)
    }
}

/// The error code that an answer gives for a result.
pub(super) fn code_of<T>(result: &Result<T, impl Clone + Into<Refused>>) -> i16 {
    result.as_ref().err().map_or(0, |refused| refused.clone().into().error.code())
}

pub(super) fn message_of<T>(result: &Result<T, Refused>) -> Option<StrBytes> {
    result.as_ref().err()?.message.clone()
}
