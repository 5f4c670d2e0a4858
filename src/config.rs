//! A node's settings.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Args, FromArgMatches};

use crate::api::names::check_name;
use crate::api::units::Unit;

/// How to run a node. Each field is also a flag of `waxwing serve`, and a `WAXWING_*` variable.
#[derive(Clone, Debug, Args)]
#[non_exhaustive]
pub struct Config {
    /// The node's name, unique in its cluster
    #[arg(long, env = "WAXWING_NAME")]
    pub name: String,
    /// Where the node keeps its data; made if it is missing
    #[arg(long, env = "WAXWING_DATA_DIR", value_name = "DIR")]
    pub data_dir: PathBuf,
    /// Where to serve HTTP
    #[arg(long, env = "WAXWING_HTTP", value_name = "ADDR", default_value = "127.0.0.1:7701")]
    pub http: String,
    /// Where to listen for other nodes
    #[arg(long, env = "WAXWING_PEER", value_name = "ADDR", default_value = "127.0.0.1:7801")]
    pub peer: String,
    /// Where to listen for Kafka's clients; give it to every node of a cluster, or to none
    #[arg(long, env = "WAXWING_KAFKA", value_name = "ADDR")]
    pub kafka: Option<String>,
    /// The address to tell Kafka's clients, if it is not the one bound
    #[arg(long, env = "WAXWING_ADVERTISE_KAFKA", value_name = "ADDR")]
    pub advertise_kafka: Option<String>,
    /// The HTTP address to tell clients, if it is not the one bound
    #[arg(long, env = "WAXWING_ADVERTISE_HTTP", value_name = "ADDR")]
    pub advertise_http: Option<String>,
    /// The peer address to tell other nodes, if it is not the one bound
    #[arg(long, env = "WAXWING_ADVERTISE_PEER", value_name = "ADDR")]
    pub advertise_peer: Option<String>,
    /// Found a cluster: the peer addresses of all its founders, the same on each
    #[arg(long, env = "WAXWING_BOOTSTRAP", value_name = "ADDR,...", value_delimiter = ',')]
    pub bootstrap: Vec<String>,
    /// Join a cluster: the peer address of any member
    #[arg(long, env = "WAXWING_JOIN", value_name = "ADDR")]
    pub join: Option<String>,
    /// A fact about the node, such as zone=a; may be repeated
    #[arg(long = "label", env = "WAXWING_LABEL", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    pub labels: Vec<(String, String)>,
    /// Put a segment's copies on nodes that differ in this label, where possible
    #[arg(long, env = "WAXWING_SPREAD_LABEL", value_name = "KEY", default_value = "zone")]
    pub spread_label: String,

    /// A file with the token that may do anything. With it, every request needs a token
    #[arg(long, env = "WAXWING_ADMIN_TOKEN_FILE", value_name = "FILE", help_heading = "Access")]
    pub admin_token_file: Option<PathBuf>,
    /// A file with the secret that nodes prove to each other, the same on each
    #[arg(long, env = "WAXWING_CLUSTER_SECRET_FILE", value_name = "FILE", help_heading = "Access")]
    pub cluster_secret_file: Option<PathBuf>,
    /// Listen beyond loopback without an admin token or a cluster secret
    #[arg(long, env = "WAXWING_INSECURE", value_parser = BoolishValueParser::new(), help_heading = "Access")]
    pub insecure: bool,
    /// A PEM file with the node's certificate chain. With it, every port uses TLS
    #[arg(long, env = "WAXWING_TLS_CERT", value_name = "FILE", help_heading = "Access")]
    pub tls_cert: Option<PathBuf>,
    /// A PEM file with the certificate's private key
    #[arg(long, env = "WAXWING_TLS_KEY", value_name = "FILE", help_heading = "Access")]
    pub tls_key: Option<PathBuf>,
    /// A PEM file with the authorities that sign the other nodes' certificates [default: the system's]
    #[arg(long, env = "WAXWING_TLS_CA", value_name = "FILE", help_heading = "Access")]
    pub tls_ca: Option<PathBuf>,
    /// An origin, such as `https://app.example.com`, whose pages may call this node; may be repeated
    #[arg(long = "cors-origin", env = "WAXWING_CORS_ORIGIN", value_name = "ORIGIN", value_delimiter = ',', value_parser = origin, help_heading = "Access")]
    pub cors_origins: Vec<String>,

