//! What is known of a connection's client, and which function answers each of its requests.
//!
//! A node that needs tokens takes SASL/PLAIN, with a token as the password. Until that has succeeded, the client may
//! only ask which versions there are. A node that needs none accepts any password, and also a client that sends none.

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

use super::lookup::Caller;
use super::records::{self, Appenders, ReadAhead};
use super::refused::code_of;
use super::wire::{self, Hangup, Parsed, Reply, Request};
use super::{Kafka, admin, cluster, groups, text};
use crate::api::{Code, Error};
use crate::broker::Grant;

const MECHANISM: &str = "PLAIN";
const NEEDS_TOKEN: &str = "this cluster needs a token: have the client use SASL/PLAIN, with a token as its password";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sasl {
    NotBegun,
    AwaitsRequest,
    /// After version 0 of the handshake, the password comes bare, with no header.
    AwaitsBareMessage,
    Done,
    Failed,
}

pub(super) struct Session {
    pub kafka: Arc<Kafka>,
    /// `None` until the client has shown a token, if it needs one.
    grant: Option<Grant>,
    sasl: Sasl,
    appenders: Appenders,
    pub ahead: ReadAhead,
}

impl Session {
    pub fn new(kafka: Arc<Kafka>) -> Self {
        let grant = (!kafka.broker.tokens.are_needed()).then_some(Grant::Everything);
        Self { kafka, grant, sasl: Sasl::NotBegun, appenders: Appenders::default(), ahead: ReadAhead::default() }
    }

    pub fn is_admitted(&self) -> bool {
        self.grant.is_some()
    }

    /// Call it after each request. A client is told that its password is wrong before its connection is closed.
    pub fn check_may_go_on(&self) -> Result<(), Hangup> {
        if self.sasl == Sasl::Failed { Err(Hangup::Denied("its SASL exchange has failed")) } else { Ok(()) }
    }

    fn caller<'a>(kafka: &'a Arc<Kafka>, grant: &'a Option<Grant>, version: i16) -> Result<Caller<'a>, Hangup> {
        let grant = grant.as_ref().ok_or(Hangup::Denied(NEEDS_TOKEN))?;
        kafka.broker.tokens.reaffirm(grant).map_err(Hangup::Refused)?;
        Ok(Caller::new(kafka, grant, version))
    }

    /// Returns once the request's batches are queued. The future that it returns waits for their results.
    pub async fn begin_produce(
        &mut self,
        bytes: Bytes,
    ) -> Result<impl Future<Output = Result<Reply, Hangup>> + use<>, Hangup> {
        let Parsed::Request(request) = Request::parse(bytes)? else { unreachable!("it is a produce") };
        let mut caller = Self::caller(&self.kafka, &self.grant, request.to.version)?;
        let producing = records::produce(&mut caller, &mut self.appenders, request.decode()?).await;
        let kafka = self.kafka.clone();
        Ok(async move { producing.finish(&kafka, request.to).await })
    }

    pub async fn answer(&mut self, bytes: Bytes) -> Result<Reply, Hangup> {
        if self.sasl == Sasl::AwaitsBareMessage {
            self.authenticate(&bytes).await.map_err(Hangup::Refused)?;
            // An empty message says that all is well.
            return Ok(Reply { bytes: Bytes::from_static(&[0; 4]), ..Reply::default() });
        }
        let request = match Request::parse(bytes)? {
            Parsed::Request(request) => request,
            Parsed::Answered(reply) => return Ok(reply),
        };
        let to = request.to;
        match to.key {
            ApiKey::ApiVersions => to.with(&wire::api_versions()),
            ApiKey::SaslHandshake => to.with(&self.shake_hands(&request.decode()?, to.version)),
            ApiKey::SaslAuthenticate => to.with(&self.take_password(request.decode()?).await?),
            ApiKey::Fetch => {
                let mut caller = Self::caller(&self.kafka, &self.grant, to.version)?;
                Box::pin(records::fetch(&mut caller, &mut self.ahead, request.decode()?, to)).await
            }
            _ => Box::pin(dispatch(&mut Self::caller(&self.kafka, &self.grant, to.version)?, &request)).await,
        }
    }

    fn shake_hands(&mut self, request: &SaslHandshakeRequest, version: i16) -> SaslHandshakeResponse {
        let next = match self.sasl {
            Sasl::NotBegun if &*request.mechanism != MECHANISM => Err(ResponseError::UnsupportedSaslMechanism),
            Sasl::NotBegun if version == 0 => Ok(Sasl::AwaitsBareMessage),
            Sasl::NotBegun => Ok(Sasl::AwaitsRequest),
            _ => Err(ResponseError::IllegalSaslState),
        };
        self.sasl = next.unwrap_or(Sasl::Failed);
        SaslHandshakeResponse::default().with_error_code(code_of(&next)).with_mechanisms(vec![text(MECHANISM)])
    }

