//! Random runs of Kafka's clients, over the simulated network and under the usual faults.

#[path = "../../tests/kafka_client/mod.rs"]
mod client;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::sleep;

use self::client::{Connection, Load};
use super::caller::{Caller, expect};
use super::cluster::Cluster;
use super::host::name;
use super::nemesis::{Harm, Nemesis};
use super::workload::TOPIC;
use super::{Dice, trace};
use crate::api::{ReadOptions, Start, TopicSettings};

pub(super) const RARE_PATHS: [&str; 4] = ["changes of leader", "thin seal", "seal at the commit point", "gave up"];

pub(super) fn random_run(seed: u64) {
    let dice = Dice::new(!seed);
    let (founders, spares) = dice.among([(3, 0), (3, 0), (3, 1), (5, 0)]);
    let partitions = dice.among([1, 1, 2, 3]);
    let settings = TopicSettings {
        partitions: Some(partitions),
        replicas: Some(dice.among([2, 3, 3])),
        segment_bytes: Some(dice.among([4 << 10, 16 << 10, 1 << 20])),
        ..TopicSettings::default()
    };
    let snapshot_every = dice.among([8, 40, 5000]);
    let repair_grace = Duration::from_millis(dice.among([500, 30_000]));
    let address_of = |name: &str| format!("{name}:9092");
    let mut cluster = Cluster::new(seed, founders, spares, |config| {
        config.kafka = Some("0.0.0.0:9092".into());
        config.advertise_kafka = Some(address_of(&config.name));
        config.snapshot_every = snapshot_every;
        config.repair_grace = repair_grace;
    });
    let harm = dice.among([Harm::Nothing, Harm::EveryCopy, Harm::Victim(dice.within(0..founders))]);
    tracing::debug!(founders, spares, ?settings, ?harm, "seed {seed}");

    let dial =
        |address: String| turmoil::net::TcpStream::connect(address).map(|stream| stream.map(Connection::new)).boxed();
    let nodes = (0..founders + spares).map(|node| address_of(&name(node))).collect();
    let load = Rc::new(Load::new(dial, nodes, TOPIC, partitions, dice.seed()));
    let caller = Caller { machines: cluster.machines.clone(), dice: Dice::new(dice.seed()) };
    let is_ending = Rc::new(Cell::new(false));
    let clients = run_clients(caller, settings, load.clone(), is_ending.clone());
    let mut nemesis = Nemesis::new(&cluster, harm, Some(dice.within(0..founders)));
    nemesis.storm(&mut cluster, dice.millis(3000..8000), clients, &is_ending);

    for node in cluster.machines.up() {
        assert_eq!(count_records(&mut cluster, node), load.acknowledged(), "a reader over HTTP gets other records");
    }
    trace::count("records acknowledged", load.acknowledged());
    if load.changes_of_leader() > 0 {
        trace::count("changes of leader", load.changes_of_leader());
    }
}

async fn run_clients(caller: Caller, settings: TopicSettings, load: Rc<Load>, is_ending: Rc<Cell<bool>>) {
    let partitions = settings.partitions.expect("the topic has partitions");
    caller.create(TOPIC, settings).await;
    let operator = async {
        while !is_ending.get() {
            let partition = caller.dice.within(0..partitions as usize) as u32;
            if let Err(error) = caller.ask(async move |broker| broker.ranges.seal(TOPIC, partition).await).await {
                expect(&error, &[]);
            }
            sleep(caller.dice.millis(100..1500)).await;
        }
        load.end();
    };
    tokio::join!(biased; operator, load.run());
}

fn count_records(cluster: &mut Cluster, node: usize) -> u64 {
    let mut options = ReadOptions::default();
    let mut count = 0;
    loop {
        let asked = options.clone();
        let page = cluster.call(node, async move |broker| broker.pages.read(TOPIC, &asked).await).unwrap();
        let page = page.expect("a healed cluster serves a read");
        if page.frames.is_empty() && !page.more {
            return count;
        }
        count += page.frames.iter().map(|frame| frame.batch.records().count() as u64).sum::<u64>();
        options.start = Start::Cursor(page.cursor);
    }
}