    /// The largest record: its key, value and headers
    #[arg(long, env = "WAXWING_MAX_RECORD_BYTES", default_value = "8MiB", value_parser = u64::parse, help_heading = "Limits")]
    pub max_record_bytes: u64,
    /// The largest request body
    #[arg(long, env = "WAXWING_MAX_REQUEST_BYTES", default_value = "32MiB", value_parser = u64::parse, help_heading = "Limits")]
    pub max_request_bytes: u64,
    /// The most records in one request
    #[arg(long, env = "WAXWING_MAX_REQUEST_RECORDS", default_value = "1000000", help_heading = "Limits")]
    pub max_request_records: u32,
    /// The most HTTP and Kafka connections together; more are closed, over HTTP after a 503
    #[arg(long, env = "WAXWING_MAX_CONNECTIONS", default_value = "8192", help_heading = "Limits")]
    pub max_connections: usize,
    /// The most bytes of produce requests to hold at once; more wait. Pages for readers have a budget of the same size, and shrink to fit it
    #[arg(long, env = "WAXWING_MAX_INFLIGHT_BYTES", default_value = "64MiB", value_parser = u64::parse, help_heading = "Limits")]
    pub max_inflight_bytes: u64,
    /// How many topics have metrics of their own, the oldest first
    #[arg(long, env = "WAXWING_MAX_METRIC_TOPICS", default_value = "1000", help_heading = "Limits")]
    pub max_metric_topics: usize,
    /// How long after a producer's last write its retries are still known as duplicates
    #[arg(long, env = "WAXWING_PRODUCER_EXPIRY", default_value = "7d", value_parser = Duration::parse, help_heading = "Limits")]
    pub producer_expiry: Duration,
    /// The size of the journal, which commits small appends. Up to a quarter of this is held in memory, and another three quarters is reserved on disk
    #[arg(long, env = "WAXWING_JOURNAL_BYTES", default_value = "32MiB", value_parser = u64::parse, help_heading = "Limits")]
    pub journal_bytes: u64,

    /// How long a node may leave a heartbeat unanswered before it is suspected to be dead
    #[arg(long, env = "WAXWING_SUSPECT_AFTER", default_value = "500ms", value_parser = Duration::parse, help_heading = "Healing")]
    pub suspect_after: Duration,
    /// The control plane elects a new leader after up to twice this much silence
    #[arg(long, env = "WAXWING_ELECTION_TIMEOUT", default_value = "300ms", value_parser = Duration::parse, help_heading = "Healing")]
    pub election_timeout: Duration,
    /// How many control-plane writes there are between snapshots
    #[arg(long, env = "WAXWING_SNAPSHOT_EVERY", default_value = "5000", help_heading = "Healing")]
    pub snapshot_every: u64,
    /// How often the heal coordinator runs a pass when no fault has woken it
    #[arg(long, env = "WAXWING_HEAL_INTERVAL", default_value = "5s", value_parser = Duration::parse, help_heading = "Healing")]
    pub heal_interval: Duration,
    /// How long the coordinator waits for a probe, a fence or a node's report
    #[arg(long, env = "WAXWING_PROBE_TIMEOUT", default_value = "1s", value_parser = Duration::parse, help_heading = "Healing")]
    pub probe_timeout: Duration,
    /// How long the coordinator waits for a copy to be cut, filled or rebuilt
    #[arg(long, env = "WAXWING_CUT_TIMEOUT", default_value = "5s", value_parser = Duration::parse, help_heading = "Healing")]
    pub cut_timeout: Duration,
    /// How long the coordinator waits for a copy to be read back and compared with its seal
    #[arg(long, env = "WAXWING_CONFIRM_TIMEOUT", default_value = "2s", value_parser = Duration::parse, help_heading = "Healing")]
    pub confirm_timeout: Duration,
    /// How long a maintenance pass keeps starting cuts; it then has as long again for confirmations
    #[arg(long, env = "WAXWING_SETTLE_BUDGET", default_value = "2s", value_parser = Duration::parse, help_heading = "Healing")]
    pub settle_budget: Duration,
    /// The most copies that one maintenance pass tries to settle [default: --heal-batch]
    #[arg(long, env = "WAXWING_SETTLE_BATCH", help_heading = "Healing")]
    pub settle_batch: Option<usize>,
    /// The most segments that one maintenance pass repairs, and the most that it rolls
    #[arg(long, env = "WAXWING_HEAL_BATCH", default_value = "64", help_heading = "Healing")]
    pub heal_batch: usize,
    /// How long a node may be dead or sick before its copies are made again elsewhere
    #[arg(long, env = "WAXWING_REPAIR_GRACE", default_value = "30s", value_parser = Duration::parse, help_heading = "Healing")]
    pub repair_grace: Duration,
    /// The most bytes a second that this node fetches for repairs
    #[arg(long, env = "WAXWING_REPAIR_RATE", default_value = "32MiB", value_parser = u64::parse, help_heading = "Healing")]
    pub repair_rate: u64,
    /// The most bytes a second that this node reads and writes to compact topics
    #[arg(long, env = "WAXWING_COMPACT_RATE", default_value = "32MiB", value_parser = u64::parse, help_heading = "Limits")]
    pub compact_rate: u64,
    /// The most keys that a compaction holds in memory, at about 50 bytes each
    #[arg(long, env = "WAXWING_COMPACT_KEYS", default_value = "1000000", help_heading = "Limits")]
    pub compact_keys: usize,
    /// The most bytes a second that the scrub reads, as it checks stored copies for damage
    #[arg(long, env = "WAXWING_SCRUB_RATE", default_value = "8MiB", value_parser = u64::parse, help_heading = "Healing")]
    pub scrub_rate: u64,
    /// The pause after the scrub has read every copy, before it starts again
    #[arg(long, env = "WAXWING_SCRUB_INTERVAL", default_value = "15s", value_parser = Duration::parse, help_heading = "Healing")]
    pub scrub_interval: Duration,
}

fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.trim().is_empty()).ok_or("a label reads like zone=a")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

/// An origin as browsers write it.
fn origin(text: &str) -> Result<String, String> {
    let origin = text.trim().trim_end_matches('/').to_ascii_lowercase();
    let is_whole = |uri: hyper::Uri| uri.scheme().is_some() && uri.path_and_query().is_none_or(|path| path == "/");
    if origin.parse().is_ok_and(is_whole) {
        Ok(origin)
    } else {
        Err("an origin reads like https://app.example.com".into())
    }
}

impl Config {
    /// A single node with the default settings, on free loopback ports. The environment is not read.
    pub fn new(name: impl Into<String>, data_dir: impl Into<PathBuf>) -> Self {
        let flags = Self::augment_args(clap::Command::new("serve")).mut_args(|flag| flag.env(None));
        let given = ["serve", "--name=-", "--data-dir=-", "--http=127.0.0.1:0", "--peer=127.0.0.1:0"];
        let defaults = Self::from_arg_matches(&flags.get_matches_from(given)).expect("the defaults are valid");
        Self { name: name.into(), data_dir: data_dir.into(), ..defaults }
    }

    pub(crate) fn settle_batch(&self) -> usize {
        self.settle_batch.unwrap_or(self.heal_batch)
    }

    /// Refuses a bad setting by name.
    pub(crate) fn validate(&self) -> Result<(), String> {
        const MILLISECOND: Duration = Duration::from_millis(1);
        const CENTURY: Duration = Duration::from_secs(36_525 * 86_400);
        check_name("node", &self.name).map_err(|error| format!("--name: {error}"))?;
        if self.join.is_some() && !self.bootstrap.is_empty() {
            return Err("--join and --bootstrap exclude each other: a node either founds a cluster or joins one".into());
        }
        if self.kafka.is_some() && !cfg!(feature = "kafka") {
            return Err("--kafka needs a build with the `kafka` feature, which this one lacks".into());
        }
        if let Some(address) = &self.advertise_kafka {
            let has_port =
                address.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
            if self.kafka.is_none() || !has_port {
                return Err("--advertise-kafka reads like host:9092, and needs --kafka as well".into());
            }
        }
        if self.tls_cert.is_some() != self.tls_key.is_some() || (self.tls_ca.is_some() && self.tls_cert.is_none()) {
            return Err("TLS needs both --tls-cert and --tls-key, and --tls-ca (or WAXWING_TLS_CA) is for TLS".into());
        }
        for (flag, value, least) in [
            ("producer-expiry", self.producer_expiry, MILLISECOND),
            ("suspect-after", self.suspect_after, 10 * MILLISECOND),
            ("election-timeout", self.election_timeout, 60 * MILLISECOND),
            ("heal-interval", self.heal_interval, 10 * MILLISECOND),
            ("probe-timeout", self.probe_timeout, MILLISECOND),
            ("cut-timeout", self.cut_timeout, MILLISECOND),
            ("confirm-timeout", self.confirm_timeout, MILLISECOND),
            ("settle-budget", self.settle_budget, MILLISECOND),
            ("repair-grace", self.repair_grace, Duration::ZERO),
            ("scrub-interval", self.scrub_interval, 10 * MILLISECOND),
        ] {
            if !(least..=CENTURY).contains(&value) {
                return Err(format!("--{flag} must be from {least:?} to 100 years, not {value:?}"));
            }
        }
        for (flag, value, allowed) in [
            ("max-record-bytes", self.max_record_bytes, 1..=256 << 20),
            ("max-request-bytes", self.max_request_bytes, 1..=256 << 20),
            ("max-inflight-bytes", self.max_inflight_bytes, 8..=u32::MAX.into()),
            ("max-request-records", self.max_request_records.into(), 1..=u32::MAX.into()),
            ("max-connections", self.max_connections as u64, 1..=1 << 24),
            ("journal-bytes", self.journal_bytes, 64 << 10..=1 << 30),
            ("snapshot-every", self.snapshot_every, 1..=1 << 30),
            ("heal-batch", self.heal_batch as u64, 1..=4096),
            ("settle-batch", self.settle_batch() as u64, 1..=4096),
            ("repair-rate", self.repair_rate, 1024..=1 << 40),
            ("compact-rate", self.compact_rate, 1024..=1 << 40),
            ("compact-keys", self.compact_keys as u64, 1..=1 << 32),
            ("scrub-rate", self.scrub_rate, 1024..=1 << 40),
        ] {
            if !allowed.contains(&value) {
                return Err(format!("--{flag} must be from {} to {}, not {value}", allowed.start(), allowed.end()));
            }
        }
        Ok(())
    }

