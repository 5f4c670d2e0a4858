//! `format=array`: one JSON array, each element of which is a record, just as a line of `ndjson` is.

use std::fmt;

use serde::Deserializer;
use serde::de::{Error as _, SeqAccess, Visitor};
use serde_json::value::RawValue;
use waxwing_storage::{Batch, BatchBuilder, Record};

use crate::api::lines::{self, KeyField};

pub(super) fn parse(body: &[u8], key_field: Option<&KeyField>) -> Result<Batch, String> {
    let mut parser = serde_json::Deserializer::from_str(super::json_text(body)?);
    let mut elements = Elements { builder: super::builder_for(body), key_field, is_inside: false };
    match parser.deserialize_seq(&mut elements).and_then(|()| parser.end()) {
        Ok(()) => Ok(elements.builder.finish()),
        Err(error) if elements.is_inside => Err(format!("record {}: {error}", elements.builder.count())),
        Err(error) => Err(format!("the body is not one JSON array ({error}); for a value a line, use format=ndjson")),
    }
}

struct Elements<'k> {
    builder: BatchBuilder,
    key_field: Option<&'k KeyField>,
    is_inside: bool,
}

impl<'de> Visitor<'de> for &mut Elements<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        self.is_inside = true;
        while let Some(element) = elements.next_element::<&RawValue>()? {
            let value = element.get().as_bytes();
            let key = lines::json_key(value, self.key_field);
            let key = key.map_err(super::explain).map_err(A::Error::custom)?;
            self.builder.push(&Record { key: key.as_deref(), value: Some(value), ..Record::default() });
        }
        self.is_inside = false;
        Ok(())
    }
}
