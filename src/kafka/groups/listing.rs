//! What tools do with whole groups: listing, describing and deleting them.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse, ListGroupsRequest,
    ListGroupsResponse,
};
use waxwing_raft::{Generation, GenerationMember, KafkaGroupCommand, Rejection, Role};

use super::group::Phase;
use crate::kafka::lookup::Caller;
use crate::kafka::refused::code_of;
use crate::kafka::{distinct, text};

/// A group as it stands now.
struct Standing {
    phase: Phase,
    generation: Generation,
}

impl Standing {
    /// `None` if there is no such group.
    async fn of(caller: &Caller<'_>, role: Role, name: &str) -> Result<Option<Self>, ResponseError> {
        caller.check_group(role, name)?;
        let coordinator = &caller.kafka.coordinator;
        if coordinator.is_running(name) {
            let running = coordinator
                .look(name, |group, _| Ok(Self { phase: group.phase, generation: group.to_stored() }))
                .await?;
            if running.phase != Phase::Empty {
                return Ok(Some(running));
            }
        }
        let generation = caller.kafka.control.metadata().kafka_groups().get(name).map(|group| group.generation.clone());
        let phase_of =
            |generation: &Generation| if generation.members.is_empty() { Phase::Empty } else { Phase::Stable };
        Ok(generation.map(|generation| Self { phase: phase_of(&generation), generation }))
    }

    fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }
}

/// A tool asks every broker, and joins their answers.
pub(in crate::kafka) async fn list(caller: &Caller<'_>, request: ListGroupsRequest) -> ListGroupsResponse {
    let kafka = caller.kafka;
    let answer = ListGroupsResponse::default();
    let unknown = answer.clone().with_error_code(ResponseError::CoordinatorLoadInProgress.code());
    if !kafka.control.has_quorum() {
        return unknown;
    }
    if kafka.coordinator.check_leads().is_err() {
        return answer;
    }
    if kafka.coordinator.catch_up().await.is_err() {
        return unknown;
    }
    let mut names: BTreeSet<_> = kafka.control.metadata().kafka_groups().keys().cloned().collect();
    names.extend(kafka.coordinator.running());
    let filter = &request.states_filter;
    let is_wanted = |state: &str| filter.is_empty() || filter.iter().any(|wanted| wanted.eq_ignore_ascii_case(state));
    let mut groups = Vec::new();
    for name in names {
        match Standing::of(caller, Role::Read, &name).await {
            Ok(Some(standing)) if is_wanted(standing.state()) => {
                let listed =
                    ListedGroup::default().with_group_id(text(name).into()).with_group_state(text(standing.state()));
                groups.push(listed.with_protocol_type(text(standing.generation.protocol_type)));
            }
            Ok(_) | Err(ResponseError::GroupAuthorizationFailed) => {}
            Err(_) => return unknown,
        }
    }
    answer.with_groups(groups)
}

pub(in crate::kafka) async fn describe(caller: &Caller<'_>, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let caught_up = caller.kafka.coordinator.catch_up().await;
    let mut groups = Vec::new();
    for name in distinct(request.groups, Clone::clone) {
        let standing = match caught_up {
            Ok(()) => Standing::of(caller, Role::Read, &name).await,
            Err(error) => Err(error),
        };
        let described = match standing {
            Ok(Some(standing)) => describe_group(standing),
            Ok(None) => DescribedGroup::default().with_group_state(text("Dead")),
            Err(error) => DescribedGroup::default().with_error_code(error.code()),
        };
        groups.push(described.with_group_id(name));
    }
    DescribeGroupsResponse::default().with_groups(groups)
}

/// What the members have subscribed to and been assigned is shown only while it holds.
fn describe_group(standing: Standing) -> DescribedGroup {
    let is_stable = standing.phase == Phase::Stable;
    let describe_member = |(id, member): (String, GenerationMember)| {
        let described = DescribedGroupMember::default()
            .with_member_id(text(id))
            .with_group_instance_id(member.instance_id.map(text))
            .with_client_id(text(member.client_id));
        if is_stable {
            described.with_member_metadata(member.subscription).with_member_assignment(member.assignment)
        } else {
            described
        }
    };
    let described = DescribedGroup::default().with_group_state(text(standing.state()));
    let Generation { protocol_type, protocol, members, .. } = standing.generation;
    described
        .with_protocol_type(text(protocol_type))
        .with_protocol_data(text(if is_stable { protocol } else { String::new() }))
        .with_members(members.into_iter().map(describe_member).collect())
}

pub(in crate::kafka) async fn delete(caller: &Caller<'_>, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let mut results = Vec::new();
    for name in request.groups_names {
        let code = code_of(&delete_group(caller, &name).await);
        results.push(DeletableGroupResult::default().with_group_id(name).with_error_code(code));
    }
    DeleteGroupsResponse::default().with_results(results)
}

async fn delete_group(caller: &Caller<'_>, name: &str) -> Result<(), ResponseError> {
    let coordinator = &caller.kafka.coordinator;
    coordinator.catch_up().await?;
    let revision = caller.kafka.control.metadata().kafka_groups().get(name).map_or(0, |group| group.revision);
    let standing = Standing::of(caller, Role::Admin, name).await?.ok_or(ResponseError::GroupIdNotFound)?;
    if standing.phase != Phase::Empty {
        return Err(ResponseError::NonEmptyGroup);
    }
    match coordinator.propose(name, KafkaGroupCommand::Delete { revision }).await? {
        // The command may have been sent twice.
        Ok(()) | Err(Rejection::NotFound) => Ok(()),
        Err(_) => Err(ResponseError::NonEmptyGroup),
    }
}
