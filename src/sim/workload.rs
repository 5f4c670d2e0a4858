//! The clients of a random run. Each picks a node at random for every request.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{LocalBoxFuture, join_all};
use tokio::time::sleep;
use waxwing_storage::Batch;

use super::caller::{Caller, expect};
use super::host::Machines;
use super::model::{Model, Position, Progress};
use super::{Dice, trace};
use crate::api::{Code, Error, Outcome, Poll, ProduceOptions, Produced, ReadOptions, Start, TopicSettings};
use crate::broker::{Broker, FramePage};

pub(super) const TOPIC: &str = "log";
/// A topic that is deleted and made again all the time.
const PHOENIX: &str = "phoenix";
const GROUP: &str = "workers";

pub(super) struct Workload {
    pub machines: Machines,
    pub dice: Dice,
    caller: Caller,
    pub settings: TopicSettings,
    pub model: RefCell<Model>,
    /// Once set, each client finishes what it is doing, shows that it can still make progress, and ends.
    pub is_ending: Cell<bool>,
    writers: Cell<usize>,
    delivered: RefCell<BTreeSet<Position>>,
    /// Every end that a node has reported for a range.
    reported_ends: RefCell<BTreeSet<Position>>,
    has_group: bool,
}

impl Workload {
    pub fn new(machines: Machines, dice: Dice, settings: TopicSettings) -> Self {
        let (model, is_ending, writers, delivered, reported_ends) = Default::default();
        let has_group = dice.one_in(2);
        let caller = Caller { machines: machines.clone(), dice: dice.clone() };
        Self { machines, dice, caller, settings, model, is_ending, writers, delivered, reported_ends, has_group }
    }

    pub async fn run(self: Rc<Self>) {
        let this = &*self;
        let dice = &self.dice;
        this.caller.create(TOPIC, this.settings.clone()).await;
        let mut clients: Vec<LocalBoxFuture<'_, ()>> =
            vec![Box::pin(this.reshape()), Box::pin(this.probe()), Box::pin(this.audit())];
        this.writers.set(dice.within(2..5));
        for producer in 0..this.writers.get() {
            clients.push(Box::pin(this.write(producer, producer > 0 && !dice.one_in(4))));
        }
        clients.extend((0..dice.within(1..3)).map(|_| Box::pin(this.follow()) as _));
        clients.extend((0..2).filter(|_| this.has_group).map(|member| Box::pin(this.work(member)) as _));
        clients.extend(dice.one_in(3).then(|| Box::pin(this.recreate()) as _));
        join_all(clients).await;
    }

    /// Checks that the group missed nothing that is still stored.
    pub fn check_group(&self) {
        assert_eq!(self.undelivered().filter(|_| self.has_group), None, "the group missed a record");
    }

    /// Checks that no count was too high. Call it once the topic has been read to its end.
    pub fn check_counts(&self) {
        for &(range, end) in self.reported_ends.borrow().iter().filter(|(range, end)| *end > self.start_of(*range)) {
            assert!(self.model.borrow().stored.contains_key(&(range, end - 1)), "range {range} never reached {end}");
        }
    }

    /// An acknowledged record that the group has not had, and that is not known to have expired.
    fn undelivered(&self) -> Option<Position> {
        let model = self.model.borrow();
        let delivered = self.delivered.borrow();
        let is_owed = |position: &Position| {
            !delivered.contains(position) && self.known_start_of(position.0).is_none_or(|start| position.1 >= start)
        };
        model.acknowledged.keys().rev().copied().find(is_owed)
    }

    fn known_start_of(&self, range: u32) -> Option<u64> {
        let node = self.machines.best_informed()?;
        let metadata = node.control.metadata();
        // Right after every node has restarted, none may have applied as much as one had before.
        metadata.members().get(&node.control.me).filter(|me| me.boot == Some(node.control.boot))?;
        Some(metadata.topic_named(TOPIC)?.ranges.get(range as usize)?.start.0)
    }

    /// The latest that a range may start.
    pub fn start_of(&self, range: u32) -> u64 {
        let has_retention = self.settings.retention_bytes.or(self.settings.retention_age.map(|_| None)).is_some();
        self.known_start_of(range).unwrap_or(if has_retention { u64::MAX } else { 0 })
    }

    fn records(&self, producer: usize) -> Vec<(Option<String>, usize)> {
        let key = || (!self.dice.one_in(5)).then(|| format!("{producer}-{}", self.dice.within(0..6)));
        let size = || self.dice.within(0..if self.dice.one_in(30) { 6000 } else { 150 });
        (0..self.dice.within(1..6)).map(|_| (key(), size())).collect()
    }

