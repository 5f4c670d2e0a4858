//! Sending a client's requests, each to a node that is picked at random.

use tokio::sync::oneshot::Receiver;
use tokio::time::sleep;
use waxwing_storage::Batch;

use super::Dice;
use super::host::Machines;
use crate::api::{Code, Error, Outcome, ProduceOptions, Produced, TopicSettings};
use crate::broker::Broker;

#[derive(Clone)]
pub(super) struct Caller {
    pub machines: Machines,
    pub dice: Dice,
}

impl Caller {
    pub async fn ask<T: 'static>(
        &self,
        request: impl AsyncFnOnce(Broker) -> Result<T, Error> + 'static,
    ) -> Result<T, Error> {
        self.ask_with(|node| self.machines.call(node, request)).await
    }

    async fn ask_with<T>(&self, send: impl FnOnce(usize) -> Receiver<Result<T, Error>>) -> Result<T, Error> {
        let answer = match self.dice.pick(self.machines.up()) {
            Some(node) => send(node).await.ok(),
            None => None,
        };
        if answer.as_ref().is_none_or(Result::is_err) {
            sleep(self.dice.millis(5..100)).await;
        }
        answer.unwrap_or_else(|| Err(Error::new(Code::Unreachable, "the node died").or_outcome(Outcome::Unknown)))
    }

    pub async fn create(&self, topic: &'static str, settings: TopicSettings) {
        loop {
            let settings = settings.clone();
            match self.ask(async move |broker| broker.topics.create(topic, settings).await).await {
                Ok(_) => return,
                Err(error) => expect(&error, &[Code::TopicDeleting]),
            }
        }
    }

    /// The timeout is picked at random too.
    pub async fn produce(&self, topic: &'static str, batch: Batch, options: ProduceOptions) -> Result<Produced, Error> {
        let options = ProduceOptions { timeout: self.dice.millis(0..1500), ..options };
        self.ask_with(|node| self.machines.produce(node, topic, batch, options)).await
    }

    /// Seals, splits or merges one of a topic's ranges.
    pub async fn reshape(&self, topic: &'static str) {
        let open: Vec<_> = self.machines.best_informed().map_or(Vec::new(), |node| {
            let metadata = node.control.metadata();
            metadata.topic_named(topic).iter().flat_map(|topic| topic.open_ranges()).map(|range| range.id.0).collect()
        });
        let choice = self.dice.within(0..5) + open.len();
        let range = self.dice.pick(open).unwrap_or(0);
        let change = async move |broker: Broker| match choice {
            ..4 => broker.ranges.split(topic, range).await,
            4 => broker.ranges.seal(topic, range).await,
            _ => broker.ranges.merge(topic, range).await,
        };
        if let Err(error) = self.ask(change).await {
            expect(&error, &[Code::RangeClosed, Code::CannotMerge]);
        }
    }
}

/// A fault may make any request unavailable, but never wrong.
#[track_caller]
pub(super) fn expect(error: &Error, also: &[Code]) {
    assert!(error.code.is_transient() || also.contains(&error.code), "unexpected {error:?}");
}
