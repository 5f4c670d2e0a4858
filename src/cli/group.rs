//! `waxwing group`.

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use serde_json::json;
use waxwing::{Code, ListOptions, Start};

use super::Remote;
use super::output::{Text, at_least, list, note};

#[derive(Args)]
pub struct Group {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Action {
    /// List a topic's groups, or those of all topics with the furthest behind first
    List { topic: Option<String> },
    /// Show a group's members, positions and lag
    Show { topic: String, group: String },
    /// Move a group's positions; running members go on from there
    Reset {
        topic: String,
        group: String,
        /// earliest, latest, an RFC 3339 time, or a duration ago like 24h
        #[arg(long, visible_alias = "to", required_unless_present = "range", conflicts_with = "range", value_parser = Start::parse_for_reset)]
        from: Option<Start>,
        /// Move only this range, to --offset
        #[arg(long, requires = "offset")]
        range: Option<u32>,
        /// The first offset of --range that the group is to get
        #[arg(long, requires = "range", conflicts_with = "from")]
        offset: Option<u64>,
        /// Change nothing, and show the group as it would be
        #[arg(long)]
        dry_run: bool,
    },
    /// Forget a group and its positions
    Delete { topic: String, group: String },
}

impl Group {
    pub async fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let output = self.remote.output;
        match self.action {
            Action::List { topic: None } => {
                output.show(&client.group_summaries(&ListOptions::default()).await?, |all, text| {
                    text.heading("TOPIC GROUP MEMBERS LAG");
                    for group in &all.groups {
                        let lag = at_least(group.lag, group.complete);
                        text.row(&[&group.topic, &title(&group.name, group.kafka), &group.members, &lag]);
                    }
                })
            }
            Action::List { topic: Some(topic) } => {
                let groups = client.groups(&topic).await?;
                output.show(&json!({"groups": groups}), |_, text| {
                    text.heading("GROUP MEMBERS LAG");
                    for group in &groups {
                        text.row(&[
                            &title(&group.name, group.kafka),
                            &group.members.len(),
                            &at_least(group.lag, group.complete),
                        ]);
                    }
                })
            }
            Action::Show { topic, group } => output.show(&client.group(&topic, &group).await?, describe),
            Action::Reset { topic, group, from, range, offset, dry_run } => {
                let position = range.zip(offset).map(|(range, offset)| Start::Offset { range, offset });
                let start = from.or(position).context("give --from, or --range and --offset")?;
                if dry_run {
                    let described = client.preview_reset_group(&topic, &group, &start).await?;
                    note("nothing was changed; a reset would leave the group like this");
                    return output.show(&described, describe);
                }
                let is_new = client.group(&topic, &group).await.is_err_and(|error| error.code == Code::GroupNotFound);
                let described = client.reset_group(&topic, &group, &start).await?;
                if is_new {
                    note(format_args!("warning: {topic} had no group {group}, so this has made one"));
                }
                output.show(&described, describe)
            }
            Action::Delete { topic, group } => {
                client.delete_group(&topic, &group).await?;
                output.done(format_args!("deleted the group {group} of {topic}"))
            }
        }
    }
}

fn title(name: &str, is_kafkas: bool) -> String {
    if is_kafkas { format!("kafka:{}", name.escape_debug()) } else { name.to_owned() }
}

fn describe(group: &waxwing::Group, text: &mut Text) {
    text.row(&[&"group", &title(&group.name, group.kafka)]);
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
