//! Parsing one record from JSON, as a producer writes it or as a read gives it.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use base64::Engine;
use serde::de::value::MapAccessDeserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use waxwing_storage::{BatchBuilder, Millis, Record};

use super::json::BASE64;
use super::lines;
use super::units::parse_time;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct JsonRecord<'a> {
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    key_base64: Option<String>,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    value_base64: Option<String>,
    #[serde(borrow)]
    headers: Option<Vec<Object<JsonHeader<'a>>>>,
    #[serde(borrow)]
    timestamp: Option<&'a RawValue>,
    // A read adds these three. The record gets its own when it is stored.
    #[serde(rename = "range")]
    _range: Option<IgnoredAny>,
    #[serde(rename = "offset")]
    _offset: Option<IgnoredAny>,
    #[serde(rename = "append_time")]
    _append_time: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonHeader<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    value_base64: Option<String>,
}

impl JsonRecord<'_> {
    pub fn add_to(self, builder: &mut BatchBuilder) -> Result<(), String> {
        let key = bytes("key", self.key, self.key_base64)?;
        let value = bytes("value", self.value, self.value_base64)?;
        let mut headers = Vec::new();
        for Object(JsonHeader { name, value, value_base64 }) in self.headers.into_iter().flatten() {
            let value = bytes("value", value, value_base64).and_then(|value| value.ok_or("it has no value".into()));
            let value = value.map_err(|cause| format!("header {name:?}: {cause}"))?;
            headers.push((name, value));
        }
        builder.push(&Record {
            timestamp: self.timestamp.map(time).transpose()?,
            key: key.as_deref(),
            value: value.as_deref(),
            headers: headers.iter().map(|(name, value)| (&**name, &**value)).collect(),
        });
        Ok(())
    }
}

fn bytes<'a>(name: &str, json: Option<&'a RawValue>, base64: Option<String>) -> Result<Option<Cow<'a, [u8]>>, String> {
    match (json, base64) {
        (None, None) => Ok(None),
        (Some(json), None) => lines::stored_form(json).map(Some).map_err(|cause| format!("{name}: {cause}")),
        (None, Some(text)) => match BASE64.decode(text) {
            Ok(bytes) => Ok(Some(bytes.into())),
            Err(cause) => Err(format!("{name}_base64 is not padded, standard base64 ({cause})")),
        },
        (Some(_), Some(_)) => Err(format!("give {name} or {name}_base64, not both")),
    }
}

fn time(json: &RawValue) -> Result<Millis, String> {
    let text = lines::stored_form(json)?;
    parse_time(&String::from_utf8_lossy(&text)).map_err(|cause| format!("timestamp: {cause}"))
}

/// A struct that must be written as an object. serde would also fill one from an array, by position.
pub(crate) struct Object<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Fields<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Fields<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(fields))
            }
        }

        deserializer.deserialize_map(Fields(PhantomData)).map(Self)
    }
}
