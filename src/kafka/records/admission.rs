//! Checking a producer's batch, in bounded memory and without holding up the node's other work.

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tokio::sync::Semaphore;
use waxwing_storage::kafka::{self, BadBatch, BatchHeader, Codec, Limits};
use waxwing_storage::{Batch, Executor};

use crate::kafka::refused::Refused;

/// How many batches are decompressed at once. Each may grow to `--max-request-bytes`.
const MAX_DECOMPRESSIONS: usize = 2;

pub(in crate::kafka) struct Admission {
    executor: Executor,
    turns: Arc<Semaphore>,
}

impl Admission {
    pub fn new(executor: Executor) -> Self {
        Self { executor, turns: Arc::new(Semaphore::new(MAX_DECOMPRESSIONS)) }
    }

    pub(super) async fn admit(&self, bytes: Bytes, limits: Limits) -> Result<Batch, Refused> {
        let is_compressed = BatchHeader::decode(&bytes).is_ok_and(|header| header.codec() != Ok(Codec::None));
        let admitted = if is_compressed {
            let turn = self.turns.clone().acquire_owned().await.expect("it is never closed");
            let check = move || {
                let _turn = turn;
                kafka::admit(bytes, limits)
            };
            self.executor.run(check).await
        } else {
            kafka::admit(bytes, limits)
        };
        admitted.map_err(|cause| Refused::new(error_for(cause), cause.to_string()))
    }
}

fn error_for(cause: BadBatch) -> ResponseError {
    match cause {
        BadBatch::Damaged(_) => ResponseError::CorruptMessage,
        BadBatch::Invalid(_) => ResponseError::InvalidRecord,
        BadBatch::UnknownCodec => ResponseError::UnsupportedCompressionType,
        BadBatch::TooLarge => ResponseError::MessageTooLarge,
    }
}
