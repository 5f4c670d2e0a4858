//! The admin token, the cluster secret and the certificate, as a node keeps them: never as text.
//!
//! They are read from their files together, at start and at each reload. If any is bad, all stay as they were.

mod certificate;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::RwLock;
use ring::{digest, hmac};
use subtle::ConstantTimeEq;
use waxwing_storage::Millis;

pub(crate) use self::certificate::Certificate;
use crate::Config;
use crate::api::lines;

/// Shorter secrets could be guessed.
const MIN_SECRET_BYTES: usize = 16;

/// The SHA-256 of a token.
#[derive(Clone, Copy)]
pub(crate) struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(text: &str) -> Self {
        Self(digest::digest(&digest::SHA256, text.as_bytes()).as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }

    pub fn matches(&self, other: &[u8; 32]) -> bool {
        self.0.ct_eq(other).into()
    }
}

/// What the files held at one moment.
pub(crate) struct Loaded {
    pub admin_token: Option<Digest>,
    /// Nodes without a secret all prove the empty one, so there is only one handshake.
    pub cluster: hmac::Key,
    pub certificate: Option<Certificate>,
}

impl Default for Loaded {
    fn default() -> Self {
        Self { admin_token: None, cluster: hmac::Key::new(hmac::HMAC_SHA256, &[]), certificate: None }
    }
}

impl Loaded {
    async fn read(config: &Config) -> Result<Self, String> {
        let mut loaded = Self { certificate: Certificate::read(config).await?, ..Self::default() };
        if let Some(path) = &config.admin_token_file {
            loaded.admin_token = Some(Digest::of(&read_secret("admin-token-file", path).await?));
        }
        if let Some(path) = &config.cluster_secret_file {
            let secret = read_secret("cluster-secret-file", path).await?;
            loaded.cluster = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
        }
        Ok(loaded)
    }
}

#[derive(Default)]
pub(crate) struct Secrets {
    current: RwLock<Arc<Loaded>>,
    has_failed_to_reload: AtomicBool,
}

impl From<Loaded> for Secrets {
    fn from(loaded: Loaded) -> Self {
        Self { current: RwLock::new(Arc::new(loaded)), has_failed_to_reload: AtomicBool::new(false) }
    }
}

impl Secrets {
    /// A certificate that others would refuse gets only a warning, since the node can still dial them.
    pub async fn load(config: &Config) -> Result<Self, String> {
        let loaded = Loaded::read(config).await?;
        loaded.certificate.iter().for_each(|certificate| certificate.warn_of_fault(config));
        Ok(loaded.into())
    }

    pub async fn reload(&self, config: &Config) -> Result<(), String> {
        let reloaded = self.replace(config).await;
        self.has_failed_to_reload.store(reloaded.is_err(), Relaxed);
        reloaded
    }

    async fn replace(&self, config: &Config) -> Result<(), String> {
        let new = Loaded::read(config).await?;
        if let Some((new, old)) = new.certificate.as_ref().zip(self.current().certificate.as_ref()) {
            new.check_is_no_worse_than(old)?;
            new.warn_of_fault(config);
            new.warn_if_it_distrusts(old);
        }
        *self.current.write() = Arc::new(new);
        Ok(())
    }

    pub fn current(&self) -> Arc<Loaded> {
        self.current.read().clone()
    }

    pub fn has_failed_to_reload(&self) -> bool {
        self.has_failed_to_reload.load(Relaxed)
    }

    /// `None` without TLS.
    pub fn certificate_expiry(&self) -> Option<Millis> {
        self.current().certificate.as_ref().map(|certificate| certificate.expiry)
    }
}

/// The contents of the file that a flag names.
async fn read_file(flag: &str, path: &Path) -> Result<Vec<u8>, String> {
    let refused = |cause: &dyn std::fmt::Display| format!("cannot read --{flag} {}: {cause}", path.display());
    let bytes = tokio::fs::read(path).await.map_err(|error| refused(&error))?;
    Ok(lines::without_bom(&bytes).map_err(|cause| refused(&cause))?.to_vec())
}

async fn read_secret(flag: &str, path: &Path) -> Result<String, String> {
    let bytes = read_file(flag, path).await?;
    let is_fit = |text: &&str| text.len() >= MIN_SECRET_BYTES && text.bytes().all(|byte| byte.is_ascii_graphic());
    str::from_utf8(bytes.trim_ascii()).ok().filter(is_fit).map(str::to_owned).ok_or_else(|| {
        format!(
            "--{flag} {} must hold one word of at least {MIN_SECRET_BYTES} ASCII characters; \
             `openssl rand -hex 32` makes one",
            path.display()
        )
    })
}
