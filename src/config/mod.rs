//! A node's settings.

mod checks;
#[cfg(feature = "cli")]
mod flags;

use std::path::PathBuf;
use std::time::Duration;

/// How to run a node. Each field is also a flag of `waxwing serve`, and a `WAXWING_*` variable.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[non_exhaustive]
pub struct Config {
    /// The node's name, unique in its cluster
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_NAME"))]
    pub name: String,
    /// Where the node keeps its data; made if it is missing
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_DATA_DIR", value_name = "DIR"))]
    pub data_dir: PathBuf,
    /// Where to serve HTTP
    #[cfg_attr(
        feature = "cli",
        arg(long, env = "WAXWING_HTTP", value_name = "ADDR", default_value = "127.0.0.1:7701")
    )]
    pub http: String,
    /// Where to listen for other nodes
    #[cfg_attr(
        feature = "cli",
        arg(long, env = "WAXWING_PEER", value_name = "ADDR", default_value = "127.0.0.1:7801")
    )]
    pub peer: String,
    /// Where to listen for Kafka's clients; give it to every node of a cluster, or to none
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_KAFKA", value_name = "ADDR"))]
    pub kafka: Option<String>,
    /// The address to tell Kafka's clients, if it is not the one bound
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_ADVERTISE_KAFKA", value_name = "ADDR"))]
    pub advertise_kafka: Option<String>,
    /// The HTTP address to tell clients, if it is not the one bound
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_ADVERTISE_HTTP", value_name = "ADDR"))]
    pub advertise_http: Option<String>,
    /// The peer address to tell other nodes, if it is not the one bound
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_ADVERTISE_PEER", value_name = "ADDR"))]
    pub advertise_peer: Option<String>,
    /// Found a cluster: the peer addresses of all its founders, the same on each
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_BOOTSTRAP", value_name = "ADDR,...", value_delimiter = ','))]
    pub bootstrap: Vec<String>,
    /// Join a cluster: the peer address of any member
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_JOIN", value_name = "ADDR"))]
    pub join: Option<String>,
    /// A fact about the node, such as zone=a; may be repeated
    #[cfg_attr(feature = "cli", arg(long = "label", env = "WAXWING_LABEL", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = flags::label))]
    pub labels: Vec<(String, String)>,
    /// Put a segment's copies on nodes that differ in this label, where possible
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_SPREAD_LABEL", value_name = "KEY", default_value = "zone"))]
    pub spread_label: String,

    /// A file with the token that may do anything. With it, every request needs a token
    #[cfg_attr(
        feature = "cli",
        arg(long, env = "WAXWING_ADMIN_TOKEN_FILE", value_name = "FILE", help_heading = "Access")
    )]
    pub admin_token_file: Option<PathBuf>,
    /// A file with the secret that nodes prove to each other, the same on each
    #[cfg_attr(
        feature = "cli",
        arg(long, env = "WAXWING_CLUSTER_SECRET_FILE", value_name = "FILE", help_heading = "Access")
    )]
    pub cluster_secret_file: Option<PathBuf>,
    /// Listen beyond loopback without an admin token or a cluster secret
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_INSECURE", value_parser = flags::switch(), help_heading = "Access"))]
    pub insecure: bool,
    /// A PEM file with the node's certificate chain. With it, every port uses TLS
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_TLS_CERT", value_name = "FILE", help_heading = "Access"))]
    pub tls_cert: Option<PathBuf>,
    /// A PEM file with the certificate's private key
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_TLS_KEY", value_name = "FILE", help_heading = "Access"))]
    pub tls_key: Option<PathBuf>,
    /// A PEM file with the authorities that sign the other nodes' certificates [default: the system's]
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_TLS_CA", value_name = "FILE", help_heading = "Access"))]
    pub tls_ca: Option<PathBuf>,
    /// An origin, such as `https://app.example.com`, whose pages may call this node; may be repeated
    #[cfg_attr(feature = "cli", arg(long = "cors-origin", env = "WAXWING_CORS_ORIGIN", value_name = "ORIGIN", value_delimiter = ',', value_parser = flags::origin, help_heading = "Access"))]
    pub cors_origins: Vec<String>,

    /// The largest record: its key, value and headers
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_MAX_RECORD_BYTES", default_value = "8MiB", value_parser = flags::size, help_heading = "Limits"))]
    pub max_record_bytes: u64,
    /// The largest request body
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_MAX_REQUEST_BYTES", default_value = "32MiB", value_parser = flags::size, help_heading = "Limits"))]
    pub max_request_bytes: u64,
    /// The most records in one request
    #[cfg_attr(
        feature = "cli",
        arg(long, env = "WAXWING_MAX_REQUEST_RECORDS", default_value = "1000000", help_heading = "Limits")
    )]
    pub max_request_records: u32,
    /// The most HTTP and Kafka connections together; more are closed, over HTTP after a 503
    #[cfg_attr(
        feature = "cli",
        arg(long, env = "WAXWING_MAX_CONNECTIONS", default_value = "8192", help_heading = "Limits")
    )]
    pub max_connections: usize,
    /// The most bytes of produce requests to hold at once; more wait. Pages for readers have a budget of the same size, and shrink to fit it
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_MAX_INFLIGHT_BYTES", default_value = "64MiB", value_parser = flags::size, help_heading = "Limits"))]
    pub max_inflight_bytes: u64,
    /// How many topics have metrics of their own, the oldest first
    #[cfg_attr(
        feature = "cli",
        arg(long, env = "WAXWING_MAX_METRIC_TOPICS", default_value = "1000", help_heading = "Limits")
    )]
    pub max_metric_topics: usize,
    /// How long after a producer's last write its retries are still known as duplicates
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_PRODUCER_EXPIRY", default_value = "7d", value_parser = flags::duration, help_heading = "Limits"))]
    pub producer_expiry: Duration,
    /// The size of the journal, which commits small appends. Up to a quarter of this is held in memory, and another three quarters is reserved on disk
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_JOURNAL_BYTES", default_value = "32MiB", value_parser = flags::size, help_heading = "Limits"))]
    pub journal_bytes: u64,

    /// How long a node may leave a heartbeat unanswered before it is suspected to be dead
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_SUSPECT_AFTER", default_value = "500ms", value_parser = flags::duration, help_heading = "Healing"))]
    pub suspect_after: Duration,
    /// The control plane elects a new leader after up to twice this much silence
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_ELECTION_TIMEOUT", default_value = "300ms", value_parser = flags::duration, help_heading = "Healing"))]
    pub election_timeout: Duration,
    /// How many control-plane writes there are between snapshots
    #[cfg_attr(
        feature = "cli",
        arg(long, env = "WAXWING_SNAPSHOT_EVERY", default_value = "5000", help_heading = "Healing")
    )]
    pub snapshot_every: u64,
    /// How often the heal coordinator runs a pass when no fault has woken it
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_HEAL_INTERVAL", default_value = "5s", value_parser = flags::duration, help_heading = "Healing"))]
    pub heal_interval: Duration,
    /// How long the coordinator waits for a probe, a fence or a node's report
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_PROBE_TIMEOUT", default_value = "1s", value_parser = flags::duration, help_heading = "Healing"))]
    pub probe_timeout: Duration,
    /// How long the coordinator waits for a copy to be cut, filled or rebuilt
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_CUT_TIMEOUT", default_value = "5s", value_parser = flags::duration, help_heading = "Healing"))]
    pub cut_timeout: Duration,
    /// How long the coordinator waits for a copy to be read back and compared with its seal
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_CONFIRM_TIMEOUT", default_value = "2s", value_parser = flags::duration, help_heading = "Healing"))]
    pub confirm_timeout: Duration,
    /// How long a maintenance pass keeps starting cuts; it then has as long again for confirmations
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_SETTLE_BUDGET", default_value = "2s", value_parser = flags::duration, help_heading = "Healing"))]
    pub settle_budget: Duration,
    /// The most copies that one maintenance pass tries to settle [default: --heal-batch]
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_SETTLE_BATCH", help_heading = "Healing"))]
    pub settle_batch: Option<usize>,
    /// The most segments that one maintenance pass repairs, and the most that it rolls
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_HEAL_BATCH", default_value = "64", help_heading = "Healing"))]
    pub heal_batch: usize,
    /// How long a node may be dead or sick before its copies are made again elsewhere
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_REPAIR_GRACE", default_value = "30s", value_parser = flags::duration, help_heading = "Healing"))]
    pub repair_grace: Duration,
    /// The most bytes a second that this node fetches for repairs
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_REPAIR_RATE", default_value = "32MiB", value_parser = flags::size, help_heading = "Healing"))]
    pub repair_rate: u64,
    /// The most bytes a second that this node reads and writes to compact topics
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_COMPACT_RATE", default_value = "32MiB", value_parser = flags::size, help_heading = "Limits"))]
    pub compact_rate: u64,
    /// The most keys that a compaction holds in memory, at about 50 bytes each
    #[cfg_attr(
        feature = "cli",
        arg(long, env = "WAXWING_COMPACT_KEYS", default_value = "1000000", help_heading = "Limits")
    )]
    pub compact_keys: usize,
    /// The most bytes a second that the scrub reads, as it checks stored copies for damage
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_SCRUB_RATE", default_value = "8MiB", value_parser = flags::size, help_heading = "Healing"))]
    pub scrub_rate: u64,
    /// The pause after the scrub has read every copy, before it starts again
    #[cfg_attr(feature = "cli", arg(long, env = "WAXWING_SCRUB_INTERVAL", default_value = "15s", value_parser = flags::duration, help_heading = "Healing"))]
    pub scrub_interval: Duration,
}

