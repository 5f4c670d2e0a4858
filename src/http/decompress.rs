//! Bodies that come with a `Content-Encoding`.
//!
//! A body is decoded twice. The first pass keeps nothing, and only learns the size. So a small body that expands
//! to gigabytes is refused before it takes any memory, and a sound one waits for its share of the budget once,
//! where several that each held a part of their share could wait for each other.
//!
//! tower-http's decoder is not used, because it stops at the end of a gzip body's first member. It would drop the
//! rest of `cat a.gz b.gz` without a word.

use std::io::{self, Read};
use std::sync::Arc;

use axum::http::HeaderMap;
use axum::http::header::CONTENT_ENCODING;
use bytes::Bytes;
use bytesize::ByteSize;
use flate2::bufread::MultiGzDecoder;
use tokio::sync::Semaphore;
use waxwing_storage::Executor;

use crate::api::{Code, Error};

/// Each takes a thread, and up to a window of memory.
const MAX_DECODING: usize = 2;
/// A window of 8 MiB, which is what the zstd program uses at its highest ordinary level.
const MAX_ZSTD_WINDOW_LOG: u32 = 23;

#[derive(Clone, Copy, Debug, PartialEq, Eq, utoipa::ToSchema)]
#[schema(rename_all = "lowercase")]
pub(super) enum Coding {
    Identity,
    Gzip,
    Zstd,
}

impl Coding {
    pub fn of(headers: &HeaderMap) -> Result<Self, Error> {
        let mut coding = Self::Identity;
        for header in headers.get_all(CONTENT_ENCODING) {
            for name in String::from_utf8_lossy(header.as_bytes()).to_lowercase().split(',') {
                coding = match (coding, name.trim()) {
                    (_, "" | "identity") => coding,
                    (Self::Identity, "gzip" | "x-gzip") => Self::Gzip,
                    (Self::Identity, "zstd") => Self::Zstd,
                    (_, name) => {
                        let detail = format!("Content-Encoding {name:?} is not supported here; use gzip or zstd, once");
                        return Err(Error::new(Code::UnsupportedEncoding, detail));
                    }
                };
            }
        }
        Ok(coding)
    }

    fn decoder(self, body: &[u8]) -> io::Result<Box<dyn Read + '_>> {
        match self {
            Self::Identity => Ok(Box::new(body)),
            Self::Gzip => Ok(Box::new(MultiGzDecoder::new(body))),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(body)?;
                decoder.window_log_max(MAX_ZSTD_WINDOW_LOG)?;
                Ok(Box::new(decoder))
            }
        }
    }
}

/// Decodes bodies away from the threads that serve requests, a few at a time.
pub(super) struct Decompressor {
    executor: Executor,
    places: Arc<Semaphore>,
}

impl Decompressor {
    pub fn new(executor: Executor) -> Self {
        Self { executor, places: Arc::new(Semaphore::new(MAX_DECODING)) }
    }

    /// How large the body is once decoded, if that is within `limit`.
    pub async fn size(&self, coding: Coding, body: Bytes, limit: usize) -> Result<usize, Error> {
        let count = move || io::copy(&mut coding.decoder(&body)?.take(limit as u64 + 1), &mut io::sink());
        let size = self.run(coding, count).await? as usize;
        if size > limit {
            let limit = ByteSize(limit as u64);
            let detail = format!("the request's body, once decoded, is over the limit of {limit}; send less at a time");
            return Err(Error::new(Code::RequestTooLarge, detail));
        }
        Ok(size)
    }

    /// `size` is what [`Self::size`] found.
    pub async fn decode(&self, coding: Coding, body: Bytes, size: usize) -> Result<Bytes, Error> {
        let decode = move || {
            let mut decoded = vec![0; size];
            coding.decoder(&body)?.read_exact(&mut decoded)?;
            Ok(decoded.into())
        };
        self.run(coding, decode).await
    }

    async fn run<T: Send + 'static>(
        &self,
        coding: Coding,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let place = self.places.clone().acquire_owned().await.expect("the semaphore is never closed");
        let result = self.executor.run(move || {
            let _place = place;
            work()
        });
        result.await.map_err(|cause| {
            Error::invalid(match coding {
                Coding::Zstd => format!("the body is not whole zstd with a window of at most 8 MiB: {cause}"),
                _ => format!("the body is not whole gzip, as its Content-Encoding says: {cause}"),
            })
        })
    }
}
