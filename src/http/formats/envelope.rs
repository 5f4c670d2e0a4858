//! The default body: `{"records": [...]}`.
//!
//! Each record goes into the batch as it is parsed, so memory follows the size of the body and not the number of
//! records, and the batch's count is the index of a record that fails.

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use serde::de::{DeserializeSeed, Error as _, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use waxwing_storage::{Batch, BatchBuilder, Millis, Record};

use crate::api::json::BASE64;
use crate::api::lines;
use crate::api::units::parse_time;
use crate::http::extract::Object;

const FORMATS: &str =
    r#"send {"records": [{"value": "hello"}]}, or choose ?format=raw, ?format=lines, ?format=ndjson or ?format=array"#;

pub(super) fn parse(body: &[u8]) -> Result<Batch, String> {
    let text = super::json_text(body).map_err(|cause| format!("{cause}; {FORMATS}"))?;
    let mut envelope = Envelope { builder: super::builder_for(body), in_records: false };
    let mut parser = serde_json::Deserializer::from_str(text);
    match parser.deserialize_map(&mut envelope).and_then(|()| parser.end()) {
        Ok(()) => Ok(envelope.builder.finish()),
        Err(error) if envelope.in_records => Err(format!("record {}: {error}", envelope.builder.count())),
        Err(_) if text.trim_start().starts_with('[') => {
            Err(format!("the body is a JSON array, whose elements ?format=array stores as records; or {FORMATS}"))
        }
        Err(error) => Err(format!("the body is not a list of records ({error}); {FORMATS}")),
    }
}

struct Envelope {
    builder: BatchBuilder,
    in_records: bool,
}

impl<'de> Visitor<'de> for &mut Envelope {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        #[derive(Deserialize)]
        #[serde(field_identifier, rename_all = "lowercase")]
        enum Field {
            Records,
        }

        fields.next_key::<Field>()?.ok_or_else(|| A::Error::missing_field("records"))?;
        fields.next_value_seed(Records(self))?;
        fields.next_key::<Field>()?.map_or(Ok(()), |_| Err(A::Error::duplicate_field("records")))
    }
}

struct Records<'e>(&'e mut Envelope);

impl<'de> DeserializeSeed<'de> for Records<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Records<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut records: A) -> Result<(), A::Error> {
        self.0.in_records = true;
        while let Some(Object(record)) = records.next_element::<Object<JsonRecord<'de>>>()? {
            record.add_to(&mut self.0.builder).map_err(A::Error::custom)?;
        }
        self.0.in_records = false;
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonRecord<'a> {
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
    fn add_to(self, builder: &mut BatchBuilder) -> Result<(), String> {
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
