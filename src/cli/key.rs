//! The flags that name one key.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use clap::Args;

#[derive(Args)]
#[group(id = "one_key", multiple = false)]
pub struct Key {
    /// The one key of the records
    #[arg(long, allow_hyphen_values = true)]
    key: Option<String>,
    /// The same for a key that is not text
    #[arg(long, value_name = "BASE64", value_parser = |text: &str| BASE64_STANDARD.decode(text).map(Bytes::from))]
    key_base64: Option<Bytes>,
}

impl Key {
    pub fn bytes(&self) -> Option<Bytes> {
        self.key.clone().map(Bytes::from).or_else(|| self.key_base64.clone())
    }

    /// The flag, to be typed again. It starts with a space, or is empty.
    pub fn as_flag(&self) -> String {
        match (&self.key, &self.key_base64) {
            (Some(text), _) => format!(" --key {}", super::output::quoted(text)),
            (None, Some(bytes)) => format!(" --key-base64 '{}'", BASE64_STANDARD.encode(bytes)),
            (None, None) => String::new(),
        }
    }
}
