//! The default body: `{"records": [...]}`.
//!
//! Each record goes into the batch as it is parsed, so memory follows the size of the body and not the number of
//! records, and the batch's count is the index of a record that fails.

use std::fmt;

use serde::de::{DeserializeSeed, Error as _, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use waxwing_storage::{Batch, BatchBuilder};

use crate::api::json_record::{JsonRecord, Object};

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
