//! A node: the wiring of its parts, and its life from start to stop.

mod directory;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use waxwing_raft::{Profile, version_with_format};
use waxwing_storage::Executor;
use waxwing_storage::disk::{Disk, LocalDisk};

use self::directory::{no_raft_state, open_directory, unusable};
use crate::api::{Error, Outcome, Page, ProduceOptions, Produced, ReadOptions, Record, Topic, TopicSettings};
use crate::broker::Broker;
use crate::capacity::{Capacity, Places};
use crate::control::{self, Bootstrap};
use crate::env::{Env, Listener};
use crate::metrics::Metrics;
use crate::peer::Vitals;
use crate::replication::Replication;
use crate::secrets::Secrets;
use crate::{Config, heal, http, tls};

/// How long a stopping node tries to hand its work over, and then to let go of its directory.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a node could not start or reload, or cannot go on. The message names the cause, and what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct StartError(String);

/// A running node. Dropping it stops it in the background; [`stop`](Self::stop) waits for that.
///
/// ```
/// use waxwing::{Config, Node, ProduceOptions, ReadOptions, Record, TopicSettings};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let dir = tempfile::tempdir()?;
/// let node = Node::start(Config::new("solo", dir.path())).await?;
/// node.create_topic("orders", TopicSettings::default()).await?;
/// node.produce("orders", &[Record::new("hello").with_key("a")], &ProduceOptions::default()).await?;
///
/// let page = node.read("orders", &ReadOptions::default()).await?;
/// assert_eq!(page.records[0].value.as_deref(), Some(&b"hello"[..]));
/// node.stop().await;
/// # Ok(())
/// # }
/// ```
pub struct Node {
    pub(crate) broker: Broker,
    http_addr: SocketAddr,
    ready: watch::Receiver<bool>,
    failure: watch::Receiver<Option<StartError>>,
    stop: DropGuard,
    life: JoinHandle<()>,
    disk: std::sync::Weak<dyn Disk>,
}

impl Node {
    /// Recovers the data directory and starts listening. The node then finds its cluster in the
    /// background; requests wait a few seconds for that, and [`ready`](Self::ready) as long as it takes.
    pub async fn start(config: Config) -> Result<Self, StartError> {
        Self::start_with_slow_sync(config, Duration::ZERO).await
    }

    /// For `waxwing bench`: every sync takes `delay` longer. It is no part of the public API.
    #[doc(hidden)]
    pub async fn start_with_slow_sync(config: Config, delay: Duration) -> Result<Self, StartError> {
        config.validate().map_err(StartError)?;
        config.check_exposure().await.map_err(StartError)?;
        let secrets = Arc::new(Secrets::load(&config).await.map_err(StartError)?);
        let metrics = Arc::<Metrics>::default();
        let dir = config.data_dir.clone();
        let disk =
            Executor::threads().run(move || LocalDisk::create(&dir)).await.map_err(|error| unusable(&config, error))?;
        let fsync = metrics.fsync.clone();
        let env = Env::real(disk.slowed(delay).timed(move |time| fsync.observe(time.as_secs_f64())), metrics);
        let network = tls::network::secure(env.network.clone(), &secrets);
        tokio::spawn(config.clone().warn_if_cut_off_by_loopback());
        Self::start_in(config, Env { network, secrets, ..env }).await
    }

