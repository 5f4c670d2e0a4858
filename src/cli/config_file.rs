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
    let (Some(serve), Some(given)) = (command.find_subcommand("serve"), matches.subcommand_matches("serve")) else {
        return Ok(Vec::new());
    };
    let Some(path) = given.get_one::<PathBuf>("config") else { return Ok(Vec::new()) };
    read(path, serve, given).with_context(|| format!("--config {}", path.display()))
}

fn read(path: &Path, serve: &Command, given: &ArgMatches) -> Result<Vec<OsString>> {
    let bytes = std::fs::read(path)?;
    let text = str::from_utf8(waxwing::lines::without_bom(&bytes).map_err(|cause| anyhow!(cause))?)?;
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let line = text[..error.span().unwrap_or_default().start].matches('\n').count() + 1;
        anyhow!("line {line}: {}", error.message())
    })?;
    let mut flags = Vec::new();
    for (key, value) in table {
        let name = key.to_lowercase().replace('_', "-");
        let setting = serve.get_arguments().find(|flag| flag.get_long() == Some(&name) && name != "config");
        let setting =
            setting.with_context(|| format!("{key:?} is not a setting; `waxwing serve --help` lists them"))?;
        if given.value_source(setting.get_id().as_str()).is_none_or(|source| source == ValueSource::DefaultValue) {
            match (setting.get_action().takes_values(), value) {
                (false, Value::Boolean(is_set)) => flags.extend(is_set.then(|| format!("--{name}").into())),
                (false, _) => bail!("{key} is true or false"),
                (true, value) => flags.extend(words(value).into_iter().map(|word| format!("--{name}={word}").into())),
            }
        }
    }
    Ok(flags)
}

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
