//! The clients of a run with keys.
//!
//! **Tellers** append to accounts on a condition, some of which they share. **Editors** put and delete the rows of a
//! table, each its own. Readers follow one key, or rebuild the whole table from the start.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{LocalBoxFuture, join_all};
use tokio::time::sleep;
use waxwing_storage::{Batch, BatchBuilder};

use super::history::{History, Versions};
use crate::api::{Code, Error, Outcome, ProduceOptions, Produced, ReadOptions, Start, TopicSettings};
use crate::sim::caller::{Caller, expect};
use crate::sim::trace;
use crate::sim::workload::TOPIC;

pub(super) const ROWS_PER_EDITOR: usize = 8;

pub(super) struct Clients {
    pub caller: Caller,
    pub history: RefCell<History>,
    pub is_ending: Cell<bool>,
}

/// One pass through the topic, or through one key.
struct Reader {
    options: ReadOptions,
    seen: Versions,
}

impl Reader {
    fn of(key: Option<&str>) -> Self {
        let key = key.map(|key| key.to_owned().into());
        Self { options: ReadOptions { key, ..ReadOptions::default() }, seen: Versions::new() }
    }

    fn cursor(&self) -> Option<String> {
        match &self.options.start {
            Start::Cursor(cursor) => Some(cursor.clone()),
            _ => None,
        }
    }

    fn version_of(&self, key: &str) -> u32 {
        self.seen.get(key).copied().unwrap_or(0)
    }
}

impl Clients {
    pub async fn run(self: Rc<Self>, settings: TopicSettings) {
        self.caller.create(TOPIC, settings).await;
        let clients: [LocalBoxFuture<'_, ()>; 9] = [
            Box::pin(self.tell("t0", "shared")),
            Box::pin(self.tell("t1", "shared")),
            Box::pin(self.tell("t2", "own")),
            Box::pin(self.edit("a")),
            Box::pin(self.edit("b")),
            Box::pin(self.tail("a0")),
            Box::pin(self.rebuild(None)),
            Box::pin(self.rebuild(Some("b1"))),
            Box::pin(self.reshape()),
        ];
        join_all(clients).await;
    }

    async fn pause(&self, most: usize) {
        sleep(self.caller.dice.millis(0..most)).await;
    }

    /// Reads until a page says that there is no more.
    async fn catch_up(&self, reader: &mut Reader) {
        let dice = &self.caller.dice;
        loop {
            let mut owed = self.history.borrow().acknowledged.clone();
            owed.retain(|key, _| reader.options.key.as_ref().is_none_or(|wanted| wanted == key));
            let limit = dice.among([2, 30, 1000, 1000]);
            let options =
                ReadOptions { limit, max_bytes: dice.among([300, 1 << 20, 1 << 20]), ..reader.options.clone() };
            let page = match self.caller.ask(async move |broker| broker.pages.read(TOPIC, &options).await).await {
                Ok(page) => page,
                // The key's tombstone may have been swept before this reader came to it.
                Err(error) if error.code == Code::CursorExpired && reader.options.key.is_some() => {
                    assert!(self.history.borrow().sweeps && !reader.seen.is_empty(), "unexpected {error:?}");
                    reader.options.start = Start::Earliest;
                    continue;
                }
                Err(error) => {
                    expect(&error, &[]);
                    continue;
                }
            };
            let mut history = self.history.borrow_mut();
            history.follow(&mut reader.seen, &page.frames);
            assert!(reader.options.key.is_none() || reader.seen.len() <= 1, "a read by key gave {:?}", reader.seen);
            reader.options.start = Start::Cursor(page.cursor);
            if page.frames.is_empty() && !page.more {
                return history.check_caught_up(&reader.seen, &owed);
            }
            // A reader that waits for each record might never find that there is none.
            reader.options.wait = Duration::ZERO;
        }
    }

