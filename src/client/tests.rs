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
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::*;
use crate::api::{Code, Outcome, PRIMARY_HEADER, ProduceOptions, Produced, Record};

#[derive(Clone, Copy)]
struct Canned {
    status: u16,
    body: &'static str,
}

const STORED: Canned = Canned { status: 200, body: r#"{"count": 1, "duplicate": false, "appended": []}"# };
const REFUSED: Canned =
    Canned { status: 503, body: r#"{"code": "a_later_code", "detail": "busy", "outcome": "none"}"# };
const IN_DOUBT: Canned =
    Canned { status: 503, body: r#"{"code": "no_quorum", "detail": "two are down", "outcome": "unknown"}"# };
const MISSING: Canned =
    Canned { status: 404, body: r#"{"code": "topic_not_found", "detail": "no topic", "outcome": "none"}"# };

struct Scripted {
    address: String,
    queries: Arc<Mutex<Vec<String>>>,
}

/// A node that gives `replies` in order and then repeats the last, each with `hint` as the primary.
async fn scripted(replies: &'static [Canned], hint: &str) -> Scripted {
    let (listener, address) = listener().await;
    let hint = hint.to_owned();
    let queries = Arc::new(Mutex::new(Vec::new()));
    let node = Scripted { address, queries: queries.clone() };
    let answer = move |request: Request<_>| {
        let mut queries = queries.lock();
        let Canned { status, body } = replies[queries.len().min(replies.len() - 1)];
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
async fn every_attempt_after_a_requests_first_counts_as_a_retry() {
    let node = scripted(&[REFUSED, IN_DOUBT, STORED, MISSING], "").await;
    let client = Client::new(&node.address).unwrap();
    let mut producer = client.producer("t");
    producer.send(&[Record::new("a")]).await.unwrap();
    assert_eq!(client.retries(), 2);
    producer.send(&[Record::new("b")]).await.unwrap_err();
    assert_eq!(client.retries(), 2);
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

/// The value of the record that the tests below send. It is the last thing in a request.
const VALUE: &str = "the end of the request";

async fn produce_unnamed(client: &Client) -> Result<Produced, Error> {
    client.produce("t", &[Record::new(VALUE)], &ProduceOptions::default()).await
}

async fn read_produce(stream: &mut TcpStream) {
    let mut request = Vec::new();
    while !request.windows(VALUE.len()).any(|window| window == VALUE.as_bytes()) {
        assert!(stream.read_buf(&mut request).await.unwrap() > 0, "the request was cut short");
    }
}

async fn serve_produce(stream: &mut TcpStream) {
    read_produce(stream).await;
    let reply = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{}", STORED.body.len(), STORED.body);
    stream.write_all(reply.as_bytes()).await.unwrap();
}

/// Ends the node's half of a connection, and returns all that the client sends until it closes its own.
async fn hang_up(mut stream: TcpStream) -> Vec<u8> {
    stream.shutdown().await.unwrap();
    let mut received = Vec::new();
    stream.read_to_end(&mut received).await.unwrap();
    received
}

#[tokio::test]
async fn a_produce_that_gets_no_connection_certainly_wrote_nothing() {
    // A port that is bound and not listened on refuses connections.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let client = Client::new(&closed.local_addr().unwrap().to_string()).unwrap();
    let error = produce_unnamed(&client).await.unwrap_err();
    assert_eq!((error.code, error.outcome), (Code::Unreachable, Some(Outcome::None)));
}

#[tokio::test]
async fn a_produce_whose_tls_handshake_fails_certainly_wrote_nothing() {
    let plain = scripted(&[STORED], "").await;
    let client = Client::new(&format!("https://{}", plain.address)).unwrap();
    let error = produce_unnamed(&client).await.unwrap_err();
    assert_eq!((error.code, error.outcome), (Code::Unreachable, Some(Outcome::None)));
}

#[tokio::test]
async fn a_connection_that_the_node_closed_while_it_was_idle_is_replaced() {
    let (listener, address) = listener().await;
    let client = Client::new(&address).unwrap().with_patience(Duration::ZERO);
    for _ in 0..2 {
        let node = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            serve_produce(&mut stream).await;
            stream
        };
        let (produced, stream) = tokio::join!(produce_unnamed(&client), node);
        produced.unwrap();
        assert!(hang_up(stream).await.is_empty());
    }
}

#[tokio::test]
async fn an_unnamed_produce_that_is_lost_on_a_reused_connection_is_in_doubt_and_is_not_sent_again() {
    let (listener, address) = listener().await;
    tokio::spawn(async move {
        let (mut reused, _) = listener.accept().await.unwrap();
        serve_produce(&mut reused).await;
        read_produce(&mut reused).await;
        drop(reused);
        // Were the produce sent again, it would succeed.
        let (mut fresh, _) = listener.accept().await.unwrap();
        serve_produce(&mut fresh).await;
    });
    let client = Client::new(&address).unwrap();
    produce_unnamed(&client).await.unwrap();
    // The connection's own task has to run before it counts as idle.
    tokio::task::yield_now().await;
    let error = produce_unnamed(&client).await.unwrap_err();
    assert_eq!((error.code, error.outcome), (Code::Unreachable, Some(Outcome::Unknown)));
    assert!(error.detail.contains("connection closed"), "{error:?}");
}

/// The node hangs up as soon as it accepts, which races with the client's sending.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_produce_is_said_to_have_written_nothing_only_if_no_byte_of_it_was_sent() {
    let listener = Arc::new(listener().await.0);
    let address = listener.local_addr().unwrap().to_string();
    for _ in 0..200 {
        let listener = listener.clone();
        let node = tokio::spawn(async move { hang_up(listener.accept().await.unwrap().0).await });
        let client = Client::new(&address).unwrap();
        let error = produce_unnamed(&client).await.unwrap_err();
        drop(client);
        let received = node.await.unwrap();
        assert!(received.is_empty() || error.outcome == Some(Outcome::Unknown), "{error:?}");
    }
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
