//! The listener for Kafka's clients: a second front door on the [range log](crate::range_log). docs/kafka.md is its manual.
//!
//! A partition is a range, with the same offsets, and its leader is that range's primary. A request passes through
//! these modules:
//!
//! | Module | Job |
//! |---|---|
//! | [`server`], [`connection`] | Accepting connections, and keeping each one's requests in order |
//! | [`wire`] | Checking and decoding a request, and encoding its answer |
//! | [`session`] | Who the client is, and which function answers each request |
//! | [`lookup`], [`cluster`] | Finding topics, partitions and their leaders, and describing them |
//! | [`records`] | Producing, fetching and finding offsets |
//! | [`groups`] | Consumer groups and their offsets |
//! | [`admin`] | Topics and their configs |

mod admin;
mod cluster;
mod connection;
mod groups;
mod lookup;
mod records;
mod refused;
mod server;
mod session;
pub(crate) mod wire;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::protocol::StrBytes;

use self::groups::Coordinator;
use self::records::{Admission, ProducerIds, TimeIndex};
pub(crate) use self::server::serve;
use crate::broker::Broker;
use crate::control::Control;

/// What all of a node's Kafka connections share.
struct Kafka {
    broker: Broker,
    control: Arc<Control>,
    coordinator: Coordinator,
    admission: Admission,
    producer_ids: ProducerIds,
    times: TimeIndex,
}

impl Kafka {
    fn new(broker: Broker) -> Self {
        let control = broker.catalog.control.clone();
        Self {
            coordinator: Coordinator::start(control.clone()),
            admission: Admission::new(control.env.executor.clone()),
            producer_ids: ProducerIds::default(),
            times: TimeIndex::default(),
            control,
            broker,
        }
    }
}

fn text(text: impl Into<String>) -> StrBytes {
    StrBytes::from_string(text.into())
}

/// Drops what a request names again. Else a small one could ask for one large answer a hundred thousand times.
fn distinct<T, K: Ord>(mut items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut seen = BTreeSet::new();
    items.retain(|item| seen.insert(key(item)));
    items
}

/// Kafka takes a negative time for none.
fn millis(millis: i32) -> Duration {
    Duration::from_millis(millis.max(0) as u64)
}
