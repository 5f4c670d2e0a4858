//! `serve --config FILE`. Each key becomes the flag of its name, unless that flag or its variable is given.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use clap::parser::ValueSource;
use clap::{ArgMatches, Command};
use toml::{Table, Value};

/// The flags that the file adds to `arguments`, if they name one.
pub fn flags(command: Command, arguments: &[OsString]) -> Result<Vec<OsString>> {
    // Whatever is wrong with the arguments is reported when they are parsed in earnest.
    let Ok(matches) = command.clone().ignore_errors(true).try_get_matches_from(arguments) else {
        return Ok(Vec::new());
    };
    let Some(given) = matches.subcommand_matches("serve") else { return Ok(Vec::new()) };
    let serve = command.find_subcommand("serve").expect("it has just been matched");
    let Some(path) = given.get_one::<PathBuf>("config") else { return Ok(Vec::new()) };
    read(path, serve, given).with_context(|| format!("--config {}", path.display()))
}

fn read(path: &Path, serve: &Command, given: &ArgMatches) -> Result<Vec<OsString>> {
    let mut flags = Vec::new();
    for (key, value) in parse(path)? {
        let name = key.to_lowercase().replace('_', "-");
        let setting = serve.get_arguments().find(|flag| flag.get_long() == Some(&name) && name != "config");
        let Some(setting) = setting else { bail!("{key:?} is not a setting; `waxwing serve --help` lists them") };

        let source = given.value_source(setting.get_id().as_str());
        let is_overridden = source.is_some_and(|source| source != ValueSource::DefaultValue);
        if is_overridden {
            continue;
        }
        if setting.get_action().takes_values() {
            for word in words(value) {
                flags.push(format!("--{name}={word}").into());
            }
        } else {
            match value {
                Value::Boolean(true) => flags.push(format!("--{name}").into()),
                Value::Boolean(false) => {}
                _ => bail!("{key} is true or false"),
            }
        }
    }
    Ok(flags)
}

fn parse(path: &Path) -> Result<Table> {
    let bytes = std::fs::read(path)?;
    let bytes = waxwing::lines::without_bom(&bytes).map_err(|cause| anyhow!(cause))?;
    let text = str::from_utf8(bytes)?;
    text.parse().map_err(|error: toml::de::Error| {
        let before_the_fault = &text[..error.span().unwrap_or_default().start];
        let line = before_the_fault.matches('\n').count() + 1;
        anyhow!("line {line}: {}", error.message())
    })
}

/// A value as it would be typed after its flag. A list or a table gives several words, and each gets the flag.
fn words(value: Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text],
        Value::Integer(number) => vec![number.to_string()],
        Value::Float(number) => vec![number.to_string()],
        Value::Boolean(truth) => vec![truth.to_string()],
        Value::Datetime(time) => vec![time.to_string()],
        Value::Array(values) => values.into_iter().flat_map(words).collect(),
        Value::Table(pairs) => {
            pairs.into_iter().map(|(key, value)| format!("{key}={}", words(value).join(","))).collect()
        }
    }
}
