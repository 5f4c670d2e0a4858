//! The client against scripted nodes, for the answers that a real cluster gives only by chance.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::*;
use crate::api::{Code, Outcome, PRIMARY_HEADER, ProduceOptions, Record};

type Answer = (u16, &'static str);

const STORED: Answer = (200, r#"{"count": 1, "duplicate": false, "appended": []}"#);
const REFUSED: Answer = (503, r#"{"code": "a_later_code", "detail": "busy", "outcome": "none"}"#);
const IN_DOUBT: Answer = (503, r#"{"code": "no_quorum", "detail": "two are down", "outcome": "unknown"}"#);
const MISSING: Answer = (404, r#"{"code": "topic_not_found", "detail": "no topic", "outcome": "none"}"#);

struct Scripted {
    address: String,
    queries: Arc<Mutex<Vec<String>>>,
}

/// A node that gives `answers` in turn and then repeats the last, each with `hint` as the primary.
async fn scripted(answers: &'static [Answer], hint: &str) -> Scripted {
    let (listener, address) = listener().await;
    let (queries, hint) = (Arc::new(Mutex::new(Vec::new())), hint.to_owned());
    let node = Scripted { address, queries: queries.clone() };
    let answer = move |request: Request<_>| {
        let mut queries = queries.lock();
        let (status, body) = answers[queries.len().min(answers.len() - 1)];
        queries.push(request.uri().query().unwrap_or_default().to_owned());
        let response = Response::builder().status(status).header(PRIMARY_HEADER, &hint);
        std::future::ready(Ok::<_, Infallible>(response.body(Full::new(Bytes::from(body))).unwrap()))
    };
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(answer.clone())));
        }
    });
    node
}

async fn listener() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

#[tokio::test]
async fn an_anonymous_produce_is_sent_again_only_while_it_certainly_wrote_nothing() {
    let node = scripted(&[REFUSED, IN_DOUBT, STORED], "").await;
    let produced =
        Client::new(&node.address).unwrap().produce("t", &[Record::new("a")], &ProduceOptions::default()).await;
    let error = produced.unwrap_err();
    assert_eq!((error.code, error.outcome, node.queries.lock().len()), (Code::NoQuorum, Some(Outcome::Unknown), 2));
}

#[tokio::test]
async fn a_producer_keeps_its_sequence_until_those_records_are_acknowledged() {
    let node = scripted(&[IN_DOUBT, MISSING, STORED], "").await;
    let mut producer = Client::new(&node.address).unwrap().producer("t").named("p&q", 6);
    let records = [Record::new("a")];
    assert_eq!(producer.send(&records).await.unwrap_err().outcome, Some(Outcome::Unknown));
    producer.send(&records).await.unwrap();
    producer.send(&records).await.unwrap();
    assert_eq!(*node.queries.lock(), [7, 7, 7, 8].map(|seq| format!("producer=p%26q&seq={seq}")));
}

#[tokio::test]
async fn a_hint_is_followed_only_to_an_address_that_was_given() {
    let stranger = scripted(&[STORED], "").await;
    let primary = scripted(&[STORED], &stranger.address).await;
    let forwarder = scripted(&[STORED], &primary.address).await;
    let mut producer = Client::new(&format!("{},{}", forwarder.address, primary.address)).unwrap().producer("t");
    for _ in 0..3 {
        producer.send(&[Record::new("a")]).await.unwrap();
    }
    assert_eq!([forwarder, primary, stranger].map(|node| node.queries.lock().len()), [1, 2, 0]);
}

#[tokio::test]
async fn a_node_that_accepts_and_never_answers_is_passed_over() {
    let (_frozen, frozen_address) = listener().await;
    let live = scripted(&[STORED], "").await;
    let client = Client::new(&format!("{frozen_address},{}", live.address)).unwrap();
    client.producer("t").send(&[Record::new("a")]).await.unwrap();
}

#[test]
fn urls_may_omit_the_scheme_and_hold_nothing_but_a_host_and_port() {
    assert!(Client::new("HTTP://a:1/, b:2,[::1]:3,d,").is_ok());
    for (urls, cause) in
        [("", "at least one"), ("ftp://a", "scheme"), ("http://a:1/v1", "more than"), ("a:99999", "port")]
    {
        assert!(Client::new(urls).unwrap_err().detail.contains(cause), "{urls}");
    }
}
