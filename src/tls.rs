//! TLS, for both of a node's ports and for the client.

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::Config;
use crate::api::lines;
use crate::env::{Listener, Network, Stream};
use crate::secrets::read_file;

/// Checks servers against some certificate authorities.
#[derive(Clone)]
pub(crate) struct Trust(TlsConnector);

impl Trust {
    /// Trusts the authorities in `pem`, or else the system's.
    pub fn new(pem: Option<&[u8]>) -> Result<Self, String> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match pem {
            Some(pem) => certificates(pem)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        Ok(Self(
            Arc::new(
                ClientConfig::builder_with_provider(provider())
                    .with_safe_default_protocol_versions()
                    .map_err(|error| error.to_string())?
                    .with_root_certificates(roots)
                    .with_no_client_auth(),
            )
            .into(),
        ))
    }

    /// Begins TLS on a stream that was dialled at `address`, which is `host:port`.
    pub async fn connect(&self, address: &str, stream: impl Stream) -> io::Result<Box<dyn Stream>> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(self.0.connect(name, stream).await?))
    }
}

/// Named outright, since a program that embeds a node may have linked a second one.
#[allow(deprecated, reason = "it lacks post-quantum key exchange, but builds with no more than a C compiler")]
fn provider() -> Arc<tokio_rustls::rustls::crypto::CryptoProvider> {
    Arc::new(tokio_rustls::rustls::crypto::ring::default_provider())
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    // A chain is often several files joined, and a mark before a later one would hide it from the parser.
    let pem = lines::normalized(pem)?;
    let found =
        CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>().map_err(|error| error.to_string())?;
    if found.is_empty() { Err("it holds no PEM certificate".into()) } else { Ok(found) }
}

struct Secured {
    plain: Arc<dyn Network>,
    trust: Trust,
    acceptor: TlsAcceptor,
}

/// Puts TLS over a network, if the settings ask for it.
pub(crate) async fn secure(plain: Arc<dyn Network>, config: &Config) -> Result<Arc<dyn Network>, String> {
    let (Some(cert), Some(key)) = (&config.tls_cert, &config.tls_key) else { return Ok(plain) };
    let chain = certificates(&read_file("tls-cert", cert).await?).map_err(|cause| format!("--tls-cert: {cause}"))?;
    let key = PrivateKeyDer::from_pem_slice(&read_file("tls-key", key).await?)
        .map_err(|_| "--tls-key: it holds no unencrypted PEM private key")?;
    let server = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .and_then(|server| server.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| format!("--tls-key does not go with --tls-cert: {error}"))?;
    let authorities = match &config.tls_ca {
        Some(path) => Some(read_file("tls-ca", path).await?),
        None => None,
    };
    let trust = Trust::new(authorities.as_deref()).map_err(|cause| format!("--tls-ca: {cause}"))?;
    Ok(Arc::new(Secured { plain, trust, acceptor: Arc::new(server).into() }))
}

impl Network for Secured {
    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        self.plain.listen(address)
    }

    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move { self.trust.connect(address, self.plain.connect(address).await?).await })
    }

    fn greet(&self, accepted: Box<dyn Stream>) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        Box::pin(async move { Ok(Box::new(self.acceptor.accept(accepted).await?) as Box<dyn Stream>) })
    }
}
