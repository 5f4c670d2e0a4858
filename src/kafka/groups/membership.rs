//! The requests by which a member finds its coordinator, joins a group, stays in it and leaves.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    BrokerId, FindCoordinatorRequest, FindCoordinatorResponse, HeartbeatRequest, HeartbeatResponse, JoinGroupRequest,
    JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;
use waxwing_raft::Role;

use super::member::{Identity, Join, Joined, Protocol, Subscriber, Sync, size_of_all};
use crate::kafka::cluster::Endpoint;
use crate::kafka::lookup::Caller;
use crate::kafka::refused::{Refused, code_of, message_of};
use crate::kafka::{millis, text};

/// Kafka's own default bounds.
const SESSION_TIMEOUTS: RangeInclusive<Duration> = Duration::from_secs(6)..=Duration::from_secs(1800);
/// What FindCoordinator calls a group, as against a transaction or a share group.
const GROUP_KEY: i8 = 0;
/// How much of a client's id goes into its member's.
const MAX_CLIENT_ID_CHARS: usize = 256;
const MAX_PROTOCOLS: usize = 32;
/// The longest name of a protocol, of its type, or of a static member.
const MAX_LABEL_BYTES: usize = 255;
/// What a member counts as, beyond its protocols.
const MEMBER_BYTES: usize = 1024;

pub(super) fn identity(member_id: &StrBytes, instance_id: &Option<StrBytes>) -> Identity {
    Identity { member_id: member_id.to_string(), instance_id: instance_id.as_ref().map(StrBytes::to_string) }
}

pub(in crate::kafka) fn find_coordinator(
    caller: &Caller<'_>,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let control = &caller.kafka.control;
    let found = if request.key_type == GROUP_KEY {
        let leader = control.leader().filter(|_| control.has_quorum());
        let endpoint = leader.and_then(|leader| Endpoint::of(control, &control.metadata(), leader));
        endpoint.ok_or_else(|| Refused::from(ResponseError::CoordinatorNotAvailable))
    } else {
        // The clients that stop at version 2 try again for ever after any other error.
        let error = match caller.version {
            ..=2 => ResponseError::TransactionalIdAuthorizationFailed,
            _ => ResponseError::UnsupportedVersion,
        };
        Err(Refused::new(error, "Waxwing has no transactions and no share groups"))
    };
    let nobody = Endpoint { id: BrokerId(-1), host: StrBytes::new(), port: -1, rack: None };
    let Endpoint { id, host, port, .. } = found.clone().unwrap_or(nobody);
    let answer = FindCoordinatorResponse::default();
    if caller.version < 4 {
        let answer = answer.with_node_id(id).with_host(host).with_port(port);
        return answer.with_error_code(code_of(&found)).with_error_message(message_of(&found));
    }
    let coordinator = Coordinator::default().with_node_id(id).with_host(host).with_port(port);
    let coordinator = coordinator.with_error_code(code_of(&found)).with_error_message(message_of(&found));
    answer
        .with_coordinators(request.coordinator_keys.into_iter().map(|key| coordinator.clone().with_key(key)).collect())
}

pub(in crate::kafka) async fn join(
    caller: &Caller<'_>,
    request: JoinGroupRequest,
    client_id: &str,
) -> JoinGroupResponse {
    let mut join = to_join(caller, &request, client_id);
    let member_id = text(&join.identity.member_id);
    let joined = async {
        caller.check_group(Role::Read, &request.group_id)?;
        check_bounds(&join)?;
        join.share = caller.kafka.coordinator.make_room(MEMBER_BYTES + size_of_all(&join.protocols))?;
        caller.kafka.coordinator.ask(&request.group_id, |group, answer, now| group.join(join, answer, now)).await
    };
    match joined.await {
        Ok(joined) => describe_joined(joined).with_member_id(member_id),
        Err(error) => {
            let member_id = if error == ResponseError::MemberIdRequired { member_id } else { request.member_id };
            JoinGroupResponse::default().with_error_code(error.code()).with_member_id(member_id)
        }
    }
}

fn check_bounds(join: &Join) -> Result<(), ResponseError> {
    if !SESSION_TIMEOUTS.contains(&join.session_timeout) {
        return Err(ResponseError::InvalidSessionTimeout);
    }
    let protocols = join.protocols.iter().map(|protocol| &protocol.name);
    let mut names = protocols.chain([&join.protocol_type]).chain(&join.identity.instance_id);
    if join.protocols.len() > MAX_PROTOCOLS || names.any(|name| name.len() > MAX_LABEL_BYTES) {
        return Err(ResponseError::InvalidRequest);
    }
    Ok(())
}

/// A slice would keep the whole of its request in memory.
fn detach(bytes: &Bytes) -> Bytes {
    Bytes::copy_from_slice(bytes)
}

