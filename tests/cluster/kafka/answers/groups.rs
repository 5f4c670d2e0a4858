//! The part of the conversation about groups and their offsets.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use kafka_protocol::messages::{
    DeleteGroupsRequest, DescribeGroupsRequest, JoinGroupRequest, LeaveGroupRequest, ListGroupsRequest,
    OffsetCommitRequest, OffsetDeleteRequest,
};

use super::Conversation;
use crate::kafka::coordinator_through;
use crate::kafka_client::requests::{Member, Partition, check};
use crate::kafka_client::text;

const GROUP: &str = "g";

pub(super) async fn converse(talk: &mut Conversation) {
    let partition = talk.create("consumed", &[]).await;
    coordinator_through(&talk.address, GROUP).await;
    let outsider = Member::outside(GROUP);
    talk.describe_group("a group that there is not").await;
    talk.delete_group("deleting that").await;
    talk.delete_offset("deleting its offset", partition).await;
    talk.committed("its offset", partition).await;
    talk.heartbeat("a heartbeat to it", &outsider).await;
    bad_joins(talk).await;

    let mut member = outsider.clone();
    let offered = talk.ask(&member.join()).await;
    talk.note("a first join", member.note(&offered));
    let joined = talk.ask(&member.join()).await;
    let result = member.note(&joined);
    talk.note("a join with the id offered", result.map(|()| [joined.generation_id, joined.members.len() as i32]));
    talk.describe_group("the group before its sync").await;
    talk.commit("a commit before the sync", partition.commit(&member, 1)).await;
    let synced = talk.ask(&member.sync(&joined)).await;
    talk.note("the leader's sync", check(synced.error_code).map(|()| synced.assignment == member.id.as_bytes()));
    talk.describe_group("the group after its sync").await;

    let stale = Member { generation: 0, ..member.clone() };
    let stranger = Member { id: "stranger".into(), ..member.clone() };
    for (who, sender) in
        [("the member", &member), ("an old generation", &stale), ("a stranger", &stranger), ("outside", &outsider)]
    {
        talk.heartbeat(&format!("a heartbeat from {who}"), sender).await;
        talk.commit(&format!("a commit from {who}"), partition.commit(sender, 2)).await;
    }
    let mut wordy = partition.commit(&member, 3);
    wordy.topics[0].partitions[0].committed_metadata = Some(text(&"x".repeat(4097)));
    talk.commit("a commit with too long a note", wordy).await;
    talk.commit("a commit to no partition", Partition { index: 9, ..partition }.commit(&member, 3)).await;
    talk.commit("a commit to no topic", Partition { topic: "none", index: 0 }.commit(&member, 3)).await;
    talk.committed("the offset", partition).await;
    talk.committed("the offset in no topic", Partition { topic: "none", index: 0 }).await;
    talk.join("a join with another protocol type", outsider.join().with_protocol_type(text("other"))).await;
    talk.delete_group("deleting a group that has a member").await;
    talk.delete_offset("deleting its offset", partition).await;
    after_leaving(talk, partition, [stranger, member]).await;
}

async fn bad_joins(talk: &mut Conversation) {
    let join = Member::outside(GROUP).join();
    for (case, request) in [
        ("a join with no group", join.clone().with_group_id(text("").into())),
        ("a join with a short session", join.clone().with_session_timeout_ms(10)),
        ("a join with no protocols", join.clone().with_protocols(Vec::new())),
        ("a join with an unknown id", join.with_member_id(text("stranger"))),
    ] {
        talk.join(case, request).await;
    }
}

async fn after_leaving(talk: &mut Conversation, partition: Partition<'_>, leavers: [Member; 2]) {
    for (who, leaver) in ["a stranger", "the member"].into_iter().zip(leavers) {
        let identity = MemberIdentity::default().with_member_id(text(&leaver.id));
        let answer = talk
            .ask(&LeaveGroupRequest::default().with_group_id(text(GROUP).into()).with_members(vec![identity]))
            .await;
        talk.note(
            &format!("{who} leaves"),
            check(answer.error_code).and_then(|()| check(answer.members[0].error_code)),
        );
    }
    talk.describe_group("the group that was left").await;
    for state in ["empty", "Stable"] {
        let listed = talk.ask(&ListGroupsRequest::default().with_states_filter(vec![text(state)])).await;
        talk.note(
            &format!("groups that are {state}"),
            listed.groups.iter().map(|group| group.group_id.to_string()).collect::<Vec<_>>(),
        );
    }
    talk.commit("a commit from outside an empty group", partition.commit(&Member::outside(GROUP), 9)).await;
    talk.committed("the offset", partition).await;
    talk.delete_offset("deleting that", partition).await;
    talk.committed("the offset", partition).await;
    talk.delete_group("deleting the empty group").await;
    talk.describe_group("the deleted group").await;
}

impl Conversation {
    async fn join(&mut self, case: &str, request: JoinGroupRequest) {
        let answer = self.ask(&request).await;
        self.note(case, check(answer.error_code));
    }

    async fn heartbeat(&mut self, case: &str, member: &Member) {
        let answer = self.ask(&member.heartbeat()).await;
        self.note(case, check(answer.error_code));
    }

    async fn commit(&mut self, case: &str, request: OffsetCommitRequest) {
        let answer = self.ask(&request).await;
        self.note(case, check(answer.topics[0].partitions[0].error_code));
    }

    async fn committed(&mut self, case: &str, partition: Partition<'_>) {
        let answer = self.ask(&partition.fetch_offset(GROUP)).await;
        let found = &answer.groups[0].topics[0].partitions[0];
        let described = format!(
            "{} in epoch {}, {:?}",
            found.committed_offset,
            found.committed_leader_epoch,
            found.metadata.as_deref()
        );
        self.note(case, check(found.error_code).map(|()| described));
    }

    async fn describe_group(&mut self, case: &str) {
        let answer = self.ask(&DescribeGroupsRequest::default().with_groups(vec![text(GROUP).into()])).await;
        let group = &answer.groups[0];
        let mut described =
            [&group.group_state, &group.protocol_type, &group.protocol_data].map(|field| field.to_string()).to_vec();
        described
            .extend(group.members.iter().map(|member| format!("{} {:?}", &*member.client_id, member.member_metadata)));
        self.note(case, check(group.error_code).map(|()| described));
    }

    async fn delete_group(&mut self, case: &str) {
        let answer = self.ask(&DeleteGroupsRequest::default().with_groups_names(vec![text(GROUP).into()])).await;
        self.note(case, check(answer.results[0].error_code));
    }

    async fn delete_offset(&mut self, case: &str, partition: Partition<'_>) {
        let topic = OffsetDeleteRequestTopic::default().with_name(text(partition.topic).into());
        let topic = topic.with_partitions(vec![OffsetDeleteRequestPartition::default()]);
        let answer =
            self.ask(&OffsetDeleteRequest::default().with_group_id(text(GROUP).into()).with_topics(vec![topic])).await;
        self.note(case, check(answer.error_code).and_then(|()| check(answer.topics[0].partitions[0].error_code)));
    }
}
