//! Where a benchmark runs: on a cluster that it was given, or on a temporary one. It leaves nothing behind on either.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::time::sleep;
use waxwing::{Client, TopicSettings};

use super::disk::SyncTime;
use super::latency::Latency;
use super::report::Report;
use crate::cli::Credentials;
use crate::cli::local::{LocalCluster, LocalNode};
use crate::cli::output::note;

const SETTLE_PATIENCE: Duration = Duration::from_secs(60);
/// A node makes dozens of syncs as it starts, and the benchmark waits only so long for that.
const MAX_SYNC_DELAY: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct SiteArgs {
    /// The nodes to measure, separated by commas [default: a temporary cluster]
    #[arg(long, env = "WAXWING_URL")]
    url: Option<String>,
    /// The size of the temporary cluster
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=9))]
    nodes: u8,
    /// Where the temporary cluster keeps its data [default: the system's temporary directory]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Make every sync in the temporary cluster take this much longer, and give times as counts of syncs too
    #[arg(long, value_name = "TIME", value_parser = sync_delay, conflicts_with = "url")]
    slow_sync: Option<Duration>,
    #[command(flatten)]
    credentials: Credentials,
}

fn sync_delay(text: &str) -> Result<Duration> {
    let delay = humantime::parse_duration(text)?;
    ensure!(delay <= MAX_SYNC_DELAY, "it may be {MAX_SYNC_DELAY:?} at most");
    Ok(delay)
}

pub struct Site {
    pub client: Client,
    replicas: u8,
    /// The fewest copies that any new topic's segments were given. A small cluster gives fewer than `replicas`.
    copies: Option<usize>,
    topics: Vec<String>,
    temporary: Option<Temporary>,
}

struct Temporary {
    cluster: LocalCluster,
    dir: TempDir,
    sync_time: SyncTime,
    _ports: Vec<TcpSocket>,
}

impl Site {
    pub fn open(args: SiteArgs, replicas: u8) -> Result<Self> {
        let (urls, temporary) = match args.url {
            Some(urls) => (urls, None),
            None => {
                let parent = args.dir.unwrap_or_else(std::env::temp_dir);
                let temporary = Temporary::start(&parent, args.nodes, args.slow_sync.unwrap_or_default())?;
                (temporary.cluster.urls(), Some(temporary))
            }
        };
        Ok(Self { client: args.credentials.client(&urls)?, replicas, copies: None, topics: Vec::new(), temporary })
    }

    /// Adds what a reader must know of the cluster to judge the figures.
    pub fn describe(&self, report: &mut Report) {
        let wanted = self.replicas;
        report.field("replicas", self.copies);
        match self.copies {
            Some(copies) if copies == usize::from(wanted) => report.row("replicas", copies),
            Some(copies) => report.row("replicas", format_args!("{copies}, though --replicas asked for {wanted}")),
            None => report.row("replicas", format_args!("unknown; --replicas asked for {wanted}")),
        }
        report.figure("retries", "retries", self.client.retries());

        let sync_time = self.sync_time();
        report.field("sync_ms", sync_time.map(|time| time.p50_ms));
        report.field("slow_sync_ms", sync_time.map(|time| time.slowed_by.as_secs_f64() * 1e3));
        match sync_time {
            Some(time) => report.row("the disk's sync", time),
            None => report.row("the disk's sync", "unknown, since the cluster was given by --url"),
        }
    }

    /// Adds `latency` as a count of syncs, if they are slowed. Otherwise they are too small a part of it to count.
    pub fn count_syncs(&self, report: &mut Report, key: &str, latency: &Latency) {
        if let Some(sync_time) = self.sync_time()
            && !sync_time.slowed_by.is_zero()
        {
            let syncs = sync_time.count_in(latency);
            report.field(key, syncs);
            report.row("  p50 in syncs", format_args!("{syncs:.2} times the disk's sync"));
        }
    }

    fn sync_time(&self) -> Option<SyncTime> {
        self.temporary.as_ref().map(|temporary| temporary.sync_time)
    }

