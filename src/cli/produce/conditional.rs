//! `waxwing produce --unchanged-since`. The whole input is one request, so it is stored whole or not at all.

use anyhow::{Result, ensure};
use serde::Serialize;
use tokio::task::spawn_blocking;
use waxwing::{Producer, Record};

use super::failure_of;
use super::reader::{Next, Reader};
use crate::cli::output::{Output, size};

/// A node's default limit on a request.
const MAX_BYTES: usize = 32 << 20;

#[derive(Serialize)]
struct Appended {
    produced: u32,
    /// For the key's next append.
    cursor: Option<String>,
}

/// It prints only the next cursor, so that a script can keep that.
pub async fn append(mut producer: Producer, input: Reader, cursor: &str, output: Output) -> Result<()> {
    let records = spawn_blocking(|| read_all(input)).await??;
    let produced =
        producer.send_if_unchanged(&records, cursor).await.map_err(|error| failure_of("the input", &error))?;
    let appended = Appended { produced: produced.count, cursor: produced.cursor };
    output.show(&appended, |appended, text| text.line(appended.cursor.as_deref().unwrap_or_default()))
}

fn read_all(mut input: Reader) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    let mut bytes = 0;
    loop {
        match input.wait_for_next() {
            Next::Line(line) => {
                bytes += line.record.size();
                ensure!(bytes <= MAX_BYTES, "with --unchanged-since, the input is at most {}", size(MAX_BYTES as u64));
                records.push(line.record);
            }
            Next::Fault(fault) => return Err(fault),
            Next::Pause | Next::End => return Ok(records),
        }
    }
}