    pub(crate) async fn start_in(config: Config, env: Env) -> Result<Self, StartError> {
        let peer = listen(&env, "peer", &config.peer, &config.advertise_peer).await?;
        let http = listen(&env, "http", &config.http, &config.advertise_http).await?;
        let kafka = match &config.kafka {
            Some(address) => Some(listen(&env, "kafka", address, &config.advertise_kafka).await?),
            None => None,
        };
        let (identity, store) = open_directory(&config, &env).await.map_err(|error| unusable(&config, error))?;
        let profile = Profile {
            peer: peer.advertised,
            http: http.advertised,
            labels: config.labels.iter().cloned().collect(),
            version: version_with_format(env!("CARGO_PKG_VERSION")),
        };

        let disk = Arc::downgrade(&env.disk);
        let started = control::start(config.clone(), env, identity, profile).await;
        let (control, bootstrap) = started.map_err(|error| no_raft_state(&config, error))?;
        control.tasks.spawn(control.peers.clone().serve(peer.listener));
        let replication = Replication::new(control, store);
        let (is_ready, ready) = watch::channel(false);
        let broker = Broker::new(replication.clone(), ready.clone());

        let (failed, failure) = watch::channel(None);
        let stop = CancellationToken::new();
        let life = Life { replication, is_ready, failed, stop: stop.clone() };
        let life = tokio::spawn(life.run(bootstrap, http.listener, kafka, broker.clone()));
        Ok(Self { broker, http_addr: http.bound, ready, failure, stop: stop.drop_guard(), life, disk })
    }

    /// Where it serves HTTP.
    pub fn http_addr(&self) -> SocketAddr {
        self.http_addr
    }

    /// Waits until the node serves, or never will.
    pub async fn ready(&self) -> Result<(), StartError> {
        let mut ready = self.ready.clone();
        tokio::select! {
            biased;
            cause = self.failed() => Err(cause),
            Ok(()) = async { ready.wait_for(|ready| *ready).await.map(drop) } => Ok(()),
        }
    }

    /// Resolves if the node stops by itself: it was refused or removed, or its Raft store failed.
    pub async fn failed(&self) -> StartError {
        let cause = self.failure.clone().wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
        cause.unwrap_or_else(|| StartError("the node has stopped".into()))
    }

    /// Reads the certificate, the authorities, the admin token and the cluster secret from their files again.
    ///
    /// If any of them is bad, all stay as they were. Connections that are open stay open.
    pub async fn reload(&self) -> Result<(), StartError> {
        self.broker.env().secrets.reload(self.broker.config()).await.map_err(StartError)
    }

    /// Hands its work to the other nodes, finishes the requests in flight, and releases its directory.
    pub async fn stop(self) {
        let Self { broker, stop, life, disk, .. } = self;
        drop((broker, stop));
        if let Err(error) = life.await {
            tracing::error!(%error, "the node did not stop cleanly");
        }
        let released = async {
            while disk.strong_count() > 0 {
                sleep(Duration::from_millis(1)).await;
            }
        };
        if timeout(STOP_TIMEOUT, released).await.is_err() {
            tracing::warn!(
                "the node has stopped, with all that it acknowledged synced, but it has yet to let go of its directory"
            );
        }
    }

    /// Creates a topic, or returns it if it exists and agrees with the settings given.
    pub async fn create_topic(&self, name: &str, settings: TopicSettings) -> Result<Topic, Error> {
        Ok(self.broker.topics.create(name, settings).await?.topic)
    }

    /// Appends records, and returns once a quorum has fsynced them.
    pub async fn produce(&self, topic: &str, records: &[Record], options: &ProduceOptions) -> Result<Produced, Error> {
        let batch = Record::batch(records);
        let size = batch.bytes().len();
        let limit = self.broker.config().max_request_bytes as usize;
        if size > limit {
            let detail = format!("the records take {size} bytes, and the limit is {limit}");
            return Err(Error::new(crate::Code::RequestTooLarge, detail).or_outcome(Outcome::None));
        }
        let admitted = self.broker.writes.budget.admit(size, size, options.timeout).await;
        let _permit = admitted.map_err(|error| error.or_outcome(Outcome::None))?;
        Ok(self.broker.writes.produce(topic, batch, options).await?.produced)
    }

    /// Reads one page.
    pub async fn read(&self, topic: &str, options: &ReadOptions) -> Result<Page, Error> {
        let page = self.broker.pages.read(topic, options).await?;
        Ok(Page::new(&page.frames, page.cursor, page.more, page.ranges.unwrap_or_default()))
    }
}

