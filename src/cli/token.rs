//! `waxwing token`.

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use serde_json::json;
use waxwing::Role;

use super::Remote;

#[derive(Args)]
pub struct Token {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Action {
    /// Create a token and print it; it is never shown again
    Create {
        name: String,
        /// What it may do; each role may do all that those before it may
        #[arg(long, ignore_case = true, value_parser = roles())]
        role: Role,
        /// Only for the topics whose names start with this [default: every topic, and the cluster]
        #[arg(long)]
        prefix: Option<String>,
    },
    /// List the tokens' names and rights
    List,
    /// Revoke a token by its name
    Revoke { name: String },
}

fn roles() -> impl TypedValueParser<Value = Role> {
    PossibleValuesParser::new(["read", "write", "admin"])
        .try_map(|role| serde_json::from_value(role.to_lowercase().into()))
}

impl Token {
    pub async fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let output = self.remote.output;
        match self.action {
            Action::Create { name, role, prefix } => {
                let prefix = prefix.unwrap_or_default();
                let token = client.create_token(&name, role, &prefix).await?;
                let issued = json!({"name": name, "role": role, "prefix": prefix, "token": token});
                output.show(&issued, |_, text| text.line(&token))
            }
            Action::List => {
                let tokens = client.tokens().await?;
                output.show(&json!({"tokens": tokens}), |_, text| {
                    text.heading("NAME ROLE TOPICS");
                    for token in &tokens {
                        let role = format!("{:?}", token.role).to_lowercase();
                        text.row(&[&token.name, &role, &format_args!("{}*", token.prefix)]);
                    }
                })
            }
            Action::Revoke { name } => {
                client.revoke_token(&name).await?;
                output.done(format_args!("revoked the token {name}"))
            }
        }
    }
}
