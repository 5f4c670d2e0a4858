//! What a benchmark prints. Each figure is given once, and becomes both a field of the JSON and a row of the text.

use std::fmt::Display;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::cli::output::{Output, Text};

#[derive(Default)]
pub struct Report {
    fields: Map<String, Value>,
    text: Text,
}

impl Report {
    /// Adds a figure under `key` in the JSON, and under `label` in the text.
    pub fn figure(&mut self, key: &str, label: &str, figure: impl Serialize + Display) {
        self.row(label, &figure);
        self.field(key, figure);
    }

    /// Adds to the JSON alone.
    pub fn field(&mut self, key: &str, value: impl Serialize) {
        self.fields.insert(key.to_owned(), json!(value));
    }

    /// Adds to the text alone.
    pub fn row(&mut self, label: &str, text: impl Display) {
        self.text.row(&[&label, &text]);
    }

    /// Adds how many records were read back and found to be as they were acknowledged.
    pub fn verified(&mut self, records: u64) {
        self.field("verified", records);
        self.row("verified", format_args!("{records} records"));
    }

    pub fn print(self, output: Output) -> Result<()> {
        output.show(&self.fields, |_, text| *text = self.text)
    }
}
