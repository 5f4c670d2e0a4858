//! The OpenAPI document. Each route describes itself where it is handled; this adds what they all share.

use serde::Serialize;
use utoipa::openapi::security::{ApiKey, ApiKeyValue, Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, HeaderBuilder, OpenApi, Ref, ResponseBuilder};
use utoipa::{OpenApi as _, ToSchema};

use axum::response::Response;

use super::access::Caller;
use super::extract::Query;
use super::respond::{PROBLEM_MEDIA_TYPE, Problem, typed};
use crate::api::Error;

#[derive(utoipa::OpenApi)]
#[openapi(info(title = "Waxwing"), components(schemas(Problem)))]
struct Outline;

pub(super) fn outline() -> OpenApi {
    Outline::openapi()
}

/// Adds the errors and the tokens to every route.
pub(super) fn finish(mut document: OpenApi) -> bytes::Bytes {
    let problem = |description: &str| {
        let content = Content::new(Some(Ref::from_schema_name("Problem")));
        ResponseBuilder::new().description(description).content(PROBLEM_MEDIA_TYPE, content)
    };
    let retry_after = HeaderBuilder::new().description(Some("Seconds to wait")).build();
    // A cluster without an admin token needs none.
    let security = vec![SecurityRequirement::new("token", [""; 0]), SecurityRequirement::default()];
    let security_of_reads = [security.clone(), vec![SecurityRequirement::new("access_token", [""; 0])]].concat();
    for path in document.paths.paths.values_mut() {
        if let Some(read) = &mut path.get {
            read.security.get_or_insert_with(|| security_of_reads.clone());
        }
        for operation in
            [&mut path.get, &mut path.put, &mut path.post, &mut path.patch, &mut path.delete].into_iter().flatten()
        {
            let responses = &mut operation.responses.responses;
            responses.insert("4XX".into(), problem("The request is refused, and would be again").build().into());
            responses
                .insert("503".into(), problem("Try again").header("Retry-After", retry_after.clone()).build().into());
        }
    }
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    let in_query = SecurityScheme::ApiKey(ApiKey::Query(ApiKeyValue::new("access_token")));
    let components = document.components.get_or_insert_default();
    components.add_security_scheme("token", bearer);
    components.add_security_scheme("access_token", in_query);
    document.security = Some(security);
    document.to_json().expect("the document is JSON").into()
}

/// This document
#[utoipa::path(
    get, path = "/openapi.json", operation_id = "openapi",
    responses((status = 200, description = "OpenAPI", body = Object)),
)]
pub(super) async fn document(caller: Caller, _: Query) -> Result<Response, Error> {
    Ok(typed("application/json", caller.api.openapi.clone()))
}

/// The answer of a route that has nothing to add.
#[derive(Serialize, ToSchema)]
pub(super) struct Done {}

/// The shapes that are parsed and written by hand, for speed. Only the document uses these.
#[allow(dead_code)]
pub(super) mod shapes {
    use serde_json::Value;
    use utoipa::ToSchema;

    /// A produce's body with `format=json`, or with `format=array`.
    #[derive(ToSchema)]
    #[serde(untagged)]
    pub enum JsonBody {
        Records(Records),
        Array(Vec<Value>),
    }

    /// Records to produce.
    #[derive(ToSchema)]
    #[schema(example = json!({"records": [{"key": "a", "value": "hello"}]}))]
    pub struct Records {
        records: Vec<NewRecord>,
    }

    /// A string is stored as its UTF-8 bytes, null as nothing, and other JSON as its exact text.
    #[derive(ToSchema)]
    pub struct NewRecord {
        key: Option<Value>,
        key_base64: Option<String>,
        value: Option<Value>,
        value_base64: Option<String>,
        headers: Option<Vec<Header>>,
        #[schema(format = DateTime)]
        timestamp: Option<String>,
        /// Ignored, as are the next two, so that a record can be produced as a read gave it.
        range: Option<u32>,
        offset: Option<u64>,
        append_time: Option<String>,
    }

    #[derive(ToSchema)]
    pub struct Header {
        name: String,
        value: Option<Value>,
        value_base64: Option<String>,
    }

    /// Bytes that are not UTF-8 come in the base64 fields.
    #[derive(ToSchema)]
    pub struct StoredRecord {
        range: u32,
        offset: u64,
        #[schema(format = DateTime)]
        timestamp: String,
        #[schema(format = DateTime)]
        append_time: String,
        key: Option<String>,
        key_base64: Option<String>,
        value: Option<String>,
        value_base64: Option<String>,
        headers: Vec<Header>,
    }

    #[derive(ToSchema)]
    pub struct Page {
        /// None means that a read has caught up, unless there is `more`.
        records: Vec<StoredRecord>,
        /// Where to go on from.
        cursor: String,
        /// The page is empty, but there is more to look through. A plain read never has this.
        more: Option<bool>,
        /// For a poll: the ranges leased to the member.
        ranges: Option<Vec<u32>>,
    }
}