    /// Sends a named producer's request until its fate is known, and now and then once more.
    async fn produce(&self, batch: Batch, options: ProduceOptions) -> Result<Produced, Error> {
        let mut is_stored = false;
        loop {
            match self.caller.produce(TOPIC, batch.clone(), options.clone()).await {
                Ok(produced) => {
                    assert!(produced.duplicate || !is_stored, "a repeat was stored again");
                    is_stored = true;
                    if !self.caller.dice.one_in(6) {
                        return Ok(produced);
                    }
                    self.pause(1500).await;
                }
                Err(error) if [Code::KeyChanged, Code::CursorExpired].contains(&error.code) => {
                    assert!(!is_stored, "the repeat of a success was called a conflict");
                    assert!(error.outcome == Some(Outcome::None) || error.code == Code::CursorExpired);
                    return Err(error);
                }
                Err(error) => expect(&error, &[]),
            }
        }
    }

    async fn tell(&self, name: &str, account: &str) {
        let mut reader = Reader::of(Some(account));
        self.catch_up(&mut reader).await;
        for sequence in 1.. {
            if self.is_ending.get() {
                return;
            }
            let version = reader.version_of(account) + 1;
            let mut batch = BatchBuilder::default();
            let number = self.history.borrow_mut().propose(&mut batch, account, version, Some(40));
            let producer = Some((name.to_owned(), sequence));
            let options = ProduceOptions { producer, unchanged_since: reader.cursor(), ..ProduceOptions::default() };
            let sent = self.produce(batch.finish(), options).await;
            if let Ok(produced) = sent {
                let mut history = self.history.borrow_mut();
                history.acknowledge(number);
                history.lies_at(number, (produced.appended[0].range, produced.appended[0].first_offset));
                reader.seen.insert(account.to_owned(), version);
                reader.options.start = Start::Cursor(produced.cursor.expect("a conditional append gives a cursor"));
                trace::count("conditional appends", 1);
            } else {
                self.history.borrow_mut().refuse(number);
                self.catch_up(&mut reader).await;
                // An account that has never had a record has lost no tombstone, but the cluster cannot know that.
                let is_unknowable = version == 1 && sent.is_err_and(|error| error.code == Code::CursorExpired);
                let has_changed = reader.version_of(account) >= version;
                assert!(has_changed || is_unknowable, "a conflict was reported for {account}, which had none");
                trace::count("conflicts", 1);
            }
            self.pause(if self.caller.dice.one_in(20) { 2000 } else { 80 }).await;
        }
    }

    async fn edit(&self, name: &str) {
        let dice = &self.caller.dice;
        let mut versions = Versions::new();
        for sequence in 1.. {
            if self.is_ending.get() {
                return;
            }
            let mut batch = BatchBuilder::default();
            let mut numbers = Vec::new();
            for _ in 0..dice.within(1..5) {
                // The last rows are seldom written, so they stay in old segments.
                let key = format!("{name}{}", dice.within(0..dice.within(0..ROWS_PER_EDITOR) + 1));
                let version = versions.entry(key.clone()).or_default();
                *version += 1;
                let size = (!dice.one_in(4)).then(|| dice.within(0..300));
                numbers.push(self.history.borrow_mut().propose(&mut batch, &key, *version, size));
            }
            let options = ProduceOptions { producer: Some((name.to_owned(), sequence)), ..ProduceOptions::default() };
            self.produce(batch.finish(), options).await.expect("it has no condition");
            numbers.into_iter().for_each(|number| self.history.borrow_mut().acknowledge(number));
            self.pause(100).await;
        }
    }

    async fn tail(&self, key: &str) {
        let mut reader = Reader::of(Some(key));
        while !self.is_ending.get() {
            reader.options.wait = self.caller.dice.millis(0..600);
            self.catch_up(&mut reader).await;
            self.pause(40).await;
        }
    }

    async fn rebuild(&self, key: Option<&str>) {
        while !self.is_ending.get() {
            self.catch_up(&mut Reader::of(key)).await;
            self.pause(500).await;
        }
    }

    async fn reshape(&self) {
        let pause = self.caller.dice.among([600, 2000, 6000]);
        while !self.is_ending.get() {
            self.caller.reshape(TOPIC).await;
            self.pause(pause).await;
        }
    }
}
