//! TLS over a node's network. Each new connection uses the certificate that is current then.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_rustls::rustls::{AlertDescription, Error};

use crate::env::{Listener, Network, Stream};
use crate::secrets::{Certificate, Secrets};
use crate::tls;

/// Another node dials ten times a second, so each kind of refusal is logged only this often.
const WARN_EVERY: Duration = Duration::from_secs(60);

struct Secured {
    plain: Arc<dyn Network>,
    secrets: Arc<Secrets>,
    last_warnings: Mutex<BTreeMap<&'static str, Instant>>,
}

/// Puts TLS over a network, if the node has a certificate.
pub(crate) fn secure(plain: Arc<dyn Network>, secrets: &Arc<Secrets>) -> Arc<dyn Network> {
    if secrets.current().certificate.is_none() {
        return plain;
    }
    Arc::new(Secured { plain, secrets: secrets.clone(), last_warnings: Mutex::default() })
}

impl Secured {
    fn with_certificate<T>(&self, take: impl FnOnce(&Certificate) -> T) -> T {
        take(self.secrets.current().certificate.as_ref().expect("a reload reads the same files"))
    }

    /// The other end says why it refuses this node's certificate, in an alert.
    fn warn_if_refused(&self, error: &io::Error) {
        let Some(Error::AlertReceived(alert)) = tls::cause_of(error) else { return };
        let why = match alert {
            AlertDescription::CertificateExpired => "it has expired, or is not valid yet, by that one's clock",
            AlertDescription::UnknownCA | AlertDescription::DecryptError => "it does not trust its authority",
            // Some libraries send this one whatever they find wrong.
            AlertDescription::BadCertificate => "most likely it is for the wrong name",
            _ => return,
        };
        let mut last_warnings = self.last_warnings.lock();
        if last_warnings.get(why).is_none_or(|last| last.elapsed() >= WARN_EVERY) {
            last_warnings.insert(why, Instant::now());
            tracing::warn!("a client or another node has refused this node's certificate: {why}");
        }
    }
}

impl Network for Secured {
    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        self.plain.listen(address)
    }

    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            let trust = self.with_certificate(|certificate| certificate.trust.clone());
            let secured = trust.connect(address, self.plain.connect(address).await?).await?;
            Ok(Box::new(secured) as Box<dyn Stream>)
        })
    }

    fn greet(&self, accepted: Box<dyn Stream>) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            let acceptor = self.with_certificate(|certificate| certificate.acceptor.clone());
            let secured = acceptor.accept(accepted).await.inspect_err(|error| self.warn_if_refused(error))?;
            Ok(Box::new(secured) as Box<dyn Stream>)
        })
    }
}
