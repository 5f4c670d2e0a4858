//! Tokens, origins, the cluster secret and TLS.

use std::fs;

use serde_json::json;
use tempfile::TempDir;
use waxwing::{Client, Code, ProduceOptions, Record, Role};

use crate::fixture::{Authority, Cluster, Http, Port, Reply, until, waxwing};

const ADMIN: &str = "the-admin-token-0123456789";
const SECRET: &str = "the-cluster-secret-0123456789";

/// Files as an editor on Windows saves them.
fn save(dir: &TempDir, name: &str, text: &str) -> String {
    let path = dir.path().join(name);
    fs::write(&path, format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n"))).unwrap();
    path.display().to_string()
}

fn guarded(size: usize, keys: &TempDir, more: &[&str]) -> Cluster {
    let admin = save(keys, "admin", ADMIN);
    let secret = save(keys, "secret", SECRET);
    let flags = ["--admin-token-file", &admin, "--cluster-secret-file", &secret, "--log", "debug,openraft=off"];
    let mut cluster = Cluster::unstarted(size, &[&flags, more].concat());
    cluster.token = Some(ADMIN.into());
    cluster
}

async fn with_token(http: &Http, method: &str, path: &str, token: &str) -> Reply {
    http.send(method, path, &[("authorization", &format!("bearer {token}"))], "").await
}

#[tokio::test]
async fn every_route_but_the_probes_refuses_a_missing_revoked_or_too_weak_token() {
    let keys = TempDir::new().unwrap();
    let mut cluster = guarded(1, &keys, &[]);
    cluster.found().await;
    let admin = cluster.client();
    let http = cluster.http(0);
    let issue = async |name, role, prefix| admin.create_token(name, role, prefix).await.unwrap();
    let reader = issue("reader", Role::Read, "").await;
    let writer = issue("writer", Role::Write, "").await;
    let stranger = issue("stranger", Role::Admin, "other").await;
    let revoked = issue("gone", Role::Admin, "").await;
    admin.revoke_token("gone").await.unwrap();
    let forged = format!("{}{}", &writer[..writer.len() - 1], if writer.ends_with('A') { 'B' } else { 'A' });

    let document = with_token(&http, "GET", "/openapi.json", &stranger).await.ok();
    let mut checked = 0;
    for (template, operations) in document["paths"].as_object().unwrap() {
        let path = template.split('/').map(|step| if step.starts_with('{') { "7" } else { step });
        let path = path.collect::<Vec<_>>().join("/");
        for (method, operation) in operations.as_object().unwrap() {
            let method = &method.to_uppercase();
            let id = operation["operationId"].as_str().unwrap();
            let anonymous = http.send(method, &path, &[], "").await;
            if ["alive", "ready"].contains(&id) {
                anonymous.ok();
                continue;
            }
            anonymous.problem(401, "unauthorized", "needs a token");
            assert_eq!(anonymous.headers["www-authenticate"], "Bearer");
            for token in [&revoked, &forged, "nonsense"] {
                with_token(&http, method, &path, token).await.problem(401, "unauthorized", "revoked");
            }
            let too_weak: &[&str] = match (method.as_str(), id) {
                (
                    _,
                    "console" | "openapi" | "list_topics" | "summarise_topics" | "summarise_groups" | "show_access",
                ) => &[],
                (_, "list_tokens") => &[&stranger, &reader, &writer],
                ("GET", _) | (_, "poll" | "commit" | "leave_group") => &[&stranger],
                (_, "produce" | "save_checkpoint") => &[&stranger, &reader],
                _ => &[&stranger, &reader, &writer],
            };
            for token in [&stranger, &reader, &writer] {
                let status = with_token(&http, method, &path, token).await.status;
                assert_eq!(status == 403, too_weak.contains(&token.as_str()), "{method} {path} gave {status}");
                assert_ne!(status, 401);
            }
            checked += 1;
        }
    }
    assert!(checked >= 29, "{checked}");
}

#[tokio::test]
async fn a_token_works_on_every_node_within_its_prefix_until_it_is_revoked_and_is_never_written_down() {
    let keys = TempDir::new().unwrap();
    let mut cluster = guarded(3, &keys, &[]);
    cluster.found().await;
    cluster.create("shop.orders", json!({})).await;
    cluster.create("payroll", json!({})).await;
    let run = async |words: &str, token: &str| cluster.command(words).env("WAXWING_TOKEN", token).feed(b"").await;
    let token = run("token create till --role Write --prefix shop.", ADMIN).await.ok().trim().to_owned();
    run("token create till --role read", ADMIN).await.fails("revoke it first");
    assert_eq!(
        run("token list --json", ADMIN).await.json()["tokens"],
        json!([{"name": "till", "role": "write", "prefix": "shop."}])
    );

    let till = cluster.client_of(2).with_token(&token).unwrap();
    let options = ProduceOptions::default();
    till.produce("shop.orders", &[Record::new("a")], &options).await.unwrap();
    assert_eq!(till.produce("payroll", &[Record::new("a")], &options).await.unwrap_err().code, Code::Forbidden);
    assert_eq!(till.topics().await.unwrap().len(), 1);
    assert_eq!(run("topic sizes --json", &token).await.json()["total"], 1);
    cluster.client().reset_group("payroll", "g", &waxwing::Start::Earliest).await.unwrap();
    assert_eq!(run("group list --json", &token).await.json(), json!({"groups": [], "total": 0}));
    let access = json!({"tokens_needed": true, "name": "till", "role": "write", "prefix": "shop."});
    assert_eq!(run("token whoami --json", &token).await.json(), access);
    let http = cluster.http(1);
    let path = format!("/v1/topics/shop.orders/records?access_token={token}");
    assert_eq!(http.get(&format!("{path}&limit=5")).await.values(), ["a"]);
    http.post(&path, "{}").await.problem(401, "unauthorized", "only with reads");

    let mut events = http.events(&format!("{path}&from=latest"), None).await;
    events.next().await.unwrap();
    run("token revoke till", ADMIN).await.ok();
    until("the revocation is applied", async || http.get(&path).await.status, |status| *status == 401).await;
    cluster.client().produce("shop.orders", &[Record::new("b")], &options).await.unwrap();
    assert_eq!(events.next().await.unwrap().data.unwrap()["code"], "unauthorized");
    run("topic list", &token).await.fails("revoked");

    for node in 0..3 {
        let raft =
            fs::read_dir(cluster.data_dir(node).join("raft")).unwrap().map(|file| fs::read(file.unwrap().path()));
        let written = raft.map(|bytes| String::from_utf8_lossy(&bytes.unwrap()).into_owned()).collect::<String>()
            + &cluster.log(node);
        assert!(
            written.contains("till") && ![&token[5..], ADMIN, SECRET].iter().any(|secret| written.contains(secret))
        );
    }
}

#[tokio::test]
async fn a_page_of_another_origin_cannot_write_or_read_even_through_a_rebound_name() {
    let cluster = Cluster::start_with(1, &["--cors-origin", "https://App.example.com/"]).await;
    cluster.create("t", json!({})).await;
    let http = cluster.http(0);
    let path = "/v1/topics/t/records";
    let write = async |headers: &[(&str, &str)]| http.send("POST", path, headers, r#"{"records": [{}]}"#).await;
    let rebound = cluster.address(0).replace("127.0.0.1", "evil.example");
    for headers in [
        &[("origin", "https://evil.example")][..],
        &[("origin", "null")],
        &[("origin", "http://127.0.0.1:1")],
        &[("sec-fetch-site", "cross-site")],
        &[("host", &rebound), ("origin", &format!("http://{rebound}"))],
        &[("host", &rebound)],
        &[("host", "localhost.evil.example")],
    ] {
        assert_eq!(write(headers).await.problem(403, "forbidden", "")["outcome"], "none");
        let read = http.send("GET", path, headers, "").await;
        read.problem(403, "forbidden", "");
        assert!(!read.headers.contains_key("access-control-allow-origin"));
    }
    assert_eq!(http.get(path).await.ok()["records"], json!([]));

    write(&[("origin", &format!("http://{}", cluster.address(0)))]).await.ok();
    write(&[("host", "LocalHost:7701")]).await.ok();
    let listed = [("origin", "https://app.example.com"), ("access-control-request-method", "POST")];
    for reply in [http.send("OPTIONS", path, &listed, "").await, write(&listed[..1]).await] {
        assert_eq!((reply.status, reply.headers["access-control-allow-origin"].to_str().unwrap()), (200, listed[0].1));
    }
}

#[tokio::test]
async fn a_node_with_the_wrong_secret_cannot_join_and_says_why() {
    let keys = TempDir::new().unwrap();
    let mut cluster = guarded(1, &keys, &[]);
    cluster.found().await;
    save(&keys, "secret", "another-secret-0123456789");
    let intruder = cluster.join();
    until("it complains", async || cluster.log(intruder), |log| log.contains("it has another cluster secret")).await;
    assert_eq!(cluster.client_of(0).cluster().await.unwrap().nodes.len(), 1);

    cluster.kill(intruder);
    save(&keys, "secret", SECRET);
    cluster.boot(intruder);
    assert_eq!(cluster.healthy().await.nodes.len(), 2);
}

#[tokio::test]
async fn tls_covers_both_ports_and_each_side_checks_the_certificate() {
    let keys = TempDir::new().unwrap();
    let install = |authority: &Authority| {
        let issued = authority.issue();
        [("ca", authority.pem()), ("cert", issued.certificate), ("key", issued.key)]
            .map(|(name, pem)| save(&keys, name, &pem))
    };
    let authority = Authority::generate();
    let [ca, cert, key] = install(&authority);
    let mut cluster = guarded(3, &keys, &["--tls-ca", &ca, "--tls-cert", &cert, "--tls-key", &key]);
    cluster.authority = Some(authority.pem());
    cluster.found().await;
    cluster.create("t", json!({})).await;
    let produce = cluster.command(&format!("produce t --tls-ca {ca} --token {ADMIN}"));
    produce.feed(&b"0123456789\n".repeat(100_000)).await.ok();
    assert_eq!(cluster.client_of(2).topic("t").await.unwrap().ranges[0].end_offset, 100_000);

    let other_authority = Authority::generate();
    let wary = cluster.client().with_ca(other_authority.pem().as_bytes()).unwrap();
    assert!(wary.topics().await.unwrap_err().detail.contains("certificate"));
    assert!(Client::new(&cluster.address(0)).unwrap().topics().await.unwrap_err().detail.contains("https://"));

    // It has the secret, but it trusts another authority.
    install(&other_authority);
    let outsider = cluster.join();
    until("it complains", async || cluster.log(outsider), |log| log.contains("an authority that is not trusted")).await;
}

#[tokio::test]
async fn a_weak_secret_or_a_wrong_key_is_refused_by_its_flag() {
    let keys = TempDir::new().unwrap();
    let authority = Authority::generate();
    let certificate = authority.issue().certificate;
    let key = authority.issue().key;
    let http = Port::any();
    let peer = Port::any();
    let serve = async |flags: String| {
        waxwing(&format!("serve --name n --data-dir data --http {http} --peer {peer} {flags}"))
            .within(keys.path())
            .run()
            .await
    };
    let cert = save(&keys, "cert", &certificate);
    let key = save(&keys, "key", &key);
    serve(format!("--admin-token-file {}", save(&keys, "short", "hunter2"))).await.fails("at least 16");
    serve("--cluster-secret-file absent".into()).await.fails("cannot read --cluster-secret-file absent");
    serve(format!("--tls-cert {cert}")).await.fails("both --tls-cert and --tls-key");
    serve(format!("--tls-cert {cert} --tls-key {key}")).await.fails("--tls-key does not go with --tls-cert");
}
