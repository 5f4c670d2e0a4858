//! One producer of a load, with one request in flight.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::Serialize;
use waxwing::{Client, ProduceOptions, Produced};

use super::ledger::Ledger;
use super::payloads::{Payloads, RequestId};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ProducerKind {
    /// Each request has a producer's name and a sequence, so it is stored once however often it is sent
    #[value(alias = "named")]
    Idempotent,
    /// Requests have no name, so one whose outcome is unknown cannot be sent again, and ends the benchmark
    Unnamed,
}

pub struct Writer {
    client: Client,
    topic: String,
    payloads: Arc<Payloads>,
    options: ProduceOptions,
}

/// A request, and the cluster's acknowledgement of all of its records.
pub struct Acknowledged {
    pub request: RequestId,
    pub produced: Produced,
}

impl Writer {
    pub fn new(client: &Client, topic: &str, payloads: Arc<Payloads>) -> Self {
        let mut options = ProduceOptions::default();
        if payloads.shape.producer == ProducerKind::Idempotent {
            options.producer = Some((format!("{:032x}", rand::random::<u128>()), 0));
        }
        Self { client: client.clone(), topic: topic.to_owned(), payloads, options }
    }

    /// Sends every request to one range.
    pub fn for_range(mut self, range: u32) -> Self {
        self.options.range = Some(range);
        self
    }

    pub async fn send(&mut self) -> Result<Acknowledged> {
        if let Some((_, sequence)) = &mut self.options.producer {
            *sequence += 1;
        }
        let request = self.payloads.pick();
        let format = self.payloads.shape.format.parameter();
        let produced =
            self.client.produce_encoded(&self.topic, format, self.payloads.body(request), &self.options).await;
        let produced = produced.context("a produce failed")?;

        let sent = self.payloads.shape.batch.get();
        let placed: u32 = produced.appended.iter().map(|appended| appended.count).sum();
        ensure!(placed == sent, "a produce of {sent} records was acknowledged with offsets for {placed}");
        Ok(Acknowledged { request, produced })
    }

    /// Sends one request, and notes its acknowledgement in `ledger`.
    pub async fn append(&mut self, ledger: &mut Ledger) -> Result<()> {
        let Acknowledged { request, produced } = self.send().await?;
        ledger.note(request, &produced);
        Ok(())
    }
}
