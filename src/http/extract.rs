//! A request's path, query and JSON body, refused by name when anything in them is wrong or unknown.

use std::fmt::Display;
use std::future::ready;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use serde::de::value::StringDeserializer;
use serde::{Deserialize, Deserializer};

use super::body;
use crate::api::json_record::Object;
use crate::api::{Error, lines};

/// The bound on a body that holds no records. A cursor over many ranges is the largest thing in one.
const MAX_JSON_BYTES: usize = 1 << 20;

/// The names in a route's path.
pub(super) struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Error> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|rejection| Error::invalid(rejection.body_text()))
    }
}

/// The query, as a struct that denies unknown fields. Every route takes one, so that none ignores a parameter.
pub(super) struct Query<T = Nothing>(pub T);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Nothing {}

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        let query = parts.uri.query().unwrap_or_default();
        // The form decoder would replace such bytes, and so change a key without a word.
        if percent_decode_str(query).decode_utf8().is_err() {
            return Err(Error::invalid(
                "the query is not UTF-8; give a binary key as key_base64, in a produce's JSON body or a read's query",
            ));
        }
        let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
        serde_path_to_error::deserialize(pairs).map(Self).map_err(|error| refused("the query", error))
    }
}

/// A JSON object, whatever the Content-Type says. No body at all is an empty one.
pub(super) struct Json<T = Nothing>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Json<T> {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self, Error> {
        let (body, _) = body::read(request.into_body(), MAX_JSON_BYTES, |_, _| ready(Ok(()))).await?;
        parse_json(&body).map(Self)
    }
}

pub(super) fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    let text = lines::without_bom(body).map_err(Error::invalid)?;
    let mut parser = serde_json::Deserializer::from_slice(if text.trim_ascii().is_empty() { b"{}" } else { text });
    // Types that answers share cannot deny unknown fields themselves: an old client must read a new node's answer.
    let mut unknown = None;
    let mut note = |path: serde_ignored::Path<'_>| unknown = Some(path.to_string());
    let parsed = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&mut parser, &mut note));
    if let Some(field) = unknown {
        return Err(refused("the body", format_args!("unknown field `{field}`")));
    }
    let Object(value) = parsed.map_err(|error| refused("the JSON body", error))?;
    parser.end().map_err(|error| refused("the JSON body", error))?;
    Ok(value)
}

fn refused(place: &str, cause: impl Display) -> Error {
    Error::invalid(format!("in {place}: {cause}"))
}

/// An enum with lower-case names, in any letter case.
pub(super) struct AnyCase<T>(pub T);

impl<'de, T: DeserializeOwned> Deserialize<'de> for AnyCase<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(StringDeserializer::new(String::deserialize(deserializer)?.to_lowercase())).map(Self)
    }
}

/// Whether a media type, with or without parameters and in any letter case, is `wanted`.
pub(super) fn is_media_type(given: &[u8], wanted: &str) -> bool {
    let essence = given.split(|&byte| byte == b';').next().unwrap_or_default();
    essence.trim_ascii().eq_ignore_ascii_case(wanted.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::TopicSettings;

    fn refusal(body: &str) -> String {
        parse_json::<TopicSettings>(body.as_bytes()).unwrap_err().detail
    }

    #[test]
    fn a_byte_order_mark_and_blank_lines_change_nothing() {
        let settings: TopicSettings = parse_json("\u{feff}\r\n{\"ranges\": 2}\r\n\r\n".as_bytes()).unwrap();
        assert_eq!(settings.ranges, Some(2));
        assert_eq!(parse_json(b"\r\n"), Ok(TopicSettings::default()));
    }

    #[test]
    fn a_refusal_names_the_field() {
        assert!(refusal(r#"{"rangez": 2}"#).contains("unknown field `rangez`"));
        assert!(refusal(r#"{"segment_age": 5}"#).contains("segment_age: \"5\" is not a duration"));
        assert!(refusal("[2]").contains("expected an object"));
        assert!(refusal("{} {}").contains("trailing"));
    }
}
