//! Ids for idempotent producers. A node reserves them from the cluster a block at a time, so none is given out twice.

use std::ops::Range;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};
use tokio::sync::Mutex;
use waxwing_raft::{Command, KafkaCommand, PRODUCER_IDS_PER_BLOCK};

use crate::control::{Control, NoLeader};
use crate::kafka::lookup::Caller;

#[derive(Default)]
pub(in crate::kafka) struct ProducerIds(Mutex<Range<i64>>);

impl ProducerIds {
    async fn take(&self, control: &Control) -> Result<i64, NoLeader> {
        let mut block = self.0.lock().await;
        loop {
            if let Some(id) = block.next() {
                return Ok(id);
            }
            // Those who have waited for the lock must not each wait for a leader in turn.
            if !control.has_quorum() {
                return Err(NoLeader);
            }
            // The ids keep up with the clock, so that a restored backup does not give out those of its future again.
            let by_the_clock = control.clock.now().0.saturating_mul(PRODUCER_IDS_PER_BLOCK);
            let first = control.metadata().next_producer_id().max(by_the_clock);
            if control.propose(Command::Kafka(KafkaCommand::ReserveProducerIds { first })).await?.is_ok() {
                *block = first..first + PRODUCER_IDS_PER_BLOCK;
            }
        }
    }
}

/// A producer that has an id already gets a new one, as it does from Kafka unless it has transactions.
pub(in crate::kafka) async fn init_producer(
    caller: &Caller<'_>,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let kafka = caller.kafka;
    let id = match request.transactional_id {
        Some(_) => Err(ResponseError::UnsupportedVersion),
        None => {
            kafka.producer_ids.take(&kafka.control).await.map_err(|NoLeader| ResponseError::CoordinatorLoadInProgress)
        }
    };
    let answer = InitProducerIdResponse::default();
    match id {
        Ok(id) => answer.with_producer_id(ProducerId(id)).with_producer_epoch(0),
        Err(error) => answer.with_producer_id(ProducerId(-1)).with_producer_epoch(-1).with_error_code(error.code()),
    }
}
