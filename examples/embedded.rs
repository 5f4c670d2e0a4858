//! A node inside a program, which produces and reads without HTTP.
//!
//! ```sh
//! cargo run --example embedded -- ./embedded-data
//! ```
//!
//! Each run adds a record, and prints those of all runs so far.

use std::error::Error;

use waxwing::{Config, Node, ProduceOptions, ReadOptions, Record, Start, TopicSettings};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let data_dir = std::env::args().nth(1).ok_or("give the directory for the node's data")?;
    let node = Node::start(Config::new("solo", data_dir)).await?;
    node.ready().await?;
    node.create_topic("runs", TopicSettings::default()).await?;

    // The record is on disk by the time that this returns.
    let record = Record::new(format!("process {} ran", std::process::id()));
    node.produce("runs", &[record], &ProduceOptions::default()).await?;

    let mut options = ReadOptions::default();
    loop {
        let page = node.read("runs", &options).await?;
        if page.records.is_empty() && !page.more {
            break;
        }
        for record in page.records {
            let value = record.value.unwrap_or_default();
            println!("{}: {}", record.offset, String::from_utf8_lossy(&value));
        }
        options.start = Start::Cursor(page.cursor);
    }
    node.stop().await;
    Ok(())
}
