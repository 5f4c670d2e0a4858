//! What commands print: text for people, or JSON for programs.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;
use serde::Serialize;
use tabwriter::TabWriter;

#[derive(Args, Clone, Copy)]
pub struct Output {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Output {
    /// Prints `value` as JSON, or else what `describe` writes.
    pub fn show<T: Serialize>(self, value: &T, describe: impl FnOnce(&T, &mut Text)) -> Result<()> {
        let mut text = Text::default();
        if self.json {
            text.line(serde_json::to_string(value)?);
        } else {
            describe(value, &mut text);
        }
        text.print()
    }

    /// Reports an action that has no other result.
    pub fn done(self, message: impl Display) -> Result<()> {
        self.show(&serde_json::json!({"done": message.to_string()}), |_, text| text.line(message))
    }
}

/// Lines for a terminal. Neighbouring rows line up as a table.
#[derive(Default)]
pub struct Text(String);

impl Text {
    pub fn line(&mut self, line: impl Display) {
        self.row(&[&line]);
    }

    pub fn row(&mut self, cells: &[&dyn Display]) {
        let cells: Vec<_> = cells.iter().map(|cell| printable(&cell.to_string()).into_owned()).collect();
        self.0.extend([&cells.join("\t"), "\n"]);
    }

    /// Starts a table whose columns are named by the words of `names`.
    pub fn heading(&mut self, names: &str) {
        let gap = if self.0.is_empty() { "" } else { "\n" };
        self.0.extend([gap, &names.replace(' ', "\t"), "\n"]);
    }

    pub fn print(self) -> Result<()> {
        let mut out = TabWriter::new(io::stdout().lock());
        out.write_all(self.0.as_bytes())?;
        Ok(out.flush()?)
    }
}

/// Escapes control characters, so that other people's text cannot drive a terminal. JSON stays JSON.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let escape = |c: char| match c {
        '\n' | '\r' | '\t' => c.escape_default().to_string(),
        _ if c.is_control() => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    text.chars().map(escape).collect::<String>().into()
}

/// Prints a line on standard error. If that is closed, there is no one left to tell.
pub fn note(line: impl Display) {
    _ = writeln!(io::stderr(), "{}", printable(&line.to_string()));
}

/// A word as a shell takes it, for advice that is to be pasted.
pub fn quoted(word: &str) -> Cow<'_, str> {
    if word.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c)) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''")).into()
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let list = items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",");
    if list.is_empty() { "-".into() } else { list }
}

pub fn size(bytes: u64) -> impl Display {
    ByteSize(bytes)
}

/// A count with its noun: `1 record`, `2 records`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A figure that is only a lower bound unless it is `complete`.
pub fn at_least(figure: impl Display, complete: bool) -> String {
    if complete { figure.to_string() } else { format!("at least {figure}") }
}

#[test]
fn control_characters_are_shown_and_other_scripts_are_kept() {
    assert_eq!(printable("日本\x1b[2J\u{9b}\n"), r"日本\u001b[2J\u009b\n");
}