/// What runs for as long as the node does.
struct Life {
    replication: Arc<Replication>,
    is_ready: watch::Sender<bool>,
    failed: watch::Sender<Option<StartError>>,
    stop: CancellationToken,
}

impl Drop for Life {
    fn drop(&mut self) {
        self.replication.control.peers.close();
    }
}

impl Life {
    async fn run(self, bootstrap: Bootstrap, http: Box<dyn Listener>, kafka: Option<Port>, broker: Broker) {
        let control = &self.replication.control;
        let stop_listening = CancellationToken::new();
        let serve = async {
            bootstrap.run().await?;
            self.replication.serve().await.map_err(|error| format!("the journal cannot be written: {error}"))?;
            heal::start(&self.replication);
            control.tasks.spawn(crate::compaction::run(self.replication.clone()));
            self.is_ready.send_replace(true);
            tracing::info!(name = control.config.name, "serving");
            std::future::pending::<Result<(), String>>().await
        };
        let live = async {
            tokio::select! {
                biased;
                () = self.stop.cancelled() => self.hand_over().await,
                cause = control.failure() => self.fail(cause),
                Err(cause) = serve => self.fail(cause),
            }
            stop_listening.cancel();
        };
        let places = Places::new(Capacity::of_this_process(control.config.max_connections));
        let kafka = serve_kafka(kafka, broker.clone(), places.clone(), stop_listening.clone());
        tokio::join!(live, http::serve(http, broker, places, stop_listening.clone()), kafka);
        self.is_ready.send_replace(false);
        if timeout(STOP_TIMEOUT, control.shutdown()).await.is_err() {
            tracing::warn!("the control plane's last write has not returned");
        }
        control.tasks.cancel();
        control.tasks.ended().await;
    }

    fn fail(&self, cause: String) {
        self.failed.send_replace(Some(StartError(cause)));
    }

    async fn hand_over(&self) {
        let control = &self.replication.control;
        let mut live = control.liveness.subscribe();
        let is_stopping = |node: &Vitals| node.declines_copies && !node.is_full;
        let hand_over = async {
            tokio::select! {
                biased;
                () = self.replication.step_down().then(|()| control.succession.hand_over()) => {}
                // When a whole cluster is stopped, nobody is left to take anything over.
                _ = live.wait_for(|live| live.iter().all(|(disk, node)| *disk == control.me || is_stopping(node))).map(drop) => {}
            }
        };
        if *self.is_ready.borrow() && timeout(STOP_TIMEOUT, hand_over).await.is_err() {
            tracing::warn!("the other nodes did not take this one's work over in time, so they will fail it over");
        }
    }
}

#[cfg(feature = "kafka")]
async fn serve_kafka(port: Option<Port>, broker: Broker, places: Places, stop: CancellationToken) {
    if let Some(Port { listener, advertised, .. }) = port {
        crate::kafka::serve(listener, advertised, broker, places, stop).await;
    }
}

/// The settings have been checked, so there is no such port.
#[cfg(not(feature = "kafka"))]
async fn serve_kafka(_: Option<Port>, _: Broker, _: Places, _: CancellationToken) {}

struct Port {
    listener: Box<dyn Listener>,
    bound: SocketAddr,
    /// The address that others are told to use.
    advertised: String,
}

async fn listen(env: &Env, flag: &str, address: &str, advertise: &Option<String>) -> Result<Port, StartError> {
    let failed = |error| StartError(format!("cannot listen on --{flag} {address}: {error}"));
    let listener = env.network.listen(address).await.map_err(failed)?;
    let bound = listener.address().map_err(failed)?;
    let advertised = match (advertise, address.rsplit_once(':')) {
        (Some(advertised), _) => advertised.clone(),
        (None, Some((host, _))) => format!("{host}:{}", bound.port()),
        (None, None) => bound.to_string(),
    };
    Ok(Port { listener, bound, advertised })
}
