//! Managing topics, groups, tokens and the cluster.

use hyper::Method;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::Client;
use super::call::{Call, parse};
use crate::api::{
    Access, Checkpoint, Cluster, Error, ForcedSeal, Group, GroupList, GroupSummaries, HealReport, History, IssuedToken,
    ListOptions, Place, Role, SegmentPage, Start, Token, TokenList, Topic, TopicList, TopicOrder, TopicSettings,
    TopicSummaries,
};

impl Client {
    /// Creates a topic, or finds that it exists and agrees with the settings given.
    pub async fn create_topic(&self, topic: &str, settings: &TopicSettings) -> Result<Topic, Error> {
        self.ask(Call::new(Method::PUT, &["topics", topic]).json(settings)).await
    }

    /// Every topic, by name.
    pub async fn topics(&self) -> Result<Vec<Topic>, Error> {
        let list: TopicList = self.ask(Call::new(Method::GET, &["topics"])).await?;
        Ok(list.topics)
    }

    /// Some topics, each in a few figures. It stays short however many topics and ranges there are.
    pub async fn topic_summaries(&self, selection: &ListOptions, order: TopicOrder) -> Result<TopicSummaries, Error> {
        let sort = match order {
            TopicOrder::Name => "name",
            TopicOrder::Records => "records",
            TopicOrder::Bytes => "bytes",
        };
        self.ask(list_call("topic-summaries", selection).text("sort", Some(sort))).await
    }

    /// A topic's settings and ranges.
    pub async fn topic(&self, topic: &str) -> Result<Topic, Error> {
        self.ask(Call::new(Method::GET, &["topics", topic])).await
    }

    /// Changes the settings given, and keeps the rest.
    pub async fn configure_topic(&self, topic: &str, settings: &TopicSettings) -> Result<Topic, Error> {
        self.ask(Call::new(Method::PATCH, &["topics", topic]).json(settings)).await
    }

    /// Deletes a topic with its records and its groups.
    pub async fn delete_topic(&self, topic: &str) -> Result<(), Error> {
        self.tell(Call::new(Method::DELETE, &["topics", topic])).await
    }

    /// One page of a topic's segments. `after` is the last page's [`next`](SegmentPage::next).
    pub async fn segments(&self, topic: &str, after: Option<u64>) -> Result<SegmentPage, Error> {
        self.ask(Call::new(Method::GET, &["topics", topic, "segments"]).number("after", after)).await
    }

    /// How far the program that fills a topic has come, as it last noted that.
    pub async fn checkpoint(&self, topic: &str) -> Result<Checkpoint, Error> {
        self.ask(Call::new(Method::GET, &["topics", topic, "checkpoint"])).await
    }

    /// Saves a checkpoint whose revision is one more than the last's. If another writer has saved one meanwhile, that is
    /// [`Code::CheckpointConflict`](crate::Code::CheckpointConflict).
    pub async fn save_checkpoint(&self, topic: &str, checkpoint: &Checkpoint) -> Result<(), Error> {
        self.tell(Call::new(Method::PUT, &["topics", topic, "checkpoint"]).json(checkpoint)).await
    }

    /// Seals a range's active segment and opens its successor.
    pub async fn seal(&self, topic: &str, range: u32) -> Result<Topic, Error> {
        self.ask(Call::new(Method::POST, &["topics", topic, "ranges", &range.to_string(), "seal"])).await
    }

    /// Closes a range and opens its two halves.
    pub async fn split(&self, topic: &str, range: u32) -> Result<Topic, Error> {
        self.ask(Call::new(Method::POST, &["topics", topic, "ranges", &range.to_string(), "split"])).await
    }

    /// Closes a range and its buddy, and opens one range for the keys of both.
    pub async fn merge(&self, topic: &str, range: u32) -> Result<Topic, Error> {
        self.ask(Call::new(Method::POST, &["topics", topic, "ranges", &range.to_string(), "merge"])).await
    }

    /// A topic's groups, by name.
    pub async fn groups(&self, topic: &str) -> Result<Vec<Group>, Error> {
        let list: GroupList = self.ask(Call::new(Method::GET, &["topics", topic, "groups"])).await?;
        Ok(list.groups)
    }

    /// The groups of all topics, the furthest behind first.
    pub async fn group_summaries(&self, selection: &ListOptions) -> Result<GroupSummaries, Error> {
        self.ask(list_call("groups", selection)).await
    }

    /// A group's members, positions and lag.
    pub async fn group(&self, topic: &str, group: &str) -> Result<Group, Error> {
        self.ask(Call::new(Method::GET, &["topics", topic, "groups", group])).await
    }

    /// Moves a group's positions, and voids its earlier cursors, so that running members go on from there.
    pub async fn reset_group(&self, topic: &str, group: &str, start: &Start) -> Result<Group, Error> {
        let call = Call::new(Method::PUT, &["topics", topic, "groups", group, "position"]);
        self.ask(call.json(&Place::from(start))).await
    }

