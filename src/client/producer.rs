//! The idempotent producer.

use std::time::Duration;

use waxwing_storage::Batch;

use super::Client;
use crate::api::{Error, ProduceOptions, Produced, Record};

/// Appends to one topic exactly once, one request at a time. For more in flight, use more producers.
#[derive(Debug)]
pub struct Producer {
    client: Client,
    topic: String,
    /// Holds the name, and the sequence of the latest request.
    options: ProduceOptions,
    /// The latest request, until it is acknowledged.
    unacknowledged: Option<Batch>,
}

impl Client {
    /// A producer with a random name.
    pub fn producer(&self, topic: &str) -> Producer {
        let options = ProduceOptions::default();
        let producer = Producer { client: self.clone(), topic: topic.to_owned(), options, unacknowledged: None };
        producer.named(format!("{:032x}", rand::random::<u128>()), 0)
    }
}

impl Producer {
    /// Continues as `name`, whose last acknowledged request had the sequence `last_seq`.
    pub fn named(mut self, name: impl Into<String>, last_seq: u64) -> Self {
        self.options.producer = Some((name.into(), last_seq));
        Self { unacknowledged: None, ..self }
    }

    /// Sends every request to one range, which all keys must belong to.
    pub fn to_range(mut self, range: u32) -> Self {
        self.options.range = Some(range);
        self
    }

    /// Sets how long a node may hold each attempt through a roll or a failover. The default is 10 seconds.
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = timeout;
        self
    }

    /// Appends records, and returns once a quorum has fsynced them.
    ///
    /// If this fails or is cancelled, send the same records next: only those still missing are stored. Sending
    /// others gives up on these, which may then be stored in part.
    pub async fn send(&mut self, records: &[Record]) -> Result<Produced, Error> {
        self.options.unchanged_since = None;
        self.send_as_set(records).await
    }

    /// The same for records of one key, if that has no record past `cursor`. Otherwise it fails with
    /// [`Code::KeyChanged`](crate::Code::KeyChanged). The answer has the cursor for the key's next append.
    pub async fn send_if_unchanged(&mut self, records: &[Record], cursor: &str) -> Result<Produced, Error> {
        self.options.unchanged_since = Some(cursor.to_owned());
        self.send_as_set(records).await
    }

    async fn send_as_set(&mut self, records: &[Record]) -> Result<Produced, Error> {
        let batch = Record::batch(records);
        if self.unacknowledged.as_ref() != Some(&batch) {
            let (_, seq) = self.options.producer.as_mut().expect("a producer has a name");
            *seq = seq.checked_add(1).ok_or_else(|| Error::invalid("the producer has used its last sequence"))?;
            self.unacknowledged = Some(batch.clone());
        }
        let produced = self.client.produce_batch(&self.topic, batch, &self.options).await?;
        self.unacknowledged = None;
        Ok(produced)
    }
}
