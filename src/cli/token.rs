//! `waxwing token`.

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use serde_json::json;
use waxwing::Role;

use super::Remote;
use super::output::Text;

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
    /// Show what the token in use may do
    Whoami,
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
                        describe(&token.name, token.role, &token.prefix, text);
                    }
                })
            }
            Action::Whoami => output.show(&client.access().await?, |access, text| {
                let unnamed = if access.tokens_needed { "(the admin token)" } else { "(none is needed)" };
                text.heading("NAME ROLE TOPICS");
                describe(access.name.as_deref().unwrap_or(unnamed), access.role, &access.prefix, text);
            }),
            Action::Revoke { name } => {
                client.revoke_token(&name).await?;
                output.done(format_args!("revoked the token {name}"))
            }
        }
    }
}

fn describe(name: &str, role: Role, prefix: &str, text: &mut Text) {
    let role = format!("{role:?}").to_lowercase();
    text.row(&[&name, &role, &format_args!("{prefix}*")]);
}
