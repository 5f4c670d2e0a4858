//! Checking a server's certificate, for nodes and for the client, and saying in plain words why one is refused.

pub(crate) mod network;

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::client::verify_server_cert_signed_by_trust_anchor;
use tokio_rustls::rustls::client::verify_server_name;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{CertificateError, ClientConfig, Error, RootCertStore};
use waxwing_storage::Millis;

use crate::api::lines;
use crate::api::units::time_text;

/// Checks servers against some certificate authorities.
#[derive(Clone)]
pub(crate) struct Trust {
    roots: Arc<RootCertStore>,
    connector: TlsConnector,
}

impl Trust {
    /// Trusts the authorities in `pem`, or else the system's.
    pub fn new(pem: Option<&[u8]>) -> Result<Self, String> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match pem {
            Some(pem) => certificates(pem)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let roots = Arc::new(roots);
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_root_certificates(roots.clone())
            .with_no_client_auth();
        Ok(Self { roots, connector: Arc::new(config).into() })
    }

    /// Begins TLS on a stream that was dialled at `address`, which is `host:port`.
    pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        address: &str,
        stream: S,
    ) -> io::Result<TlsStream<S>> {
        let name = name_in(address).map_err(io::Error::other)?;
        self.connector.connect(name, stream).await.map_err(|error| match cause_of(&error) {
            Some(cause @ Error::InvalidCertificate(_)) => io::Error::new(error.kind(), explain(cause)),
            _ => error,
        })
    }

    /// Makes the checks that [`connect`](Self::connect) would, of a server at `address` that shows `chain`.
    pub fn check(&self, chain: &[CertificateDer<'_>], address: &str) -> Result<(), Error> {
        let own = ParsedCertificate::try_from(&chain[0])?;
        let algorithms = provider().signature_verification_algorithms.all;
        verify_server_cert_signed_by_trust_anchor(&own, &self.roots, &chain[1..], UnixTime::now(), algorithms)?;
        verify_server_name(&own, &name_in(address)?)
    }
}

fn name_in(address: &str) -> Result<ServerName<'static>, Error> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    ServerName::try_from(host.to_owned()).map_err(|_| Error::General(format!("{host:?} is no host name")))
}

/// What went wrong in TLS itself, if that is what ended a handshake.
pub(crate) fn cause_of(error: &io::Error) -> Option<&Error> {
    error.get_ref()?.downcast_ref()
}

/// Why a server's certificate is refused. The words stay the same for as long as the cause does.
pub(crate) fn explain(error: &Error) -> String {
    let time = |time: &UnixTime| time_text(Millis(time.as_secs() as i64 * 1000));
    let Error::InvalidCertificate(fault) = error else { return error.to_string() };
    match fault {
        CertificateError::ExpiredContext { not_after, .. } => {
            format!("its certificate expired at {}; renew it, and reload the node", time(not_after))
        }
        CertificateError::NotValidYetContext { not_before, .. } => {
            format!("its certificate is not valid until {}; check the clocks", time(not_before))
        }
        CertificateError::NotValidForNameContext { expected, presented } => {
            let names = if presented.is_empty() { "no subjectAltName".into() } else { presented.join(", ") };
            format!("its certificate is for the wrong name: it has {names}, and is dialled as {}", expected.to_str())
        }
        // An authority of the same name and another key gives a bad signature.
        CertificateError::UnknownIssuer | CertificateError::BadSignature => {
            "its certificate is from an authority that is not trusted; give --tls-ca that authority's own".into()
        }
        other => format!("its certificate is not valid: {other}"),
    }
}

/// Named outright, since a program that embeds a node may have linked a second one.
#[allow(deprecated, reason = "it lacks post-quantum key exchange, but builds with no more than a C compiler")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(tokio_rustls::rustls::crypto::ring::default_provider())
}

/// There is at least one.
pub(crate) fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    // A chain is often several files joined, and a mark before a later one would hide it from the parser.
    let pem = lines::normalized(pem)?;
    let found =
        CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>().map_err(|error| error.to_string())?;
    if found.is_empty() { Err("it holds no PEM certificate".into()) } else { Ok(found) }
}
