//! `waxwing consume`.

mod alone;
mod member;
mod printer;

use std::num::NonZeroU64;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use tokio::time::timeout;
use waxwing::{Client, Start};

use super::key::Key;
use super::output::note;
use super::{Remote, interruption, is_broken_pipe};
use alone::Alone;
use member::Member;
use printer::{Printer, Progress};

const FOLLOW_WAIT: Duration = Duration::from_secs(30);
/// How long a member that has been told to end may take over committing and leaving.
const LEAVING_PATIENCE: Duration = Duration::from_secs(4);

#[derive(Args)]
pub struct Consume {
    /// The topic to read
    topic: String,
    /// earliest, latest, an RFC 3339 time, or a duration ago like 24h. With --group, only a new group starts there [default: earliest]
    #[arg(long, conflicts_with_all = ["cursor", "range"])]
    from: Option<Start>,
    /// Go on from where an earlier read ended
    #[arg(long, group = "start", allow_hyphen_values = true)]
    cursor: Option<String>,
    /// Read this range only
    #[arg(long, group = "start")]
    range: Option<u32>,
    /// The first offset to read in --range [default: the oldest that is left]
    #[arg(long, requires = "range", conflicts_with_all = ["from", "cursor", "group"])]
    offset: Option<u64>,
    #[command(flatten)]
    key: Key,
    /// Share the topic with this group's other members, and commit what is printed
    #[arg(long, group = "start", conflicts_with = "one_key")]
    group: Option<String>,
    /// This member's name in the group [default: a random one]
    #[arg(long, requires = "group", conflicts_with_all = ["cursor", "range"])]
    member: Option<String>,
    /// Wait for new records, and do not end at those that were there at the start
    #[arg(long, short)]
    follow: bool,
    /// Stop after this many records
    #[arg(long, short = 'n')]
    limit: Option<NonZeroU64>,
    /// At the end, or on Ctrl-C, print the cursor to go on from on standard error
    #[arg(long, conflicts_with = "group")]
    show_cursor: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Consume {
    pub async fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let progress = if self.group.is_some() || self.show_cursor { Progress::Recorded } else { Progress::Unrecorded };
        let printer = Printer::new(self.remote.output, self.limit, progress).context("cannot use standard output")?;
        match &self.group {
            Some(group) => self.as_member(&client, group, printer).await,
            None => self.alone(&client, printer).await,
        }
    }

    /// Where to begin. The flags that say so exclude each other.
    async fn start(&self, client: &Client) -> Result<Start> {
        if let Some(cursor) = &self.cursor {
            return Ok(Start::Cursor(cursor.clone()));
        }
        let Some(range) = self.range else { return Ok(self.from.clone().unwrap_or_default()) };
        if let Some(offset) = self.offset {
            return Ok(Start::Offset { range, offset });
        }
        let ranges = client.topic(&self.topic).await?.ranges;
        let oldest = ranges.iter().find(|known| known.id == range).map_or(0, |known| known.start_offset);
        Ok(Start::Offset { range, offset: oldest })
    }

    async fn alone(&self, client: &Client, printer: Printer) -> Result<()> {
        let reader_gone = printer.reader_gone();
        let mut alone = Alone::new(client, &self.topic, &self.key, printer, self.start(client).await?);
        let ended = until_told_to_end(alone.print_all(self.follow), reader_gone).await;
        if self.show_cursor
            && let Some(cursor) = alone.cursor().await
        {
            note(cursor);
        }
        if ended? == Ended::BySignal && !self.follow {
            bail!("a signal ended the command before it had printed every record");
        }
        Ok(())
    }

    async fn as_member(&self, client: &Client, group: &str, printer: Printer) -> Result<()> {
        let name = self.member.clone().unwrap_or_else(|| format!("consume-{:08x}", rand::random::<u32>()));
        let reader_gone = printer.reader_gone();
        let mut member = Member::new(client, &self.topic, group, printer, name, self.start(client).await?);
        let ended = until_told_to_end(member.print_all(self.follow), reader_gone).await;

        let patience = if matches!(ended, Ok(Ended::Finished)) { self.remote.timeout } else { LEAVING_PATIENCE };
        let left = timeout(patience.max(LEAVING_PATIENCE), member.leave()).await;
        ended?;
        let left = left.context("the last records could not be committed, so the group will get them again")?;
        Ok(left?)
    }
}

#[derive(PartialEq, Eq)]
enum Ended {
    Finished,
    BySignal,
    /// Whoever reads the output, such as `head`, has had enough.
    ByReader,
}

async fn until_told_to_end(
    work: impl Future<Output = Result<()>>,
    reader_gone: impl Future<Output = ()>,
) -> Result<Ended> {
    tokio::select! {
        () = interruption()? => Ok(Ended::BySignal),
        () = reader_gone => Ok(Ended::ByReader),
        result = work => match result {
            Ok(()) => Ok(Ended::Finished),
            Err(error) if is_broken_pipe(&error) => Ok(Ended::ByReader),
            Err(error) => Err(error),
        },
    }
}
