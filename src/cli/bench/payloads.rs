//! The requests that a load sends, encoded in advance, since the load may share its cores with the cluster.
//!
//! A load picks each request at random from a few megabytes of them: 8,192 requests of one record of 1 KiB, or 32 of
//! 256 such records. Every value is a window onto one pool of random bytes. So a request's number is all that a ledger
//! must keep in order to check its records later.

use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::Bytes;
use clap::ValueEnum;
use rand::distr::Alphanumeric;
use rand::{Rng, RngExt};
use serde::Serialize;
use serde_json::json;
use waxwing_storage::{BatchBuilder, Frame, Label, Record};

use super::load::Shape;
use crate::cli::output::size;

const POOL_BYTES: usize = 8 << 20;
const MAX_BATCH_BYTES: u64 = 1 << 30;
/// Roughly what a record adds to a request besides its value. It keeps requests of tiny records from being too many.
const RECORD_OVERHEAD: usize = 32;
const MIN_REQUESTS: usize = 2;
const MAX_REQUESTS: usize = 8192;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum BodyFormat {
    /// The client library's form, with values of random bytes
    Binary,
    /// A line of random letters and digits for each record
    Lines,
    /// A JSON list of records, with values of random letters and digits
    Json,
}

impl BodyFormat {
    /// Its name in the produce route's `format` parameter.
    pub fn parameter(self) -> &'static str {
        match self {
            Self::Binary => "batch",
            Self::Lines => "lines",
            Self::Json => "json",
        }
    }
}

/// One of the prepared requests.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId(u32);

pub struct Payloads {
    pub shape: Shape,
    pool: Vec<u8>,
    /// Where each request's values start in the pool.
    starts: Vec<usize>,
    bodies: Vec<Bytes>,
}

impl Payloads {
    pub fn new(shape: Shape) -> Result<Arc<Self>> {
        let fits = shape.record_size.max(1).saturating_mul(shape.batch.get().into()) <= MAX_BATCH_BYTES;
        ensure!(fits, "a batch may hold {} at most; lower --record-size or --batch", size(MAX_BATCH_BYTES));
        if shape.format == BodyFormat::Lines {
            ensure!(!shape.keyed, "a line has no key; give --keyed with --format binary or json");
            ensure!(shape.record_size > 0, "an empty line is no record; raise --record-size");
        }

        let record_size = shape.record_size as usize;
        let request_bytes = record_size.max(RECORD_OVERHEAD) * shape.batch.get() as usize;
        let count = (POOL_BYTES / request_bytes).clamp(MIN_REQUESTS, MAX_REQUESTS);
        let pool = random_pool(shape.format, POOL_BYTES + record_size);
        let starts = (0..count).map(|_| rand::random_range(0..POOL_BYTES)).collect();
        let mut payloads = Self { shape, pool, starts, bodies: Vec::new() };
        payloads.bodies = (0..count as u32).map(|id| payloads.encode(RequestId(id)).into()).collect();
        Ok(Arc::new(payloads))
    }

    pub fn pick(&self) -> RequestId {
        RequestId(rand::random_range(0..self.bodies.len() as u32))
    }

    pub fn body(&self, request: RequestId) -> Bytes {
        self.bodies[request.0 as usize].clone()
    }

    pub fn value(&self, request: RequestId, index: u32) -> &[u8] {
        let record_size = self.shape.record_size as usize;
        let start = (self.starts[request.0 as usize] + index as usize * record_size) % POOL_BYTES;
        &self.pool[start..start + record_size]
    }

    /// The key of record 17 of request 3 is `3-17`, if the load has keys.
    pub fn key(&self, request: RequestId, index: u32) -> Option<String> {
        if self.shape.keyed { Some(format!("{}-{index}", request.0)) } else { None }
    }

    /// Which of a request's records has this key, if any does.
    pub fn index_of(&self, request: RequestId, key: &[u8]) -> Option<u32> {
        let key = str::from_utf8(key).ok()?;
        let (_, index) = key.split_once('-')?;
        let index = index.parse().ok()?;
        let is_its_key = index < self.shape.batch.get() && self.key(request, index)? == key;
        is_its_key.then_some(index)
    }

    fn encode(&self, request: RequestId) -> Vec<u8> {
        let indexes = 0..self.shape.batch.get();
        let mut body = Vec::new();
        match self.shape.format {
            BodyFormat::Binary => {
                let mut batch = BatchBuilder::with_capacity(0);
                for index in indexes {
                    let key = self.key(request, index);
                    let key = key.as_ref().map(String::as_bytes);
                    batch.push(&Record { key, value: Some(self.value(request, index)), ..Record::default() });
                }
                Frame::new(Label::default(), batch.finish()).encode(&mut body);
            }
            BodyFormat::Lines => {
                for index in indexes {
                    body.extend_from_slice(self.value(request, index));
                    body.push(b'\n');
                }
            }
            BodyFormat::Json => {
                let mut records = Vec::new();
                for index in indexes {
                    let mut record = json!({"value": String::from_utf8_lossy(self.value(request, index))});
                    if let Some(key) = self.key(request, index) {
                        record["key"] = key.into();
                    }
                    records.push(record);
                }
                body = json!({"records": records}).to_string().into();
            }
        }
        body
    }
}

fn random_pool(format: BodyFormat, bytes: usize) -> Vec<u8> {
    match format {
        BodyFormat::Binary => {
            let mut pool = vec![0; bytes];
            rand::rng().fill_bytes(&mut pool);
            pool
        }
        BodyFormat::Lines | BodyFormat::Json => rand::rng().sample_iter(Alphanumeric).take(bytes).collect(),
    }
}
