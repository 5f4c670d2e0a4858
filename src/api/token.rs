//! Access tokens.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What a token may do. Each role may do all that those before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// Read topics, and take part in groups.
    Read,
    /// Produce.
    Write,
    /// Create, change and delete.
    Admin,
}

/// A token's name and rights.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Token {
    /// Unique in the cluster.
    pub name: String,
    /// What it may do.
    pub role: Role,
    /// It covers the topics whose names start with this. If that is empty, it covers the cluster too.
    #[serde(default)]
    pub prefix: String,
}

/// What the caller may do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Access {
    /// False if the node lets anyone do anything.
    pub tokens_needed: bool,
    /// The name of the caller's token. The admin token from the node's file has none.
    pub name: Option<String>,
    /// What it may do.
    pub role: Role,
    /// It covers the topics whose names start with this. If that is empty, it covers the cluster too.
    pub prefix: String,
}

/// A token as it is created: the one time that its text is shown.
#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct IssuedToken {
    #[serde(flatten)]
    pub rights: Token,
    /// What to send as `Authorization: Bearer`.
    pub token: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct TokenList {
    pub tokens: Vec<Token>,
}
