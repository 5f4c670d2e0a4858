//! Reading a topic a page at a time, for ever or up to where it ended when the command began.

mod ends;

use waxwing::{Client, Error, Page, ReadOptions, Start};

pub use ends::Ends;

pub struct Pages<'a> {
    client: &'a Client,
    topic: &'a str,
    /// The caller moves their start on.
    pub options: ReadOptions,
    stop: Option<Stop>,
}

/// Where to stop, both as offsets and as a cursor.
struct Stop {
    ends: Ends,
    cursor: String,
}

impl<'a> Pages<'a> {
    pub fn new(client: &'a Client, topic: &'a str, start: Start) -> Self {
        Self { client, topic, options: start.into(), stop: None }
    }

    /// From now on, an empty page means that the topic's present end has been reached.
    ///
    /// While a range is blocked there is no such end. What can be read of the topic is then still read.
    pub async fn stop_at_present_end(&mut self) -> Result<(), Error> {
        let ends = Ends::of(&self.client.topic(self.topic).await?);
        self.stop = None;
        self.options.until = None;
        if ends.are_all_known {
            let mut latest = ReadOptions::from(Start::Latest);
            latest.limit = 1;
            let cursor = self.client.read(self.topic, &latest).await?.cursor;
            self.stop = Some(Stop { ends, cursor });
        }
        Ok(())
    }

    /// A read is given its end only once it has met a newer record, so a topic at rest can be read from any release.
    pub async fn read(&mut self) -> Result<Page, Error> {
        loop {
            let page = self.client.read(self.topic, &self.options).await?;
            match &self.stop {
                Some(Stop { ends, cursor })
                    if self.options.until.is_none() && !page.records.iter().all(|record| ends.include(record)) =>
                {
                    self.options.until = Some(cursor.clone());
                }
                _ if page.records.is_empty() && self.may_lack_a_key().await? => self.stop_at_present_end().await?,
                _ => return Ok(page),
            }
        }
    }

    async fn may_lack_a_key(&self) -> Result<bool, Error> {
        // A read that has met no newer record has come to the true end.
        let Some(stop) = self.stop.as_ref().filter(|_| self.options.until.is_some()) else { return Ok(false) };
        Ok(stop.ends.may_lack_a_key(&Ends::of(&self.client.topic(self.topic).await?)))
    }
}

/// What a node said was wrong, without its advice for a program that speaks HTTP.
pub fn without_advice(error: &Error) -> &str {
    error.detail.split_once(';').map_or(&error.detail, |(cause, _advice)| cause)
}
