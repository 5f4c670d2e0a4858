//! The Kafka listener, driven by a [bare client](crate::kafka_client). Stock clients are run by tests/kafka/run.

mod access;
mod answers;
mod groups;
mod producing;
mod reading;

use std::io::{self, Write};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use waxwing_storage::kafka::{BatchHeader, Codec, HEADER_BYTES};

use crate::fixture::{Cluster, eventually};
use crate::kafka_client::Connection;
use crate::kafka_client::requests::{self, EARLIEST, FETCH_BY_NAME, Partition, check};

const T0: Partition = Partition { topic: "t", index: 0 };
const CODECS: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

pub fn dial(address: String) -> BoxFuture<'static, io::Result<Connection>> {
    Box::pin(async move {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Connection::new(stream))
    })
}

/// A connection to a partition's leader, as the broker at `address` names it, once that leader serves.
async fn leader_through(address: &str, partition: Partition<'_>) -> Connection {
    eventually("the partition has a leader", async || {
        let described = dial(address.to_owned()).await?.ask(&requests::metadata(partition.topic)).await?;
        let leader = requests::leader_in(&described, partition.index).ok_or(ResponseError::LeaderNotAvailable)?;
        let mut leader = dial(leader).await?;
        requests::offset_in(&leader.ask(&partition.list_offset(EARLIEST)).await?)?;
        anyhow::Ok(leader)
    })
    .await
}

async fn coordinator_through(address: &str, group: &str) -> Connection {
    eventually("the group has a coordinator", async || {
        let found = dial(address.to_owned()).await?.ask(&requests::find_coordinator(group)).await?;
        let mut coordinator = dial(requests::coordinator_in(&found)?).await?;
        check(coordinator.ask(&T0.fetch_offset(group)).await?.groups[0].error_code)?;
        anyhow::Ok(coordinator)
    })
    .await
}

impl Cluster {
    /// It has a topic `t` of one partition.
    async fn with_kafka(nodes: usize) -> Self {
        Self::unstarted(nodes, &[]).found_with_kafka(json!({"partitions": 1})).await
    }

    async fn found_with_kafka(mut self, settings: Value) -> Self {
        self.serves_kafka = true;
        self.found().await;
        self.create("t", settings).await;
        self
    }

    async fn kafka(&self, node: usize) -> Connection {
        dial(self.kafka_address(node)).await.unwrap()
    }

    async fn kafka_leader(&self, through: usize) -> Connection {
        leader_through(&self.kafka_address(through), T0).await
    }
}

impl Connection {
    async fn produce(&mut self, partition: Partition<'_>, batch: Bytes) -> Result<i64, ResponseError> {
        requests::stored_at(&self.ask(&partition.produce(batch)).await.unwrap())
    }

    async fn fetch(&mut self, partition: Partition<'_>, offset: i64) -> PartitionData {
        let mut answer = self.ask_in(FETCH_BY_NAME, &partition.fetch(offset)).await.unwrap();
        answer.responses.remove(0).partitions.remove(0)
    }

    async fn offset_at(&mut self, partition: Partition<'_>, time: i64) -> Result<i64, ResponseError> {
        requests::offset_in(&self.ask(&partition.list_offset(time)).await.unwrap())
    }

    /// All of a partition that has no gaps.
    async fn values(&mut self, partition: Partition<'_>) -> Vec<String> {
        let mut values = Vec::new();
        loop {
            let fetched = self.fetch(partition, values.len() as i64).await;
            check(fetched.error_code).unwrap();
            values.extend(requests::records_in(&fetched).iter().map(requests::value_of));
            if values.len() as i64 == fetched.high_watermark {
                return values;
            }
        }
    }
}

/// The same batch with another header, and the CRC that goes with that.
fn edited(batch: &[u8], edit: impl FnOnce(&mut BatchHeader)) -> Bytes {
    let mut header = BatchHeader::decode(batch).unwrap();
    edit(&mut header);
    header.with_records(&batch[HEADER_BYTES..]).bytes().clone()
}

fn compressed(batch: &[u8], codec: Codec) -> Bytes {
    let records = &batch[HEADER_BYTES..];
    let records = match codec {
        Codec::None => records.to_vec(),
        Codec::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(records).unwrap();
            encoder.finish().unwrap()
        }
        Codec::Snappy => snap::raw::Encoder::new().compress_vec(records).unwrap(),
        Codec::Lz4 => {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(records).unwrap();
            encoder.finish().unwrap()
        }
        Codec::Zstd => zstd::encode_all(records, 1).unwrap(),
    };
    BatchHeader { attributes: codec as u16, ..BatchHeader::decode(batch).unwrap() }
        .with_records(&records)
        .bytes()
        .clone()
}

fn with_bad_crc(batch: &[u8]) -> Bytes {
    let mut damaged = batch.to_vec();
    *damaged.last_mut().unwrap() ^= 1;
    damaged.into()
}