    /// Refuses to open a port beyond loopback that nothing guards, before anything is bound.
    pub(crate) async fn check_exposure(&self) -> Result<(), String> {
        for (flag, address, guard, is_guarded) in [
            ("http", Some(&self.http), "admin-token-file", self.admin_token_file.is_some()),
            ("kafka", self.kafka.as_ref(), "admin-token-file", self.admin_token_file.is_some()),
            ("peer", Some(&self.peer), "cluster-secret-file", self.cluster_secret_file.is_some()),
        ] {
            let Some(address) = address else { continue };
            let found = tokio::net::lookup_host(address).await;
            for ip in
                found.map_err(|error| format!("cannot listen on --{flag} {address}: {error}"))?.map(|found| found.ip())
            {
                if !(ip.is_loopback() || is_guarded || self.insecure) {
                    return Err(format!(
                        "--{flag} {address} is beyond loopback, so it needs --{guard}, or else --insecure"
                    ));
                }
                if ip.is_unspecified() && flag == "peer" && self.advertise_peer.is_none() {
                    return Err(format!("other nodes cannot dial --peer {address}; give --advertise-peer as well"));
                }
                if ip.is_unspecified() && flag == "kafka" && self.advertise_kafka.is_none() {
                    return Err(format!("clients cannot be sent to --kafka {address}; give --advertise-kafka as well"));
                }
            }
        }
        Ok(())
    }

    /// Debian gives a host's own name the address 127.0.1.1, so a node that binds its name is deaf to the others.
    pub(crate) async fn warn_if_cut_off_by_loopback(self) {
        let Some(own) = first_address(&self.peer).await.filter(IpAddr::is_loopback) else { return };
        for other in self.bootstrap.iter().chain(&self.join) {
            if first_address(other.trim()).await.is_some_and(|ip| !ip.is_loopback()) {
                let port = self.peer.rsplit(':').next().unwrap_or_default();
                return tracing::warn!(
                    "--peer {} is {own}, which is loopback, so the node at {other} cannot dial this one; bind \
                     --peer 0.0.0.0:{port}, and give this host's name in --advertise-peer",
                    self.peer
                );
            }
        }
    }
}

async fn first_address(host_and_port: &str) -> Option<IpAddr> {
    Some(tokio::net::lookup_host(host_and_port).await.ok()?.next()?.ip())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_setting_is_refused_by_name() {
        let good = Config::new("n1", "data");
        assert_eq!(good.validate(), Ok(()));
        let refusal = |config: Config| config.validate().unwrap_err();
        assert!(refusal(Config { cut_timeout: Duration::ZERO, ..good.clone() }).starts_with("--cut-timeout "));
        assert!(refusal(Config { heal_batch: 0, ..good.clone() }).starts_with("--heal-batch "));
        assert!(refusal(Config { name: "a b".into(), ..good }).starts_with("--name"));
    }

    #[tokio::test]
    async fn a_port_beyond_loopback_needs_its_guard_or_insecure() {
        let local = Config::new("n1", "data");
        assert_eq!(local.check_exposure().await, Ok(()));
        let http = Config { http: "0.0.0.0:7701".into(), ..local.clone() };
        assert!(http.check_exposure().await.unwrap_err().contains("--admin-token-file"));
        assert_eq!(Config { insecure: true, ..http.clone() }.check_exposure().await, Ok(()));

        let both = Config { admin_token_file: Some("token".into()), peer: "[::]:7801".into(), ..http };
        assert!(both.check_exposure().await.unwrap_err().contains("--cluster-secret-file"));
        let guarded = Config { cluster_secret_file: Some("secret".into()), ..both };
        assert!(guarded.check_exposure().await.unwrap_err().contains("--advertise-peer"));
        assert_eq!(Config { advertise_peer: Some("a:1".into()), ..guarded }.check_exposure().await, Ok(()));
    }
}