fn to_join(caller: &Caller<'_>, request: &JoinGroupRequest, client_id: &str) -> Join {
    let client_id: String = client_id.chars().take(MAX_CLIENT_ID_CHARS).collect();
    let mut identity = identity(&request.member_id, &request.group_instance_id);
    let is_new = identity.member_id.is_empty();
    if is_new {
        let env = &caller.kafka.control.env;
        // Some clients look for their instance's id at the start of the leader's.
        let prefix = identity.instance_id.as_ref().unwrap_or(&client_id);
        identity.member_id = format!("{prefix}-{}", Uuid::from_u64_pair(env.random(), env.random()));
    }
    let protocols = request.protocols.iter();
    Join {
        identity,
        is_new,
        client_id,
        session_timeout: millis(request.session_timeout_ms),
        rebalance_timeout: millis(if request.rebalance_timeout_ms > 0 {
            request.rebalance_timeout_ms
        } else {
            request.session_timeout_ms
        }),
        protocol_type: request.protocol_type.to_string(),
        protocols: protocols
            .map(|known| Protocol { name: known.name.to_string(), subscription: detach(&known.metadata) })
            .collect(),
        takes_offer: caller.version >= 4,
        can_skip_assigning: caller.version >= 9,
        share: None,
    }
}

fn describe_joined(joined: Joined) -> JoinGroupResponse {
    let describe_member = |Subscriber { member_id, instance_id, subscription }| {
        let described = JoinGroupResponseMember::default().with_member_id(text(member_id));
        described.with_group_instance_id(instance_id.map(text)).with_metadata(subscription)
    };
    JoinGroupResponse::default()
        .with_generation_id(joined.generation)
        .with_protocol_type(Some(text(joined.protocol_type)))
        .with_protocol_name(Some(text(joined.protocol)))
        .with_leader(text(joined.leader))
        .with_skip_assignment(joined.skips_assigning)
        .with_members(joined.members.into_iter().map(describe_member).collect())
}

pub(in crate::kafka) async fn sync(caller: &Caller<'_>, request: SyncGroupRequest) -> SyncGroupResponse {
    let assignments = request.assignments.into_iter();
    let sync = Sync {
        identity: identity(&request.member_id, &request.group_instance_id),
        generation: request.generation_id,
        protocol_type: request.protocol_type.map(|name| name.to_string()),
        protocol: request.protocol_name.map(|name| name.to_string()),
        assignments: assignments.map(|given| (given.member_id.to_string(), detach(&given.assignment))).collect(),
    };
    let synced = async {
        caller.check_group(Role::Read, &request.group_id)?;
        caller.kafka.coordinator.ask(&request.group_id, |group, answer, now| group.sync(sync, answer, now)).await
    };
    match synced.await {
        Ok(synced) => SyncGroupResponse::default()
            .with_protocol_type(Some(text(synced.protocol_type)))
            .with_protocol_name(Some(text(synced.protocol)))
            .with_assignment(synced.assignment),
        Err(error) => SyncGroupResponse::default().with_error_code(error.code()),
    }
}

pub(in crate::kafka) async fn heartbeat(caller: &Caller<'_>, request: HeartbeatRequest) -> HeartbeatResponse {
    let identity = identity(&request.member_id, &request.group_instance_id);
    let generation = request.generation_id;
    let heard = async {
        caller.check_group(Role::Read, &request.group_id)?;
        caller
            .kafka
            .coordinator
            .look(&request.group_id, move |group, now| group.heartbeat(&identity, generation, now))
            .await
    };
    HeartbeatResponse::default().with_error_code(code_of(&heard.await))
}

pub(in crate::kafka) async fn leave(caller: &Caller<'_>, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let answer = LeaveGroupResponse::default();
    if let Err(error) = caller.check_group(Role::Read, &request.group_id) {
        return answer.with_error_code(error.code());
    }
    let coordinator = &caller.kafka.coordinator;
    let leave = |identity| coordinator.ask(&request.group_id, |group, answer, now| group.leave(identity, answer, now));
    // Before version 3 a request names one member.
    if caller.version < 3 {
        return answer.with_error_code(code_of(&leave(identity(&request.member_id, &None)).await));
    }
    let mut members = Vec::new();
    for member in request.members {
        let left = leave(identity(&member.member_id, &member.group_instance_id)).await;
        if left == Err(ResponseError::NotCoordinator) {
            return answer.with_error_code(code_of(&left));
        }
        let described = MemberResponse::default().with_member_id(member.member_id);
        members.push(described.with_group_instance_id(member.group_instance_id).with_error_code(code_of(&left)));
    }
    answer.with_members(members)
}
