//! The admin token and the cluster secret, as a node keeps them: never as text.

use std::path::Path;

use ring::{digest, hmac};
use subtle::ConstantTimeEq;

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

pub(crate) struct Secrets {
    pub admin_token: Option<Digest>,
    /// Nodes without a secret all prove the empty one, so there is only one handshake.
    pub cluster: hmac::Key,
}

impl Default for Secrets {
    fn default() -> Self {
        Self { admin_token: None, cluster: hmac::Key::new(hmac::HMAC_SHA256, &[]) }
    }
}

impl Secrets {
    pub async fn load(config: &Config) -> Result<Self, String> {
        let mut secrets = Self::default();
        if let Some(path) = &config.admin_token_file {
            secrets.admin_token = Some(Digest::of(&read_secret("admin-token-file", path).await?));
        }
        if let Some(path) = &config.cluster_secret_file {
            secrets.cluster =
                hmac::Key::new(hmac::HMAC_SHA256, read_secret("cluster-secret-file", path).await?.as_bytes());
        }
        Ok(secrets)
    }
}

/// The contents of the file that a flag names.
pub(crate) async fn read_file(flag: &str, path: &Path) -> Result<Vec<u8>, String> {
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
