//! Reading the settings from the command line's text.

use std::time::Duration;

use clap::builder::BoolishValueParser;

use crate::api::units::Unit;

pub(super) fn size(text: &str) -> Result<u64, String> {
    u64::parse(text)
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    Duration::parse(text)
}

pub(super) fn switch() -> BoolishValueParser {
    BoolishValueParser::new()
}

pub(super) fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.trim().is_empty()).ok_or("a label reads like zone=a")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

/// An origin as browsers write it.
pub(super) fn origin(text: &str) -> Result<String, String> {
    let origin = text.trim().trim_end_matches('/').to_ascii_lowercase();
    let is_whole = |uri: hyper::Uri| uri.scheme().is_some() && uri.path_and_query().is_none_or(|path| path == "/");
    if origin.parse().is_ok_and(is_whole) {
        Ok(origin)
    } else {
        Err("an origin reads like https://app.example.com".into())
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use crate::Config;

    #[test]
    fn the_flags_have_the_defaults_that_an_embedded_node_has() {
        let flags = Config::augment_args(clap::Command::new("serve")).mut_args(|flag| flag.env(None));
        let given = ["serve", "--name=n1", "--data-dir=data", "--http=127.0.0.1:0", "--peer=127.0.0.1:0"];
        let from_flags = Config::from_arg_matches(&flags.get_matches_from(given)).unwrap();
        assert_eq!(format!("{from_flags:#?}"), format!("{:#?}", Config::new("n1", "data")));
    }
}
