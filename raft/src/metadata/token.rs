//! Access tokens. Only a hash of each is ever stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Metadata;
use super::rejection::{CommandResult, Rejection, require};

pub const MAX_TOKENS: usize = 10_000;

/// Each role may do all that those before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    Read,
    Write,
    Admin,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    /// The SHA-256 of its text.
    pub hash: [u8; 32],
    pub role: Role,
    /// It covers the topics whose names start with this. If that is empty, it covers the cluster too.
    pub prefix: String,
}

impl Metadata {
    /// By name.
    pub fn tokens(&self) -> &BTreeMap<String, Token> {
        &self.tokens
    }

    /// How many tokens have ever been revoked.
    pub fn revocations(&self) -> u64 {
        self.revocations
    }

    pub(super) fn create_token(&mut self, name: String, token: Token, revocations: u64) -> CommandResult {
        if let Some(present) = self.tokens.get(&name) {
            return require(*present == token, Rejection::NameTaken);
        }
        require(revocations == self.revocations, Rejection::Superseded)?;
        require(self.tokens.len() < MAX_TOKENS, Rejection::Limit)?;
        self.tokens.insert(name, token);
        Ok(())
    }

    pub(super) fn revoke_token(&mut self, name: &str, hash: [u8; 32]) -> CommandResult {
        require(self.tokens.get(name).is_some_and(|token| token.hash == hash), Rejection::NotFound)?;
        self.tokens.remove(name);
        self.revocations += 1;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_repeat_neither_revives_a_revoked_token_nor_revokes_its_namesake() {
        let mut metadata = Metadata::default();
        let token = |n| Token { hash: [n; 32], role: Role::Read, prefix: "".into() };
        metadata.create_token("a".into(), token(1), 0).unwrap();
        metadata.revoke_token("a", [1; 32]).unwrap();
        assert_eq!(metadata.create_token("a".into(), token(1), 0), Err(Rejection::Superseded));
        metadata.create_token("a".into(), token(2), 1).unwrap();
        assert_eq!(metadata.revoke_token("a", [1; 32]), Err(Rejection::NotFound));
    }
}
