//! The docs' own configurations of nginx and syslog-ng, with those programs.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::fixture::{Cluster, Http, Port, Running, eventually, until};

const SHIPPED_LINES: usize = 50_000;
const PATH: &str = "/v1/topics/logs/records";

/// The first fenced block of a language.
fn block<'a>(markdown: &'a str, language: &str) -> &'a str {
    let (_, rest) = markdown.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0
}

fn numbered(word: &str, count: usize) -> String {
    (0..count).map(|number| format!("{word} {number} of a log, with enough text to look like a real line\n")).collect()
}

/// Debian keeps servers where only root's path looks.
fn server(name: &str, dir: &Path) -> Command {
    let mut command = Command::new(name);
    command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap())).env("no_proxy", "*");
    command.current_dir(dir).stdin(Stdio::null()).kill_on_drop(true);
    command
}

async fn start_nginx(cluster: &Cluster, port: &Port) -> Child {
    let dir = cluster.dir.path();
    let mut site =
        block(include_str!("../../docs/operations.md"), "nginx").replace("127.0.0.1:8080", &port.to_string());
    for node in 0..3 {
        site = site.replace(&format!("127.0.0.1:770{}", node + 1), &cluster.address(node));
    }
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};"));
    let process = "daemon off; master_process off; pid nginx.pid; error_log stderr crit; events {}";
    fs::write(dir.join("nginx.conf"), format!("{process} http {{ access_log off; {} {site} }}", temporary.concat()))
        .unwrap();
    let nginx = server("nginx", dir).args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir).spawn().unwrap();
    eventually("nginx listens", async || TcpStream::connect(port.to_string()).await).await;
    nginx
}

fn start_syslog_ng(dir: &Path, port: &Port) -> Child {
    let recipe = block(include_str!("../../docs/guide.md"), "syslog-ng").replace("localhost:7701", &port.to_string());
    let recipe = recipe.replace("/var/log/app.log", dir.join("app.log").to_str().unwrap());
    fs::write(dir.join("syslog-ng.conf"), format!("@version: 3.38\n{recipe}")).unwrap();
    let mut command = server("syslog-ng", dir);
    command.args(["--foreground", "--no-caps"]);
    for (flag, file) in [("cfgfile", "conf"), ("persist-file", "persist"), ("pidfile", "pid"), ("control", "ctl")] {
        command.arg(format!("--{flag}={}/syslog-ng.{file}", dir.display()));
    }
    command.spawn().unwrap()
}

/// Takes at most 2,500 lines a second, until the members together have seen `total` different ones.
async fn work(mut member: Running, seen: &watch::Sender<BTreeSet<String>>, total: usize) -> usize {
    let mut everything = seen.subscribe();
    let mut count = 0;
    loop {
        tokio::select! {
            line = member.next_line() => seen.send_modify(|seen| _ = seen.insert(line.expect("a member has ended"))),
            _ = everything.wait_for(|seen| seen.len() == total) => break,
        }
        count += 1;
        if count % 50 == 0 {
            sleep(Duration::from_millis(20)).await;
        }
    }
    member.end(Signal::TERM).await.ok();
    count
}

#[tokio::test]
#[ignore = "needs nginx, syslog-ng, gzip and zstd"]
async fn two_slow_members_get_every_line_that_is_shipped_through_nginx_while_a_node_is_killed() {
    let mut cluster = Cluster::start(3).await;
    cluster.create("logs", json!({"ranges": 4})).await;
    let dir = cluster.dir.path().to_owned();
    let port = Port::any();
    let _nginx = start_nginx(&cluster, &port).await;
    let proxy = Http(port.to_string());
    let member = || cluster.command(&format!("consume logs --group g --follow --url {port}")).spawn();
    let members = [member(), member()];

    let mut events = proxy.events(PATH, None).await;
    proxy.post(&format!("{PATH}?format=lines"), "first").await.ok();
    events.next().await;
    assert_eq!(events.next().await.unwrap().data.unwrap()["value"], "first");
    drop(events);

    let mut sent = "first\n".to_owned();
    for program in ["gzip", "zstd"] {
        let text = numbered(program, 1000);
        fs::write(dir.join("body"), &text).unwrap();
        let body = Command::new(program).args(["-c", "body"]).current_dir(&dir).output().await.unwrap().stdout;
        let reply = proxy.send("POST", &format!("{PATH}?format=lines"), &[("content-encoding", program)], body).await;
        assert_eq!(reply.ok()["count"], 1000);
        sent += &text;
    }

    let log = numbered("line", SHIPPED_LINES);
    fs::write(dir.join("app.log"), &log).unwrap();
    sent += &log;
    let sent: BTreeSet<_> = sent.lines().map(str::to_owned).collect();
    let victim = cluster.primary("logs").await;
    let _shipper = start_syslog_ng(&dir, &port);
    let kill = async {
        let client = cluster.client();
        let stored = async || client.topic("logs").await.unwrap().ranges.iter().map(|range| range.end_offset).sum();
        let before: u64 = until("shipping is under way", stored, |stored| *stored > 3000).await;
        cluster.kill(victim);
        assert!(before < sent.len() as u64, "the node was killed too late to matter");
    };
    let seen = watch::Sender::new(BTreeSet::new());
    let [one, other] = members.map(|member| work(member, &seen, sent.len()));
    let (one, other, ()) = tokio::join!(one, other, kill);
    assert!(*seen.borrow() == sent, "a line is missing or changed");
    assert!(one > 0 && other > 0 && one + other < sent.len() * 5 / 4, "{one} and {other}");
}
