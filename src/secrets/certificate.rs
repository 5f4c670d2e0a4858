//! A node's certificate and the authorities that it trusts, and whether the other nodes would accept it.

use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{CertificateError, Error, ServerConfig};
use waxwing_storage::Millis;
use x509_cert::der::Decode;

use super::read_file;
use crate::Config;
use crate::tls::{self, Trust};

pub(crate) struct Certificate {
    pub trust: Trust,
    pub acceptor: TlsAcceptor,
    pub expiry: Millis,
    chain: Vec<CertificateDer<'static>>,
    /// Where the other nodes dial this one.
    address: String,
}

impl Certificate {
    /// `None` if the settings do not ask for TLS.
    pub(super) async fn read(config: &Config) -> Result<Option<Self>, String> {
        let (Some(cert), Some(key)) = (&config.tls_cert, &config.tls_key) else { return Ok(None) };
        let of_cert = |cause| format!("--tls-cert: {cause}");
        let chain = tls::certificates(&read_file("tls-cert", cert).await?).map_err(of_cert)?;
        let expiry = expiry_of(&chain[0]).map_err(of_cert)?;
        let key = PrivateKeyDer::from_pem_slice(&read_file("tls-key", key).await?)
            .map_err(|_| "--tls-key: it holds no unencrypted PEM private key")?;
        let server = ServerConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()
            .and_then(|server| server.with_no_client_auth().with_single_cert(chain.clone(), key))
            .map_err(|error| format!("--tls-key does not go with --tls-cert: {error}"))?;
        let authorities = match &config.tls_ca {
            Some(path) => Some(read_file("tls-ca", path).await?),
            None => None,
        };
        let trust = Trust::new(authorities.as_deref()).map_err(|cause| format!("--tls-ca: {cause}"))?;
        let address = config.advertise_peer.as_ref().unwrap_or(&config.peer).clone();
        Ok(Some(Self { trust, acceptor: Arc::new(server).into(), expiry, chain, address }))
    }

    /// Why a node with the same authorities would refuse it now.
    fn fault(&self) -> Option<Error> {
        self.trust.check(&self.chain, &self.address).err()
    }

    /// A node that has no peers may well have a certificate that only its clients accept.
    pub(super) fn warn_of_fault(&self, config: &Config) {
        let has_peers = config.join.is_some() || !config.bootstrap.is_empty() || config.advertise_peer.is_some();
        if let Some(fault) = self.fault().filter(|fault| has_peers || is_out_of_date(fault)) {
            tracing::warn!("others will refuse this node, since {}", tls::explain(&fault));
        }
    }

    /// The other nodes are likely to have certificates from the authority that signed this node's last one.
    pub(super) fn warn_if_it_distrusts(&self, old: &Self) {
        if old.fault().is_none() && self.trust.check(&old.chain, &old.address).is_err() {
            tracing::warn!(
                "--tls-ca no longer has the authority of this node's last certificate, so any node that still uses that \
                 authority will be refused at its next connection; keep both in the file until all have renewed"
            );
        }
    }

    pub(super) fn check_is_no_worse_than(&self, old: &Self) -> Result<(), String> {
        match self.fault() {
            Some(fault) if is_out_of_date(&fault) || old.fault().is_none() => {
                Err(format!("others would refuse this node, since {}", tls::explain(&fault)))
            }
            _ => Ok(()),
        }
    }
}

fn is_out_of_date(fault: &Error) -> bool {
    use CertificateError::{ExpiredContext, NotValidYetContext};
    matches!(fault, Error::InvalidCertificate(ExpiredContext { .. } | NotValidYetContext { .. }))
}

fn expiry_of(certificate: &CertificateDer<'_>) -> Result<Millis, String> {
    let parsed = x509_cert::Certificate::from_der(certificate).map_err(|error| format!("it is malformed: {error}"))?;
    let since_1970 = parsed.tbs_certificate().validity().not_after.to_unix_duration();
    Ok(Millis(since_1970.as_millis() as i64))
}
