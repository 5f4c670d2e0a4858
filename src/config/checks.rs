//! Refusing settings that are out of range, contradict each other, or leave a port unguarded.

use std::net::IpAddr;
use std::time::Duration;

use super::Config;
use crate::api::names::check_name;

impl Config {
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
