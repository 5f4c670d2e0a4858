//! Reading a range a page at a time, in either of the forms that a node sends.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::{Simd, general_purpose};
use bytes::Bytes;
use clap::ValueEnum;
use http_body_util::{BodyExt, Empty};
use hyper::Request;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use tokio::net::TcpStream;
use waxwing::{Client, ReadOptions, Start};

const PAGE_RECORDS: u32 = 10_000;

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Binary,
    Json,
}

pub enum Pages {
    Binary(Client),
    /// The library's client reads only the binary form, so this is a connection of its own, to this address.
    Json(SendRequest<Empty<Bytes>>, String),
}

/// A record as it was read back.
#[derive(Clone, Copy)]
pub struct Read<'a> {
    pub offset: u64,
    pub key: Option<&'a [u8]>,
    pub value: &'a [u8],
}

#[derive(Deserialize)]
struct JsonPage<'a> {
    #[serde(borrow)]
    records: Vec<JsonRecord<'a>>,
}

#[derive(Deserialize)]
struct JsonRecord<'a> {
    offset: u64,
    key_base64: Option<String>,
    #[serde(borrow)]
    value_base64: Cow<'a, str>,
}

impl Pages {
    pub async fn open(format: Format, client: &Client) -> Result<Self> {
        let Format::Json = format else { return Ok(Self::Binary(client.clone())) };
        let nodes = client.cluster().await?.nodes;
        let address = nodes.into_iter().find(|node| node.alive).context("no node is up")?.http;
        let stream = TcpStream::connect(&address).await.with_context(|| format!("cannot reach {address}"))?;
        stream.set_nodelay(true)?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self::Json(sender, address))
    }

    /// Shows `visit` each record in the page that starts at `offset`.
    pub async fn read(
        &mut self,
        topic: &str,
        range: u32,
        offset: u64,
        mut visit: impl FnMut(Read<'_>) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Binary(client) => {
                let mut options = ReadOptions::from(Start::Offset { range, offset });
                options.limit = PAGE_RECORDS;
                for record in client.read(topic, &options).await?.records {
                    let value = record.value.as_deref().unwrap_or_default();
                    visit(Read { offset: record.offset, key: record.key.as_deref(), value })?;
                }
                Ok(())
            }
            Self::Json(sender, address) => {
                let query = format!("range={range}&offset={offset}&limit={PAGE_RECORDS}&values=base64");
                let request = Request::get(format!("/v1/topics/{topic}/records?{query}")).header("host", &*address);
                sender.ready().await?;
                let (head, body) = sender.send_request(request.body(Empty::new())?).await?.into_parts();
                let body = body.collect().await?.to_bytes();
                ensure!(head.status.is_success(), "a read failed: {}", String::from_utf8_lossy(&body).trim());
                let page: JsonPage<'_> = serde_json::from_slice(&body)?;
                let base64 = Simd::standard(general_purpose::PAD);
                let mut value = Vec::new();
                for record in page.records {
                    value.clear();
                    base64.decode_vec(&*record.value_base64, &mut value)?;
                    let key = record.key_base64.map(|key| base64.decode(key)).transpose()?;
                    visit(Read { offset: record.offset, key: key.as_deref(), value: &value })?;
                }
                Ok(())
            }
        }
    }
}
