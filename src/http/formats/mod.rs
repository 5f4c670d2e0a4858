//! The bodies that a produce takes, each parsed in one pass into a batch.

mod envelope;
#[cfg(test)]
mod tests;

use axum::http::HeaderValue;
use bytes::Bytes;
use serde::Deserialize;
use waxwing_storage::{Batch, BatchBuilder, Frame, Record};

use super::extract::is_media_type;
use crate::api::{BATCH_MEDIA_TYPE, Error, lines};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    Json,
    Raw,
    Lines,
    Ndjson,
    Batch,
}

/// Where keys come from, in the formats whose records cannot name their own.
#[derive(Debug, Default)]
pub(super) struct Keys {
    fixed: Option<String>,
    field: Option<String>,
}

impl Keys {
    pub fn new(format: Format, key: Option<String>, field: Option<String>) -> Result<Self, Error> {
        if key.is_some() && format != Format::Raw {
            return Err(Error::invalid("key goes only with format=raw"));
        }
        if field.is_some() && format != Format::Ndjson {
            return Err(Error::invalid("key_field goes only with format=ndjson"));
        }
        Ok(Self { fixed: key, field })
    }
}

impl Format {
    /// Any other type means JSON, since `curl -d` calls everything a form.
    pub fn of(content_type: Option<&HeaderValue>) -> Self {
        let given = content_type.map_or(&[][..], HeaderValue::as_bytes);
        [
            (BATCH_MEDIA_TYPE, Self::Batch),
            ("application/octet-stream", Self::Raw),
            ("application/x-ndjson", Self::Ndjson),
        ]
        .into_iter()
        .find(|(media_type, _)| is_media_type(given, media_type))
        .map_or(Self::Json, |(_, format)| format)
    }

    pub fn parse(self, body: Bytes, keys: Keys) -> Result<Batch, Error> {
        let batch = match self {
            Self::Json => envelope::parse(&body),
            Self::Raw => Ok(raw(&body, keys.fixed.as_ref().map(String::as_bytes))),
            Self::Lines | Self::Ndjson => self.lines(&body, keys.field.as_deref()),
            Self::Batch => frames(body),
        };
        batch.map_err(Error::invalid)
    }

    fn lines(self, body: &[u8], key_field: Option<&str>) -> Result<Batch, String> {
        let text = lines::without_bom(body)?;
        let mut builder = builder_for(text);
        let mut start = 0;
        for (number, end) in (1..).zip(memchr::memchr_iter(b'\n', text).chain([text.len()])) {
            let line = &text[start..end];
            start = end + 1;
            let Some(line) = lines::content(line) else { continue };
            let key = match self {
                Self::Ndjson => lines::json_key(line, key_field).map_err(|cause| format!("line {number}: {cause}"))?,
                _ => None,
            };
            builder.push(&Record { key: key.as_deref(), value: Some(line), ..Record::default() });
        }
        Ok(builder.finish())
    }
}

/// Has room for the body and its records' framing, unless they are tiny, so that it seldom grows.
fn builder_for(body: &[u8]) -> BatchBuilder {
    BatchBuilder::with_capacity(body.len() + body.len() / 16 + 64)
}

fn raw(body: &[u8], key: Option<&[u8]>) -> Batch {
    let mut builder = builder_for(body);
    builder.push(&Record { key, value: Some(body), ..Record::default() });
    builder.finish()
}

/// Labels are the primary's to give, so those sent are ignored. A lone frame's bytes are not copied.
fn frames(body: Bytes) -> Result<Batch, String> {
    let frames = Frame::decode_all(body).map_err(|cause| format!("the body is not {BATCH_MEDIA_TYPE}: {cause}"))?;
    Ok(match <[Frame; 1]>::try_from(frames) {
        Ok([frame]) => frame.batch.clone(),
        Err(frames) => frames.iter().flat_map(|frame| frame.batch.records()).collect(),
    })
}