impl Config {
    /// A single node with the default settings, on free loopback ports. The environment is not read.
    pub fn new(name: impl Into<String>, data_dir: impl Into<PathBuf>) -> Self {
        Self {
            name: name.into(),
            data_dir: data_dir.into(),
            http: "127.0.0.1:0".into(),
            peer: "127.0.0.1:0".into(),
            kafka: None,
            advertise_kafka: None,
            advertise_http: None,
            advertise_peer: None,
            bootstrap: Vec::new(),
            join: None,
            labels: Vec::new(),
            spread_label: "zone".into(),
            admin_token_file: None,
            cluster_secret_file: None,
            insecure: false,
            tls_cert: None,
            tls_key: None,
            tls_ca: None,
            cors_origins: Vec::new(),
            max_record_bytes: 8 << 20,
            max_request_bytes: 32 << 20,
            max_request_records: 1_000_000,
            max_connections: 8192,
            max_inflight_bytes: 64 << 20,
            max_metric_topics: 1000,
            producer_expiry: Duration::from_secs(7 * 86_400),
            journal_bytes: 32 << 20,
            suspect_after: Duration::from_millis(500),
            election_timeout: Duration::from_millis(300),
            snapshot_every: 5000,
            heal_interval: Duration::from_secs(5),
            probe_timeout: Duration::from_secs(1),
            cut_timeout: Duration::from_secs(5),
            confirm_timeout: Duration::from_secs(2),
            settle_budget: Duration::from_secs(2),
            settle_batch: None,
            heal_batch: 64,
            repair_grace: Duration::from_secs(30),
            repair_rate: 32 << 20,
            compact_rate: 32 << 20,
            compact_keys: 1_000_000,
            scrub_rate: 8 << 20,
            scrub_interval: Duration::from_secs(15),
        }
    }

    pub(crate) fn settle_batch(&self) -> usize {
        self.settle_batch.unwrap_or(self.heal_batch)
    }
}
