//! Appends 100 orders, each exactly once, even if a node dies meanwhile. Start `waxwing dev`, and then:
//!
//! ```sh
//! cargo run --example producer -- localhost:7701,localhost:7702,localhost:7703
//! ```

use std::error::Error;

use waxwing::{Client, Record, TopicSettings};

const ORDERS: u32 = 100;
const CUSTOMERS: u32 = 7;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let urls = std::env::args().nth(1).ok_or("give the nodes' addresses, with commas between them")?;
    let client = Client::new(&urls)?;
    client.create_topic("orders", &TopicSettings::default()).await?;

    // A producer numbers its requests, so it can repeat one through another node without storing it twice.
    let mut producer = client.producer("orders");
    for order in 0..ORDERS {
        // The orders of one customer share a key, so every reader gets them in this order.
        let customer = format!("customer-{}", order % CUSTOMERS);
        let record = Record::new(format!("order {order}")).with_key(customer);
        producer.send(&[record]).await?;
    }
    println!("{ORDERS} orders are stored");
    Ok(())
}
