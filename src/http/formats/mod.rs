//! The bodies that a produce takes, each parsed in one pass into a batch.

mod array;
mod envelope;
#[cfg(test)]
mod tests;

use axum::http::HeaderValue;
use bytes::Bytes;
use serde::Deserialize;
use waxwing_storage::{Batch, BatchBuilder, Frame, Record};

use super::extract::is_media_type;
use crate::api::lines::{self, BadJson, Compression, KeyField, MissingKey};
use crate::api::{BATCH_MEDIA_TYPE, Error};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    Json,
    Raw,
    Lines,
    Ndjson,
    Array,
    Batch,
}

/// Where keys come from, in the formats whose records cannot name their own.
#[derive(Debug, Default)]
pub(super) struct Keys {
    fixed: Option<String>,
    field: Option<KeyField>,
}

impl Keys {
    pub fn new(
        format: Format,
        key: Option<String>,
        field: Option<String>,
        missing: Option<MissingKey>,
    ) -> Result<Self, Error> {
        if key.is_some() && format != Format::Raw {
            return Err(Error::invalid("key goes only with format=raw"));
        }
        if field.is_some() && ![Format::Ndjson, Format::Array].contains(&format) {
            return Err(Error::invalid("key_field goes only with format=ndjson or format=array"));
        }
        if missing.is_some() && field.is_none() {
            return Err(Error::invalid("missing_key goes only with key_field"));
        }
        let field = field.map(|name| KeyField { name, missing: missing.unwrap_or_default() });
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
            Self::Lines | Self::Ndjson => self.lines(&body, keys.field.as_ref()),
            Self::Array => array::parse(&body, keys.field.as_ref()),
            Self::Batch => frames(body),
        };
        batch.map_err(Error::invalid)
    }

    fn lines(self, body: &[u8], key_field: Option<&KeyField>) -> Result<Batch, String> {
        // UTF-16 with very short lines shows only across their ends.
        let text = lines::without_bom(body)?;
        let mut builder = builder_for(text);
        for (number, line) in (1u64..).zip(lines::split(text)) {
            let added = self.add_line(&mut builder, line, key_field);
            added.map_err(|cause| format!("line {number}: {cause}{}", self.advice_on_arrays(body)))?;
        }
        Ok(builder.finish())
    }

    fn add_line(self, builder: &mut BatchBuilder, line: &[u8], key_field: Option<&KeyField>) -> Result<(), String> {
        refuse_compressed(line)?;
        let line = lines::content(line)?;
        if line.is_empty() {
            return Ok(());
        }
        let key = match self {
            Self::Ndjson => lines::json_key(line, key_field).map_err(explain)?,
            _ => None,
        };
        builder.push(&Record { key: key.as_deref(), value: Some(line), ..Record::default() });
        Ok(())
    }

    fn advice_on_arrays(self, body: &[u8]) -> &'static str {
        let is_array = lines::without_bom(body).is_ok_and(|text| text.trim_ascii_start().starts_with(b"["));
        if self == Self::Ndjson && is_array { ". If the body is one JSON array, send it with format=array" } else { "" }
    }
}

fn explain(bad: BadJson) -> String {
    match bad {
        BadJson::Malformed(cause) => cause,
        BadJson::LacksKey(cause) => format!("{cause} (missing_key=keyless would store it with no key)"),
    }
}

fn refuse_compressed(bytes: &[u8]) -> Result<(), String> {
    match lines::compression(bytes) {
        None => Ok(()),
        Some(Compression { name: name @ ("gzip" | "zstd"), .. }) => {
            Err(format!("it is compressed with {name}; send such a body with `Content-Encoding: {name}`"))
        }
        Some(Compression { name, command }) => {
            Err(format!("it is compressed with {name}; send what `{command}` prints"))
        }
    }
}

/// The text of a body that is one JSON value.
fn json_text(body: &[u8]) -> Result<&str, String> {
    refuse_compressed(body).map_err(|cause| format!("the body is not JSON: {cause}"))?;
    str::from_utf8(lines::without_bom(body)?)
        .map_err(|error| format!("the body is not UTF-8 at byte {}", error.valid_up_to()))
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
