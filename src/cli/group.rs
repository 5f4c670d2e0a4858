//! `waxwing group`.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;
use waxwing::Start;

use super::Remote;
use super::output::{Text, at_least, list};

#[derive(Args)]
pub struct Group {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Action {
    /// List a topic's groups
    List { topic: String },
    /// Show a group's members, positions and lag
    Show { topic: String, group: String },
    /// Move a group's positions; running members go on from there
    Reset {
        topic: String,
        group: String,
        /// earliest, latest, an RFC 3339 time, or a duration ago like 24h
        #[arg(long, visible_alias = "to")]
        from: Start,
    },
    /// Forget a group and its positions
    Delete { topic: String, group: String },
}

impl Group {
    pub async fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let output = self.remote.output;
        match self.action {
            Action::List { topic } => {
                let groups = client.groups(&topic).await?;
                output.show(&json!({"groups": groups}), |_, text| {
                    text.heading("GROUP MEMBERS LAG");
                    for group in &groups {
                        text.row(&[&group.name, &group.members.len(), &at_least(group.lag, group.complete)]);
                    }
                })
            }
            Action::Show { topic, group } => output.show(&client.group(&topic, &group).await?, describe),
            Action::Reset { topic, group, from } => {
                output.show(&client.reset_group(&topic, &group, &from).await?, describe)
            }
            Action::Delete { topic, group } => {
                client.delete_group(&topic, &group).await?;
                output.done(format_args!("deleted the group {group} of {topic}"))
            }
        }
    }
}

fn describe(group: &waxwing::Group, text: &mut Text) {
    text.row(&[&"group", &group.name]);
    text.row(&[&"members", &list(group.members.iter().map(|member| &member.name))]);
    text.row(&[&"lag", &at_least(group.lag, group.complete)]);
    text.heading("RANGE COMMITTED END LAG MEMBER");
    for position in &group.positions {
        let holder = group.members.iter().find(|member| member.ranges.contains(&position.range));
        let holder = list(holder.map(|member| &member.name));
        let end = at_least(position.end_offset, position.complete);
        let lag = at_least(position.lag, position.complete);
        text.row(&[&position.range, &position.offset, &end, &lag, &holder]);
    }
}
