//! `serve --config FILE`. Each key gives the default of the setting of its name, so a flag or a variable overrides it.

use std::error::Error;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use toml::{Table, Value};

/// Gives `command` the settings of the file that `arguments` name, if they name one.
pub fn apply(command: Command, arguments: &[OsString]) -> Result<Command> {
    // Whatever is wrong with the arguments is reported when they are parsed in earnest.
    let Ok(matches) = command.clone().ignore_errors(true).try_get_matches_from(arguments) else { return Ok(command) };
    let Some(given) = matches.subcommand_matches("serve") else { return Ok(command) };
    let Some(path) = given.get_one::<PathBuf>("config") else { return Ok(command) };
    let serve = command.find_subcommand("serve").expect("it has just been matched").clone();
    let serve = read(path, serve, given).with_context(|| format!("--config {}", path.display()))?;
    Ok(command.mut_subcommand("serve", |_| serve))
}

fn read(path: &Path, mut serve: Command, given: &ArgMatches) -> Result<Command> {
    for (key, value) in parse(path)? {
        let name = key.to_lowercase().replace('_', "-");
        let setting = serve.get_arguments().find(|flag| flag.get_long() == Some(&name) && name != "config");
        let Some(setting) = setting.cloned() else {
            bail!("{key:?} is not a setting; `waxwing serve --help` lists them")
        };

        let source = given.value_source(setting.get_id().as_str());
        let is_overridden = source.is_some_and(|source| source != ValueSource::DefaultValue);
        if is_overridden {
            continue;
        }
        let advice = || format!("{key} (see --{name} in `waxwing serve --help`)");
        let values = values_for(&setting, value).with_context(advice)?;
        // clap keeps defaults for the life of the program.
        let defaults = values.into_iter().map(|value| &*value.leak());
        serve = serve.mut_arg(setting.get_id(), |setting| {
            setting.required(false).value_delimiter(None).default_values(defaults)
        });
    }
    Ok(serve)
}

/// The values that an entry of the file gives a setting, each of them checked.
fn values_for(setting: &Arg, value: Value) -> Result<Vec<String>> {
    ensure!(setting.get_action().takes_values() || value.is_bool(), "it is true or false");
    let is_table = value.is_table();
    let mut values = Vec::new();
    for word in words(value) {
        // A text like "a:1,b:2" stands for a list, if each of its pieces is a value by itself.
        let pieces: Vec<_> = word.split(',').map(str::to_owned).collect();
        let may_be_list = setting.get_value_delimiter().is_some() && !is_table;
        if may_be_list && pieces.iter().all(|piece| check(setting, piece).is_ok()) {
            values.extend(pieces);
        } else {
            check(setting, &word)?;
            values.push(word);
        }
    }
    ensure!(values.len() == 1 || matches!(setting.get_action(), ArgAction::Append), "it takes one value");
    Ok(values)
}

fn check(setting: &Arg, value: &str) -> Result<()> {
    let alone =
        Arg::new("value").value_parser(setting.get_value_parser().clone()).ignore_case(setting.is_ignore_case_set());
    match Command::new("check").arg(alone).try_get_matches_from(["check", "--", value]) {
        Ok(_) => Ok(()),
        Err(error) => match error.source() {
            Some(cause) => bail!("it cannot be {value:?}: {cause}"),
            None => bail!("it cannot be {value:?}"),
        },
    }
}

fn parse(path: &Path) -> Result<Table> {
    let bytes = std::fs::read(path)?;
    let bytes = waxwing::lines::normalized(&bytes).map_err(|cause| anyhow!(cause))?;
    let text = str::from_utf8(&bytes)?;
    text.parse().map_err(|error: toml::de::Error| {
        let before_the_fault = &text[..error.span().unwrap_or_default().start];
        let line = before_the_fault.matches('\n').count() + 1;
        anyhow!("line {line}: {}", error.message())
    })
}

/// A value as text. A list gives a word for each item, and a table one for each key.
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
