//! Issuing, revoking and recognising tokens.
//!
//! A token reads `name.secret`. The name finds its hash, which is then compared in constant time.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use waxwing_raft::{Command, MAX_TOKENS, Rejection, Role, Token};

use super::catalog::{Catalog, Freshness};
use crate::api::names::check_name;
use crate::api::{self, Code, Error, IssuedToken};
use crate::control::NoLeader;
use crate::secrets::Digest;

/// What a caller may do.
#[derive(Clone, Debug)]
pub(crate) enum Grant {
    Everything,
    Token(String, Token),
}

impl Grant {
    /// A `topic` of `None` stands for the cluster as a whole.
    pub fn allows(&self, role: Role, topic: Option<&str>) -> bool {
        match self {
            Self::Everything => true,
            Self::Token(_, token) => token.role >= role && topic.unwrap_or_default().starts_with(&token.prefix),
        }
    }
}

const ROLES: [(api::Role, Role); 3] =
    [(api::Role::Read, Role::Read), (api::Role::Write, Role::Write), (api::Role::Admin, Role::Admin)];

fn shown_role(token: &Token) -> api::Role {
    ROLES.into_iter().find(|(_, stored)| *stored == token.role).expect("every role is listed").0
}

#[derive(Clone)]
pub(crate) struct Tokens {
    catalog: Catalog,
}

impl Tokens {
    pub(super) fn new(catalog: Catalog) -> Self {
        Self { catalog }
    }

    /// Whether callers must show a token.
    pub fn are_needed(&self) -> bool {
        self.catalog.control.env.secrets.current().admin_token.is_some()
    }

    /// What a token may do by this node's metadata, however old that is.
    pub fn recognise(&self, text: &str) -> Option<Grant> {
        let control = &self.catalog.control;
        let digest = Digest::of(text);
        if control.env.secrets.current().admin_token.is_some_and(|admin| digest.matches(&admin.0)) {
            return Some(Grant::Everything);
        }
        let (name, _) = text.rsplit_once('.')?;
        let token = control.metadata().tokens().get(name).filter(|token| digest.matches(&token.hash)).cloned()?;
        Some(Grant::Token(name.to_owned(), token))
    }

    pub async fn authenticate(&self, text: &str) -> Result<Grant, Error> {
        match self.recognise(text) {
            Some(Grant::Everything) => return Ok(Grant::Everything),
            Some(grant) if self.catalog.is_serving() => return Ok(grant),
            _ => {}
        }
        let unknown = || Error::new(Code::Unauthorized, "the token is not one of this cluster's, or has been revoked");
        if !text.contains('.') {
            return Err(unknown());
        }
        // A node that has just started may not have applied a revocation yet.
        self.catalog.await_serving().await?;
        if let Some(grant) = self.recognise(text) {
            return Ok(grant);
        }
        let freshness = self.catalog.refresh().await?;
        match self.recognise(text) {
            Some(grant) => Ok(grant),
            // The token may be newer than this node's metadata, and a browser that is refused never comes back.
            None if freshness == Freshness::Unsure => Err(NoLeader.into()),
            None => Err(unknown()),
        }
    }

    pub fn describe(&self, grant: Grant) -> api::Access {
        let tokens_needed = self.are_needed();
        match grant {
            Grant::Everything => {
                api::Access { tokens_needed, name: None, role: api::Role::Admin, prefix: String::new() }
            }
            Grant::Token(name, token) => {
                api::Access { tokens_needed, name: Some(name), role: shown_role(&token), prefix: token.prefix }
            }
        }
    }

    /// Fails once the token behind a grant has been revoked.
    pub fn reaffirm(&self, grant: &Grant) -> Result<(), Error> {
        match grant {
            Grant::Token(name, token) if self.catalog.control.metadata().tokens().get(name) != Some(token) => {
                Err(Error::new(Code::Unauthorized, "the token has been revoked"))
            }
            _ => Ok(()),
        }
    }

    pub async fn create(&self, rights: api::Token) -> Result<IssuedToken, Error> {
        let api::Token { name, role, prefix } = &rights;
        check_name("token", name)?;
        if !prefix.is_empty() && check_name("topic", &format!("{prefix}x")).or(check_name("topic", prefix)).is_err() {
            return Err(Error::invalid("prefix is the start of a topic's name, with no wildcard"));
        }
        self.catalog.await_ready().await?;
        let text = format!("{name}.{}", BASE64_URL_SAFE_NO_PAD.encode(self.catalog.control.env.nonce()));
        let role = ROLES.into_iter().find(|(given, _)| given == role).expect("every role is listed").1;
        let token = Token { hash: Digest::of(&text).0, role, prefix: prefix.clone() };
        loop {
            let revocations = self.catalog.control.metadata().revocations();
            let command = Command::CreateToken { name: name.clone(), token: token.clone(), revocations };
            return match self.catalog.control.propose(command).await? {
                Ok(()) => Ok(IssuedToken { rights, token: text }),
                Err(Rejection::Superseded) => continue,
                Err(Rejection::Limit) => {
                    Err(Error::new(Code::LimitReached, format!("a cluster has at most {MAX_TOKENS} tokens")))
                }
                Err(_) => Err(Error::new(Code::TokenExists, format!("there is a token {name}; revoke it first"))),
            };
        }
    }

    pub async fn list(&self) -> Result<Vec<api::Token>, Error> {
        self.catalog.refresh().await?;
        let describe = |(name, token): (&String, &Token)| api::Token {
            name: name.clone(),
            role: shown_role(token),
            prefix: token.prefix.clone(),
        };
        Ok(self.catalog.control.metadata().tokens().iter().map(describe).collect())
    }

    pub async fn revoke(&self, name: &str) -> Result<(), Error> {
        // The name is not repeated in the error, in case the token itself was given in its place.
        let missing = || Error::new(Code::TokenNotFound, "no token has this name; `waxwing token list` shows them");
        self.catalog.catch_up().await?;
        let hash = self.catalog.control.metadata().tokens().get(name).ok_or_else(missing)?.hash;
        // A rejection means that the token is gone already.
        _ = self.catalog.control.propose(Command::RevokeToken { name: name.to_owned(), hash }).await?;
        Ok(())
    }
}