    /// Waits until any one node of a temporary cluster may be stopped. A given cluster is measured as it is.
    pub async fn wait_until_healthy(&mut self) -> Result<()> {
        let Some(Temporary { cluster, .. }) = &mut self.temporary else { return Ok(()) };
        cluster.wait_until(|view| view.under_replicated + view.unsettled == 0 && view.blocked.is_empty()).await
    }

    /// Waits for the copies of sealed segments to be verified.
    pub async fn wait_until_settled(&self) -> Result<()> {
        let deadline = Instant::now() + SETTLE_PATIENCE;
        while self.client.cluster().await?.unsettled > 0 {
            ensure!(Instant::now() < deadline, "the cluster still has unsettled copies after {SETTLE_PATIENCE:?}");
            sleep(SETTLE_PATIENCE / 3000).await;
        }
        Ok(())
    }

    /// The processes, if they are this benchmark's own.
    pub fn nodes(&mut self) -> Option<&mut [LocalNode]> {
        self.temporary.as_mut().map(|temporary| &mut temporary.cluster.nodes[..])
    }

    /// The nodes' data directories. Those of a given cluster are not known.
    pub fn data_dirs(&self) -> Vec<PathBuf> {
        let Some(Temporary { cluster, dir, .. }) = &self.temporary else { return Vec::new() };
        cluster.nodes.iter().map(|node| dir.path().join(&node.name)).collect()
    }

    pub async fn create_topic(&mut self, ranges: NonZeroU32) -> Result<String> {
        let name = format!("bench-{:012x}", rand::random::<u64>() >> 16);
        let mut settings = TopicSettings::default();
        settings.ranges = Some(ranges.get());
        settings.replicas = Some(self.replicas);
        self.client.create_topic(&name, &settings).await?;
        self.topics.push(name.clone());
        for segment in self.client.segments(&name, None).await?.segments {
            let copies = segment.replicas.len();
            self.copies = Some(self.copies.map_or(copies, |fewest| fewest.min(copies)));
        }
        Ok(name)
    }

    pub async fn delete_topics(&mut self) -> Result<()> {
        while let Some(topic) = self.topics.pop() {
            self.client.delete_topic(&topic).await.with_context(|| format!("cannot delete the topic {topic}"))?;
        }
        Ok(())
    }

    pub async fn close(mut self) -> Result<()> {
        let Some(Temporary { mut cluster, dir, .. }) = self.temporary.take() else { return self.delete_topics().await };
        cluster.stop().await?;
        dir.close().context("cannot remove the temporary cluster's data")
    }
}

impl Temporary {
    fn start(parent: &Path, nodes: u8, sync_delay: Duration) -> Result<Self> {
        let dir = TempDir::with_prefix_in("waxwing-bench-", parent).context("cannot make a temporary directory")?;
        if is_in_memory(dir.path())? {
            note(format_args!(
                "warning: {} is in memory, where fsync costs nothing; give --dir on a disk",
                parent.display()
            ));
        }
        let sync_time = SyncTime::measure(dir.path(), sync_delay).context("cannot time the disk's sync")?;
        let mut ports = Vec::new();
        let mut free = || reserve_port(&mut ports).context("cannot find a free port");
        let addresses = (0..nodes).map(|_| Ok([free()?, free()?])).collect::<Result<Vec<_>>>()?;
        // Linux lets a listener share a port with a socket that is only bound, so the port stays reserved even while
        // its node is dead. Other systems do not.
        if !cfg!(target_os = "linux") {
            ports.clear();
        }
        let flags = [format!("--slow-sync={}", humantime::format_duration(sync_delay))];
        let cluster = LocalCluster::start(dir.path(), &addresses, |_| flags.to_vec())?;
        Ok(Self { cluster, dir, sync_time, _ports: ports })
    }
}

fn reserve_port(held: &mut Vec<TcpSocket>) -> std::io::Result<SocketAddr> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let address = socket.local_addr();
    held.push(socket);
    address
}

fn is_in_memory(dir: &Path) -> Result<bool> {
    const TMPFS_MAGIC: i128 = 0x0102_1994;
    Ok(cfg!(target_os = "linux") && i128::from(rustix::fs::statfs(dir)?.f_type) == TMPFS_MAGIC)
}
