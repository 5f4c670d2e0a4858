//! A cluster of child processes on loopback, for `dev` and `bench`.
//!
//! Each child's standard input is a pipe that only this process holds open, and the child exits when it closes. So
//! none outlives its parent, however that ends.

use std::fs::{self, OpenOptions};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, ChildStdin, Command};
use tokio::time::{Instant, sleep, timeout};
use waxwing::Client;

const READY_TIMEOUT: Duration = Duration::from_secs(60);
const READY_POLL: Duration = Duration::from_millis(50);
/// A node holds a request until it is ready, and a sibling's exit must be noticed meanwhile.
const ASK_TIMEOUT: Duration = Duration::from_secs(1);

pub struct LocalCluster {
    pub nodes: Vec<LocalNode>,
}

pub struct LocalNode {
    pub name: String,
    pub http: SocketAddr,
    pub log: PathBuf,
    command: Command,
    process: Option<Process>,
}

struct Process {
    child: Child,
    /// The child exits when this closes. It is held apart because waiting on a child would close it.
    _stdin: Option<ChildStdin>,
}

impl LocalCluster {
    /// Starts a node for each pair of an HTTP and a peer address, with its data and its log under `dir`.
    /// Each is also given the flags for its index.
    pub fn start(dir: &Path, addresses: &[[SocketAddr; 2]], flags: impl Fn(usize) -> Vec<String>) -> Result<Self> {
        let program = std::env::current_exe().context("cannot find this program's own file")?;
        let peers: Vec<_> = addresses.iter().map(|[_, peer]| peer.to_string()).collect();
        let founders = peers.join(",");
        let mut nodes = Vec::new();
        for (number, &[http, peer]) in (1..).zip(addresses) {
            let name = format!("n{number}");
            let mut command = Command::new(&program);
            command.args(["serve", "--exit-with-stdin", "--name", &name, "--data-dir"]).arg(dir.join(&name));
            command.args(["--http", &http.to_string(), "--peer", &peer.to_string(), "--bootstrap", &founders]);
            command.args(flags(nodes.len()));
            // A client's setting too, where it may be meant for another cluster.
            command.env_remove("WAXWING_TLS_CA");
            // In a group of its own, a child that is frozen when it is orphaned gets SIGHUP from the system.
            command.stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0).kill_on_drop(true);
            let mut node = LocalNode { log: dir.join(format!("{name}.log")), name, http, command, process: None };
            node.start()?;
            nodes.push(node);
        }
        Ok(Self { nodes })
    }

    pub fn urls(&self) -> String {
        self.nodes.iter().map(|node| node.http.to_string()).collect::<Vec<_>>().join(",")
    }

    /// Waits until every node sees a leader and all the others, and its view also passes `wanted`.
    pub async fn wait_until(&mut self, wanted: impl Fn(&waxwing::Cluster) -> bool) -> Result<()> {
        let deadline = Instant::now() + READY_TIMEOUT;
        let count = self.nodes.len();
        let is_ready = |view: &waxwing::Cluster| {
            let alive = view.nodes.iter().filter(|node| node.alive).count();
            view.leader.is_some() && alive >= count && wanted(view)
        };
        for index in 0..count {
            let client = Client::new(&self.nodes[index].http.to_string())?.with_patience(Duration::ZERO);
            loop {
                let obstacle = match ask_for_view(&client).await {
                    Ok(view) if is_ready(&view) => break,
                    Ok(view) => format!("it reports {}", serde_json::to_string(&view)?),
                    Err(error) => error.to_string(),
                };
                self.check_running()?;
                if Instant::now() > deadline {
                    bail!("{} is not ready after {READY_TIMEOUT:?}: {obstacle}", self.nodes[index].name);
                }
                sleep(READY_POLL).await;
            }
        }
        Ok(())
    }

    fn check_running(&mut self) -> Result<()> {
        for node in &mut self.nodes {
            if let Some(Process { child, .. }) = &mut node.process
                && let Some(status) = child.try_wait()?
            {
                bail!("{} ended ({status}): {}", node.name, node.last_log_line()?);
            }
        }
        Ok(())
    }

    pub async fn stop(&mut self) -> Result<()> {
        for node in &mut self.nodes {
            node.kill().await?;
        }
        Ok(())
    }
}

async fn ask_for_view(client: &Client) -> Result<waxwing::Cluster> {
    let Ok(view) = timeout(ASK_TIMEOUT, client.cluster()).await else { bail!("it does not answer") };
    Ok(view?)
}

impl LocalNode {
    pub fn start(&mut self) -> Result<()> {
        let log = OpenOptions::new().create(true).append(true).open(&self.log);
        self.command.stderr(log.with_context(|| format!("cannot write {}", self.log.display()))?);
        let mut child = self.command.spawn().with_context(|| format!("cannot start {}", self.name))?;
        let stdin = child.stdin.take();
        self.process = Some(Process { child, _stdin: stdin });
        Ok(())
    }

    pub fn pid(&self) -> Result<u32> {
        let pid = self.process.as_ref().and_then(|process| process.child.id());
        pid.with_context(|| format!("{} is not running", self.name))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        let pid = Pid::from_raw(self.pid()?.try_into()?).context("a process has no id")?;
        kill_process(pid, signal).with_context(|| format!("cannot signal {}", self.name))
    }

    pub async fn ended(&mut self) -> Result<ExitStatus> {
        let process = self.process.as_mut().with_context(|| format!("{} is not running", self.name))?;
        let status = process.child.wait().await?;
        self.process = None;
        Ok(status)
    }

    /// `kill -9`, which loses nothing that was acknowledged.
    pub async fn kill(&mut self) -> Result<()> {
        if let Some(Process { mut child, .. }) = self.process.take() {
            child.kill().await.with_context(|| format!("cannot kill {}", self.name))?;
        }
        Ok(())
    }

    /// The last line of the log, which is the cause when a node exits by itself.
    pub fn last_log_line(&self) -> Result<String> {
        let log = fs::read(&self.log).with_context(|| format!("cannot read {}", self.log.display()))?;
        let line = String::from_utf8_lossy(&log).lines().last().unwrap_or_default().to_owned();
        Ok(line.trim_start_matches("error: ").to_owned())
    }
}