    async fn take_password(&mut self, request: SaslAuthenticateRequest) -> Result<SaslAuthenticateResponse, Hangup> {
        let answer = SaslAuthenticateResponse::default().with_error_message(None);
        if self.sasl != Sasl::AwaitsRequest {
            return Ok(answer.with_error_code(ResponseError::IllegalSaslState.code()));
        }
        match self.authenticate(&request.auth_bytes).await {
            Ok(()) => Ok(answer),
            Err(error) if error.code == Code::Unauthorized => Ok(answer
                .with_error_code(ResponseError::SaslAuthenticationFailed.code())
                .with_error_message(Some(text(error.detail)))),
            // A client gives up for good after a failed exchange, but tries again after a closed connection.
            Err(error) => Err(Hangup::Refused(error)),
        }
    }

    /// `message` has three parts with a NUL between them: whom to act as, the user's name, and the password.
    async fn authenticate(&mut self, message: &[u8]) -> Result<(), Error> {
        self.sasl = Sasl::Failed;
        let parts: Vec<_> = str::from_utf8(message).unwrap_or_default().split('\0').collect();
        let [_, _, password] = parts[..] else {
            return Err(Error::new(Code::Unauthorized, "the message is not one of SASL/PLAIN"));
        };
        if self.grant.is_none() {
            self.grant = Some(self.kafka.broker.tokens.authenticate(password.trim()).await?);
        }
        self.sasl = Sasl::Done;
        Ok(())
    }
}

async fn dispatch(caller: &mut Caller<'_>, request: &Request) -> Result<Reply, Hangup> {
    let to = request.to;
    match to.key {
        ApiKey::ListOffsets => to.with(&records::list_offsets(caller, request.decode()?).await),
        ApiKey::OffsetForLeaderEpoch => to.with(&records::ends_of_epochs(caller, request.decode()?).await),
        ApiKey::InitProducerId => to.with(&records::init_producer(caller, request.decode()?).await),
        ApiKey::DeleteRecords => to.with(&records::trim(caller, request.decode()?).await),

        ApiKey::Metadata => to.with(&cluster::metadata(caller, request.decode()?).await),
        ApiKey::DescribeCluster => to.with(&cluster::describe(caller, request.decode()?).await),

        ApiKey::FindCoordinator => to.with(&groups::find_coordinator(caller, request.decode()?)),
        ApiKey::JoinGroup => to.with(&groups::join(caller, request.decode()?, &request.client_id).await),
        ApiKey::SyncGroup => to.with(&groups::sync(caller, request.decode()?).await),
        ApiKey::Heartbeat => to.with(&groups::heartbeat(caller, request.decode()?).await),
        ApiKey::LeaveGroup => to.with(&groups::leave(caller, request.decode()?).await),
        ApiKey::OffsetCommit => to.with(&groups::commit(caller, request.decode()?).await),
        ApiKey::OffsetFetch => to.with(&groups::fetch_offsets(caller, request.decode()?).await),
        ApiKey::OffsetDelete => to.with(&groups::delete_offsets(caller, request.decode()?).await),
        ApiKey::DescribeGroups => to.with(&groups::describe(caller, request.decode()?).await),
        ApiKey::ListGroups => to.with(&groups::list(caller, request.decode()?).await),
        ApiKey::DeleteGroups => to.with(&groups::delete(caller, request.decode()?).await),

        ApiKey::CreateTopics => to.with(&admin::create_topics(caller, request.decode()?).await),
        ApiKey::DeleteTopics => to.with(&admin::delete_topics(caller, request.decode()?).await),
        ApiKey::CreatePartitions => to.with(&admin::create_partitions(caller, request.decode()?).await),
        ApiKey::DescribeConfigs => to.with(&admin::describe_configs(caller, request.decode()?).await),
        ApiKey::AlterConfigs => to.with(&admin::replace_configs(caller, request.decode()?).await),
        ApiKey::IncrementalAlterConfigs => to.with(&admin::alter_configs(caller, request.decode()?).await),
        ApiKey::DescribeLogDirs => to.with(&admin::describe_log_dirs(caller, request.decode()?)),
        ApiKey::DescribeAcls => to.with(&admin::describe_acls()),
        ApiKey::ListPartitionReassignments => to.with(&admin::list_reassignments()),
        key => Err(Hangup::Unsupported { key: key as i16, version: to.version }),
    }
}
