//! Who may call a route. A handler reaches the broker only through one of these extractors, so its
//! signature says what it needs, and none can forget to ask.

use std::net::IpAddr;
use std::ops::Deref;
use std::sync::Arc;

use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderName, Method};
use waxwing_raft::Role;

use super::Api;
use crate::Config;
use crate::api::{Code, Error};
use crate::broker::Grant;

const TOKEN_PARAMETER: &str = "access_token";

/// A caller with any valid token.
pub(super) struct Caller {
    pub api: Arc<Api>,
    pub grant: Grant,
}

/// A caller with a role for the route's topic, or for the whole cluster if the route has none.
pub(super) struct Allowed<const ROLE: u8>(pub Caller);

pub(super) type Reader = Allowed<{ Role::Read as u8 }>;
pub(super) type Writer = Allowed<{ Role::Write as u8 }>;
pub(super) type Admin = Allowed<{ Role::Admin as u8 }>;

impl<const ROLE: u8> Deref for Allowed<ROLE> {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.0.api
    }
}

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Error> {
        let grant = match token_of(parts, api)? {
            Some(token) => api.broker.tokens.authenticate(&token).await?,
            None => Grant::Everything,
        };
        Ok(Self { api: api.clone(), grant })
    }
}

/// A reader of the metrics. They matter most while a node cannot reach a majority, so a token that the node last knew
/// to be good is enough.
pub(super) struct Scraper(pub Arc<Api>);

impl FromRequestParts<Arc<Api>> for Scraper {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Error> {
        let Some(token) = token_of(parts, api)? else { return Ok(Self(api.clone())) };
        let grant = match api.broker.tokens.recognise(&token) {
            Some(grant) => grant,
            None => api.broker.tokens.authenticate(&token).await?,
        };
        if grant.allows(Role::Read, None) { Ok(Self(api.clone())) } else { Err(too_weak("read", None)) }
    }
}

/// Checks where a request comes from, and finds its token. `None` if the cluster needs none.
fn token_of(parts: &mut Parts, api: &Api) -> Result<Option<String>, Error> {
    check_origin(parts, api.broker.config())?;
    let in_query = take_token_from_query(parts)?;
    if !api.broker.tokens.are_needed() {
        return Ok(None);
    }
    let in_header = text(parts, AUTHORIZATION).and_then(|value| value.trim().split_once(' '));
    let in_header = in_header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let token = in_header.map(|(_, token)| token.trim().to_owned()).or(in_query);
    let missing = "this cluster needs a token: send `Authorization: Bearer TOKEN`, or give the command --token";
    token.map(Some).ok_or_else(|| Error::new(Code::Unauthorized, missing))
}

fn too_weak(role: &str, topic: Option<&str>) -> Error {
    let scope = if topic.is_some() { "a prefix that covers this topic" } else { "no prefix" };
    Error::new(Code::Forbidden, format!("this needs a token with the role {role} and {scope}"))
}

impl<const ROLE: u8> FromRequestParts<Arc<Api>> for Allowed<ROLE> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Error> {
        let caller = Caller::from_request_parts(parts, api).await?;
        if matches!(caller.grant, Grant::Everything) {
            return Ok(Self(caller));
        }
        let (role, name) = [(Role::Read, "read"), (Role::Write, "write"), (Role::Admin, "admin")][ROLE as usize];
        let path =
            RawPathParams::from_request_parts(parts, api).await.map_err(|error| Error::invalid(error.body_text()))?;
        let topic = path.iter().find(|(parameter, _)| *parameter == "topic").map(|(_, topic)| topic);
        if caller.grant.allows(role, topic) {
            return Ok(Self(caller));
        }
        Err(too_weak(name, topic))
    }
}

fn text(parts: &Parts, name: HeaderName) -> Option<&str> {
    parts.headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Takes the token out, so that the route's own parameters can be checked, and no error repeats it.
fn take_token_from_query(parts: &mut Parts) -> Result<Option<String>, Error> {
    let Some(query) = parts.uri.query().filter(|query| query.contains(TOKEN_PARAMETER)) else { return Ok(None) };
    let (tokens, rest): (Vec<_>, Vec<_>) =
        query.split('&').partition(|pair| pair.split('=').next() == Some(TOKEN_PARAMETER));
    let token = tokens
        .first()
        .and_then(|pair| form_urlencoded::parse(pair.as_bytes()).next())
        .map(|(_, token)| token.into_owned());
    if token.is_some() && ![Method::GET, Method::HEAD].contains(&parts.method) {
        return Err(Error::new(
            Code::Unauthorized,
            "access_token goes only with reads; send `Authorization: Bearer TOKEN`",
        ));
    }
    parts.uri = format!("{}?{}", parts.uri.path(), rest.join("&")).parse().expect("a part of a URI's query is one too");
    Ok(token)
}

/// Refuses what a browser sends on behalf of another site's page.
fn check_origin(parts: &Parts, config: &Config) -> Result<(), Error> {
    let host = text(parts, HOST);
    let is_foreign = match text(parts, ORIGIN) {
        Some(origin) => {
            let is_own =
                origin.split_once("://").zip(host).is_some_and(|((_, own), host)| own.eq_ignore_ascii_case(host));
            !is_own && !config.cors_origins.iter().any(|listed| listed.eq_ignore_ascii_case(origin))
        }
        // An image or a script is fetched without an Origin. Following a link to the console is fine.
        None => {
            text(parts, HeaderName::from_static("sec-fetch-site")).is_some_and(|site| site.ends_with("-site"))
                && parts.uri.path() != "/"
        }
    };
    if is_foreign {
        return Err(Error::new(
            Code::Forbidden,
            "a page of another origin sent this; to allow it, list it in --cors-origin",
        ));
    }
    // Any site can point a name of its own at loopback, and its page then has this node's origin.
    let is_open = config.admin_token_file.is_none() && !config.insecure;
    if let Some(host) = host.filter(|host| is_open && !is_known_host(host, config)) {
        let detail = format!(
            "this node has no tokens, so it answers only to localhost, an IP address, or its --advertise-http name, and \
             the request's Host is {host:?}. Have a proxy pass its client's on (in nginx, `proxy_set_header Host \
             $http_host`), and give the node --admin-token-file to serve it under any name"
        );
        return Err(Error::new(Code::Forbidden, detail));
    }
    Ok(())
}

fn is_known_host(given: &str, config: &Config) -> bool {
    let name_in = |address: &str| Some(address.parse::<Authority>().ok()?.host().to_ascii_lowercase());
    given.parse::<std::net::SocketAddr>().is_ok()
        || name_in(given).is_some_and(|name| {
            let mut own = [&config.http].into_iter().chain(&config.advertise_http);
            name == "localhost"
                || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || own.any(|address| name_in(address).as_ref() == Some(&name))
        })
}
