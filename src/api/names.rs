//! What may be a name.

use super::Error;

const MAX_NAME_BYTES: usize = 249;

/// The rule for the names of topics, groups and nodes, which appear in paths.
pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Error> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()) && ![".", ".."].contains(&name) && !name.starts_with("__")
    {
        return Ok(());
    }
    let shown: String = name.chars().take(MAX_NAME_BYTES + 1).collect();
    Err(Error::invalid(format!(
        "{shown:?} is not a {what} name: use 1 to {MAX_NAME_BYTES} of A-Z a-z 0-9 . _ -, but not . or .. or a leading __"
    )))
}

/// The rule for the names of producers and members, which can be any short text.
pub(crate) fn check_label(what: &str, label: &str) -> Result<(), Error> {
    match label.len() {
        1..=MAX_NAME_BYTES => Ok(()),
        size => Err(Error::invalid(format!("a {what}'s name has 1 to {MAX_NAME_BYTES} bytes, not {size}"))),
    }
}