    async fn produce(
        &self,
        topic: &'static str,
        batch: Batch,
        producer: Option<(String, u64)>,
    ) -> Result<Produced, Error> {
        self.caller.produce(topic, batch, ProduceOptions { producer, ..ProduceOptions::default() }).await
    }

    async fn write(&self, producer: usize, is_named: bool) {
        let mut earlier: Option<(u32, Batch, Option<_>)> = None;
        for sequence in 0.. {
            let is_last = self.is_ending.get();
            let name = is_named.then(|| (format!("p{producer}"), sequence));
            let (request, batch) = self.model.borrow_mut().request(is_named, &self.records(producer));
            let mut is_in_doubt = false;
            let mut is_acknowledged = false;
            loop {
                match self.produce(TOPIC, batch.clone(), name.clone()).await {
                    Ok(produced) => {
                        assert!(if produced.duplicate { is_in_doubt } else { !is_acknowledged }, "{produced:?}");
                        self.model.borrow_mut().acknowledge(request, &produced);
                        (is_in_doubt, is_acknowledged) = (true, true);
                        // As if the ack had been lost.
                        if !is_named || !self.dice.one_in(6) {
                            break;
                        }
                        sleep(self.dice.millis(0..400)).await;
                    }
                    Err(error) => {
                        expect(&error, &[]);
                        is_in_doubt |= error.outcome != Some(Outcome::None);
                        if !is_in_doubt {
                            break self.model.borrow_mut().refused(request);
                        } else if !is_named {
                            break;
                        }
                    }
                }
            }
            if is_acknowledged && is_last {
                break;
            }
            if let Some((request, batch, name)) = earlier.clone().filter(|_| self.dice.one_in(8)) {
                // A copy of an old request that was stuck in the network.
                match self.produce(TOPIC, batch, name).await {
                    Ok(produced) => self.model.borrow_mut().acknowledge(request, &produced),
                    Err(error) => expect(&error, &[Code::StaleSequence]),
                }
            }
            if is_named && is_acknowledged && self.dice.one_in(3) {
                earlier = Some((request, batch, name));
            }
            sleep(self.dice.millis(0..100)).await;
        }
        self.writers.update(|writers| writers - 1);
    }

    async fn read(&self, topic: &'static str, start: Start) -> Result<FramePage, Error> {
        let limit = self.dice.among([1, 7, 1000, 1000]);
        let max_bytes = self.dice.among([1, 900, 1 << 20, 1 << 20]);
        let wait = self.dice.among([Duration::ZERO, self.dice.millis(0..500)]);
        self.caller
            .ask(async move |broker| {
                broker.pages.read(topic, &ReadOptions { start, key: None, until: None, limit, max_bytes, wait }).await
            })
            .await
    }

    /// Tails the topic with one cursor.
    async fn follow(&self) {
        let mut progress = Progress::default();
        let mut start = Start::Earliest;
        loop {
            let ends = self.model.borrow().ends.clone();
            let is_last = self.writers.get() == 0;
            match self.read(TOPIC, start.clone()).await {
                Ok(page) => {
                    progress.follow(&mut self.model.borrow_mut(), &page.frames, |range| self.start_of(range));
                    if page.frames.is_empty() {
                        progress.caught_up(&ends, |range| self.start_of(range));
                        if is_last {
                            return;
                        }
                    }
                    start = Start::Cursor(page.cursor);
                }
                Err(Error { code: Code::CursorExpired, cursor: Some(cursor), .. }) => {
                    progress.expire();
                    start = Start::Cursor(cursor);
                }
                Err(error) => expect(&error, &[]),
            }
            sleep(self.dice.millis(0..40)).await;
        }
    }

    /// Reads again from positions acknowledged lately, where copies are least alike.
    async fn probe(&self) {
        while !self.is_ending.get() {
            let range = self.dice.pick(self.model.borrow().ends.clone().into_iter().rev().take(4));
            if let Some((range, end)) = range {
                let offset = end.saturating_sub(self.dice.within(1..60) as u64);
                match self.read(TOPIC, Start::Offset { range, offset }).await {
                    Ok(page) => {
                        let first =
                            self.model.borrow_mut().observe(&page.frames).first().map(|(position, _)| *position);
                        assert_eq!(first, Some((range, offset)), "an acknowledged record was not read");
                    }
                    Err(error) => expect(&error, &[Code::CursorExpired]),
                }
            }
            sleep(self.dice.millis(10..120)).await;
        }
    }

