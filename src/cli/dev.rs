//! `waxwing dev`: a local cluster to try things on.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, bail};
use clap::Args;
use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::interruption;
use super::local::{LocalCluster, LocalNode};
use super::output::{Text, note};

/// Each node's peer port is this far above its HTTP port.
const PEER_PORT_OFFSET: u16 = 100;
const KAFKA_PORT: u16 = 9092;
/// Long enough to watch the cluster go on without the node.
const RESTART_DELAY: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Dev {
    /// How many nodes to run
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=9))]
    nodes: u16,
    /// Where to keep the data and the logs
    #[arg(long, default_value = "waxwing-data")]
    dir: PathBuf,
    /// The first node's HTTP port. The others follow it, and peer ports are 100 higher
    #[arg(long, default_value_t = 7701, value_parser = clap::value_parser!(u16).range(1..=65_400))]
    port: u16,
    /// The first node's port for Kafka's clients. The others follow it [default: 9092, if those ports are free]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=65_500))]
    kafka_port: Option<u16>,
}

impl Dev {
    pub async fn run(self) -> Result<()> {
        let ports = self.port..self.port + self.nodes;
        let addresses: Vec<_> = ports.map(|port| [port, port + PEER_PORT_OFFSET].map(loopback)).collect();
        // Else a cluster that is already on these ports would pass for this one being ready.
        for address in addresses.as_flattened() {
            TcpListener::bind(address).with_context(|| format!("cannot use {address}, so choose another --port"))?;
        }
        let kafka = self.kafka_addresses()?;
        self.claim_dir()?;

        let interrupted = interruption()?;
        let flags = |node: usize| kafka.get(node).map(|address| format!("--kafka={address}")).into_iter().collect();
        let mut cluster = LocalCluster::start(&self.dir, &addresses, flags)?;
        let result = tokio::select! {
            () = interrupted => Ok(()),
            result = self.supervise(&mut cluster, kafka.first()) => result,
        };
        result.and(cluster.stop().await)
    }

    /// One for each node, or none.
    fn kafka_addresses(&self) -> Result<Vec<SocketAddr>> {
        if !cfg!(feature = "kafka") && self.kafka_port.is_none() {
            return Ok(Vec::new());
        }
        let first = self.kafka_port.unwrap_or(KAFKA_PORT);
        let addresses: Vec<_> = (first..first + self.nodes).map(loopback).collect();
        for address in &addresses {
            let Err(error) = TcpListener::bind(address) else { continue };
            if self.kafka_port.is_some() {
                bail!("cannot use {address}, so choose another --kafka-port: {error}");
            }
            note(format_args!("warning: {address} is taken, so Kafka's clients are not served; choose a --kafka-port"));
            return Ok(Vec::new());
        }
        Ok(addresses)
    }

    /// The nodes remember each other's addresses, so a directory works only with the flags that it was made with.
    fn claim_dir(&self) -> Result<()> {
        let path = self.dir.join("dev-flags");
        let flags = format!("--nodes {} --port {}", self.nodes, self.port);
        let claimed = match fs::read_to_string(&path) {
            Ok(first) if first.trim() == flags => Ok(()),
            Ok(first) => bail!("{} was made with {}; give those, or another --dir", self.dir.display(), first.trim()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                fs::create_dir_all(&self.dir).and_then(|()| fs::write(&path, flags + "\n"))
            }
            Err(error) => Err(error),
        };
        claimed.with_context(|| format!("cannot use {}", self.dir.display()))
    }

    async fn supervise(&self, cluster: &mut LocalCluster, kafka: Option<&SocketAddr>) -> Result<()> {
        cluster.wait_until(|view| kafka.is_none() || view.nodes.iter().all(|node| node.kafka.is_some())).await?;
        self.welcome(cluster, kafka)?.print()?;
        try_join_all(cluster.nodes.iter_mut().map(keep_running)).await?;
        Ok(())
    }

    fn welcome(&self, cluster: &LocalCluster, kafka: Option<&SocketAddr>) -> Result<Text> {
        let mut text = Text::default();
        for node in &cluster.nodes {
            let url = format!("http://{}", node.http);
            let pid = format!("pid {}", node.pid()?);
            text.row(&[&node.name, &url, &pid, &format!("log {}", node.log.display())]);
        }
        let first = &cluster.nodes[0];
        let last = &cluster.nodes[cluster.nodes.len() - 1];
        let kcat = kafka.map(|address| format!("  kcat -b {address} -t orders -C -e\n")).unwrap_or_default();
        let welcome = format!(
            r#"
The cluster is ready, with its data in {dir}. Try, in another terminal:

  curl -X PUT {write}/v1/topics/orders
  curl {write}/v1/topics/orders/records -d '{{"records":[{{"key":"a","value":"hello"}}]}}'
  curl {read}/v1/topics/orders/records
{kcat}  waxwing cluster status --url {urls}
  kill -9 {pid}    # {name} comes back after {RESTART_DELAY:?}

Ctrl-C stops it."#,
            dir = self.dir.display(),
            write = first.http,
            read = last.http,
            urls = cluster.urls(),
            pid = first.pid()?,
            name = first.name,
        );
        welcome.lines().for_each(|line| text.line(line));
        Ok(text)
    }
}

fn loopback(port: u16) -> SocketAddr {
    SocketAddr::from((Ipv4Addr::LOCALHOST, port))
}

async fn keep_running(node: &mut LocalNode) -> Result<()> {
    let print_line = |line: String| {
        let mut text = Text::default();
        text.line(line);
        text.print()
    };
    loop {
        let status = node.ended().await?;
        let cause = if status.code().is_some() { format!(": {}", node.last_log_line()?) } else { String::new() };
        print_line(format!("{} ended ({status}){cause}", node.name))?;
        sleep(RESTART_DELAY).await;
        node.start()?;
        print_line(format!("{} restarted, pid {}", node.name, node.pid()?))?;
    }
}
