//! A member of a group, which handles the orders that the `producer` example stores.
//!
//! ```sh
//! cargo run --example worker -- localhost:7701,localhost:7702,localhost:7703
//! ```
//!
//! Workers share the topic's ranges. Each commits a page only after handling it, so if one is killed, another gets
//! what it had not finished. This one stops once no order has come for a while.

use std::error::Error;
use std::time::Duration;

use waxwing::{Client, Code, Poll, StoredRecord};

const TOPIC: &str = "orders";
const GROUP: &str = "shipping";

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let urls = std::env::args().nth(1).ok_or("give the nodes' addresses, with commas between them")?;
    let client = Client::new(&urls)?;
    let member = format!("worker-{}", std::process::id());
    let mut poll = Poll::new(&member);
    poll.wait = Duration::from_secs(3);

    loop {
        let page = client.poll(TOPIC, GROUP, &poll).await?;
        if page.records.is_empty() && !page.more {
            break;
        }
        page.records.iter().for_each(ship);
        match client.commit(TOPIC, GROUP, &member, &page.cursor).await {
            Ok(()) => {}
            // Some range has gone to another worker, which will see those orders again.
            Err(error) if error.code == Code::LeaseLost => eprintln!("{error}"),
            Err(error) => return Err(error.into()),
        }
        poll.cursor = Some(page.cursor);
    }
    client.leave_group(TOPIC, GROUP, &member).await?;
    Ok(())
}

fn ship(order: &StoredRecord) {
    let value = order.value.as_deref().unwrap_or_default();
    println!("shipped {}", String::from_utf8_lossy(value));
}