    /// Asks for counts and lag. A figure that is called complete covers all that was acknowledged before.
    async fn audit(&self) {
        while !self.is_ending.get() {
            let acknowledged = self.model.borrow().ends.clone();
            let reported = match self.has_group && self.dice.one_in(2) {
                true => self.caller.ask(async |broker| broker.groups.describe(TOPIC, GROUP).await).await.map(|group| {
                    assert_eq!(group.lag, group.positions.iter().map(|position| position.lag).sum::<u64>());
                    let ends = group.positions.iter().map(|position| (position.range, position.end_offset));
                    (group.complete, ends.collect::<BTreeMap<_, _>>())
                }),
                false => self.caller.ask(async |broker| broker.topics.describe(TOPIC).await).await.map(|topic| {
                    (topic.complete, topic.ranges.iter().map(|range| (range.id, range.end_offset)).collect())
                }),
            };
            match reported {
                Ok((is_complete, ends)) => {
                    let covers = acknowledged.iter().all(|(range, end)| ends.get(range) >= Some(end));
                    assert!(covers || !is_complete, "{ends:?} is called complete, after acks up to {acknowledged:?}");
                    self.reported_ends.borrow_mut().extend(ends);
                    trace::count(if is_complete { "complete counts" } else { "incomplete counts" }, 1);
                }
                Err(error) => expect(&error, &[Code::GroupNotFound]),
            }
            sleep(self.dice.millis(50..500)).await;
        }
    }

    /// One member of the group. It forgets its cursor now and then, as if it had crashed.
    async fn work(&self, member: usize) {
        let mut poll = Poll {
            commit: true,
            lease: Duration::from_secs(2),
            wait: Duration::from_millis(300),
            ..Poll::new(format!("m{member}"))
        };
        loop {
            let this_poll = poll.clone();
            match self.caller.ask(async move |broker| broker.groups.poll(TOPIC, GROUP, &this_poll).await).await {
                Ok(_) if self.dice.one_in(20) => poll.cursor = None,
                Ok(page) => {
                    let records = self.model.borrow_mut().observe(&page.frames);
                    self.delivered.borrow_mut().extend(records.into_iter().map(|(position, _)| position));
                    poll.cursor = Some(page.cursor);
                }
                Err(Error { code: Code::CursorExpired, cursor, .. }) => poll.cursor = cursor,
                Err(error) => expect(&error, &[]),
            }
            if self.writers.get() == 0 && self.undelivered().is_none() {
                return;
            }
            sleep(self.dice.millis(if self.is_ending.get() { 0..10 } else { 100..500 })).await;
        }
    }

    /// Seals, splits and merges.
    async fn reshape(&self) {
        let pause = self.dice.among([300, 800, 3000]);
        while !self.is_ending.get() {
            self.caller.reshape(TOPIC).await;
            sleep(self.dice.millis(0..pause)).await;
        }
    }

    /// Makes a topic, writes to it, finds what was acknowledged there, and deletes it.
    async fn recreate(&self) {
        while !self.is_ending.get() {
            self.caller
                .create(PHOENIX, TopicSettings { replicas: self.settings.replicas, ..TopicSettings::default() })
                .await;
            let value = self.dice.seed().to_le_bytes();
            let mut unread = None;
            let batch = [waxwing_storage::Record { value: Some(&value), ..Default::default() }].into_iter().collect();
            match self.produce(PHOENIX, batch, None).await {
                Ok(produced) => unread = Some(produced.appended[0].first_offset),
                Err(error) => expect(&error, &[Code::TopicNotFound]),
            }
            while let Some(offset) = unread {
                // Describing the topic brings a node that knows only the last one up to date, if it can be.
                let start = Start::Offset { range: 0, offset };
                let read = async move |broker: Broker| {
                    broker.replication.control.catch_up().await?;
                    broker.pages.read(PHOENIX, &start.into()).await
                };
                match self.caller.ask(read).await {
                    Ok(page) => {
                        let first = page.frames.first().and_then(|frame| frame.batch.records().next()?.value);
                        assert_eq!(first, Some(&value[..]), "a record was acknowledged for a deleted topic");
                        unread = None;
                    }
                    Err(error) => expect(&error, &[]),
                }
            }
            while let Err(error) = self.caller.ask(async |broker| broker.topics.delete(PHOENIX).await).await {
                expect(&error, &[Code::TopicNotFound]);
                if error.code == Code::TopicNotFound {
                    break;
                }
            }
            sleep(self.dice.millis(0..1000)).await;
        }
    }
}
