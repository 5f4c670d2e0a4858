//! The operator's routes, and the health probes.

use serde::Deserialize;
use serde_json::json;

use super::State;
use super::answer::{Answer, json, no_content};
use super::extract::{AnyCase, Json, Path, Query};
use crate::api::{Code, Error};

pub(super) async fn status(api: State, _: Query) -> Answer {
    Ok(json(&api.broker.cluster().await?))
}

pub(super) async fn heal(api: State, _: Query, _: Json) -> Answer {
    Ok(json(&api.broker.heal().await?))
}

pub(super) async fn drain(api: State, Path(node): Path<String>, _: Query, _: Json) -> Answer {
    api.broker.drain(&node, true).await?;
    Ok(json(&json!({})))
}

pub(super) async fn cancel_drain(api: State, Path(node): Path<String>, _: Query, _: Json) -> Answer {
    api.broker.drain(&node, false).await.map(|()| no_content())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Removal {
    force: Option<AnyCase<Switch>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Switch {
    True,
    False,
}

pub(super) async fn remove(api: State, Path(node): Path<String>, Query(removal): Query<Removal>, _: Json) -> Answer {
    let force = matches!(removal.force, Some(AnyCase(Switch::True)));
    api.broker.remove_node(&node, force).await.map(|()| no_content())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Consent {
    #[serde(default)]
    confirm: bool,
}

pub(super) async fn force_seal(api: State, Path(segment): Path<u64>, _: Query, Json(consent): Json<Consent>) -> Answer {
    Ok(json(&api.broker.force_seal(segment, consent.confirm).await?))
}

pub(super) async fn alive(_: Query) -> Answer {
    Ok(json(&json!({"status": "alive"})))
}

pub(super) async fn ready(api: State, _: Query) -> Answer {
    if !api.broker.is_ready() {
        return Err(Error::new(Code::NotReady, "this node cannot serve yet: it waits to hear from its cluster"));
    }
    Ok(json(&json!({"status": "ready"})))
}