    /// The group as [`reset_group`](Self::reset_group) would leave it. This changes nothing.
    pub async fn preview_reset_group(&self, topic: &str, group: &str, start: &Start) -> Result<Group, Error> {
        let mut body = json!(Place::from(start));
        body["dry_run"] = true.into();
        self.ask(Call::new(Method::PUT, &["topics", topic, "groups", group, "position"]).json(&body)).await
    }

    /// Hands a member's ranges to the others without waiting for its lease to end.
    pub async fn leave_group(&self, topic: &str, group: &str, member: &str) -> Result<(), Error> {
        self.tell(Call::new(Method::DELETE, &["topics", topic, "groups", group, "members", member])).await
    }

    /// Forgets a group and its positions.
    pub async fn delete_group(&self, topic: &str, group: &str) -> Result<(), Error> {
        self.tell(Call::new(Method::DELETE, &["topics", topic, "groups", group])).await
    }

    /// The cluster's members and health.
    pub async fn cluster(&self) -> Result<Cluster, Error> {
        self.ask(Call::new(Method::GET, &["cluster"])).await
    }

    /// The latest 100 failovers, repairs and operators' actions, or the 100 before a page's [`next`](History::next).
    pub async fn history(&self, before: Option<u64>) -> Result<History, Error> {
        self.ask(Call::new(Method::GET, &["cluster", "history"]).number("before", before)).await
    }

    /// Raises the cluster's format to the latest. No older release can be a member after that.
    pub async fn upgrade(&self) -> Result<Cluster, Error> {
        self.ask(Call::new(Method::POST, &["cluster", "upgrade"])).await
    }

    /// Runs one pass of the heal coordinator now.
    pub async fn heal(&self) -> Result<HealReport, Error> {
        self.ask(Call::new(Method::POST, &["cluster", "heal"])).await
    }

    /// Starts or stops evening out the bytes that the nodes store. The cluster is [`rebalancing`](Cluster::rebalancing)
    /// until that is over.
    pub async fn rebalance(&self, on: bool) -> Result<(), Error> {
        let method = if on { Method::POST } else { Method::DELETE };
        self.tell(Call::new(method, &["cluster", "rebalance"])).await
    }

    /// Starts or stops moving a node's copies off. The progress is its [`copies`](crate::NodeStatus::copies).
    pub async fn drain(&self, node: &str, on: bool) -> Result<(), Error> {
        let method = if on { Method::POST } else { Method::DELETE };
        self.tell(Call::new(method, &["cluster", "nodes", node, "drain"])).await
    }

    /// Retires a node's disk for good. It takes `force` if records may be lost with it.
    pub async fn remove_node(&self, node: &str, force: bool) -> Result<(), Error> {
        self.tell(Call::new(Method::DELETE, &["cluster", "nodes", node]).text("force", force.then_some("true"))).await
    }

    /// Seals a blocked segment, which may lose acknowledged records. Without `confirm`, only says what may be lost.
    pub async fn force_seal(&self, segment: u64, confirm: bool) -> Result<ForcedSeal, Error> {
        let call = Call::new(Method::POST, &["cluster", "segments", &segment.to_string(), "force-seal"]);
        self.ask(call.json(&json!({"confirm": confirm}))).await
    }

    /// Creates a token for the topics whose names start with `prefix`, and returns its text, which is never shown
    /// again. With an empty prefix it covers the cluster too.
    pub async fn create_token(&self, name: &str, role: Role, prefix: &str) -> Result<String, Error> {
        let rights = Token { name: name.to_owned(), role, prefix: prefix.to_owned() };
        let issued: IssuedToken = self.ask(Call::new(Method::POST, &["tokens"]).json(&rights)).await?;
        Ok(issued.token)
    }

    /// What this client's token may do.
    pub async fn access(&self) -> Result<Access, Error> {
        self.ask(Call::new(Method::GET, &["access"])).await
    }

    /// Every token's name and rights.
    pub async fn tokens(&self) -> Result<Vec<Token>, Error> {
        let list: TokenList = self.ask(Call::new(Method::GET, &["tokens"])).await?;
        Ok(list.tokens)
    }

    /// Revokes the token of this name.
    pub async fn revoke_token(&self, name: &str) -> Result<(), Error> {
        self.tell(Call::new(Method::DELETE, &["tokens", name])).await
    }

    /// Makes a call whose reply is JSON.
    async fn ask<T: DeserializeOwned>(&self, call: Call) -> Result<T, Error> {
        parse(&self.send(call).await?)
    }

    /// Makes a call whose reply says nothing but that it succeeded.
    async fn tell(&self, call: Call) -> Result<(), Error> {
        self.send(call).await.map(drop)
    }
}

fn list_call(route: &str, selection: &ListOptions) -> Call {
    let topics = selection.topics.as_ref().map(|topics| topics.join(","));
    Call::new(Method::GET, &[route])
        .text("contains", Some(&selection.contains))
        .text("topics", topics.as_deref())
        .number("skip", Some(selection.skip))
        .number("limit", selection.limit)
}
