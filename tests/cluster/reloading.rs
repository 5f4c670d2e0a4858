//! SIGHUP, and what each side says of a bad certificate.

use std::fs;

use rustix::process::Signal;
use tempfile::TempDir;
use waxwing::Code;

use crate::fixture::{Authority, Cluster, Credentials, until};

const OLD_TOKEN: &str = "the-old-admin-token-0123456789";
const NEW_TOKEN: &str = "the-new-admin-token-0123456789";

/// Files that all of a cluster's nodes share.
struct Files(TempDir);

impl Files {
    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn install(&self, credentials: Credentials) {
        self.write("tls-cert", &credentials.certificate);
        self.write("tls-key", &credentials.key);
    }
}

async fn secured_cluster(size: usize, authority: &Authority) -> (Cluster, Files) {
    let files = Files(TempDir::new().unwrap());
    files.install(authority.issue());
    files.write("tls-ca", &authority.pem());
    files.write("admin-token-file", OLD_TOKEN);
    files.write("cluster-secret-file", "the-old-cluster-secret");
    let flags = ["tls-cert", "tls-key", "tls-ca", "admin-token-file", "cluster-secret-file"]
        .map(|flag| format!("--{flag}={}", files.0.path().join(flag).display()));
    let mut cluster = Cluster::unstarted(size, &flags.each_ref().map(String::as_str));
    cluster.authority = Some(authority.pem());
    cluster.token = Some(OLD_TOKEN.into());
    cluster.found().await;
    (cluster, files)
}

async fn logs(cluster: &Cluster, node: usize, words: &str) {
    until(&format!("n{node} logs {words:?}"), async || cluster.log(node), |log| log.contains(words)).await;
}

#[tokio::test]
async fn a_hangup_takes_up_a_new_authority_certificate_token_and_secret_with_no_restart() {
    let (mut cluster, files) = secured_cluster(3, &Authority::generate()).await;
    let authority = Authority::generate();
    files.install(authority.issue());
    files.write("tls-ca", &authority.pem());
    files.write("admin-token-file", NEW_TOKEN);
    files.write("cluster-secret-file", "the-new-cluster-secret");
    for node in 0..3 {
        cluster.signal(node, Signal::HUP);
        logs(&cluster, node, "reloaded the certificate").await;
    }
    cluster.authority = Some(authority.pem());
    assert_eq!(cluster.client().topics().await.unwrap_err().code, Code::Unauthorized);

    // A node that has only ever had the new files gets in.
    cluster.token = Some(NEW_TOKEN.into());
    cluster.join();
    assert_eq!(cluster.healthy().await.nodes.len(), 4);
}

#[tokio::test]
async fn a_hangup_keeps_all_the_old_secrets_if_one_new_one_is_bad() {
    let authority = Authority::generate();
    let (mut cluster, files) = secured_cluster(1, &authority).await;
    files.write("admin-token-file", NEW_TOKEN);
    let mismatched = Credentials { key: authority.issue().key, ..authority.issue() };
    let cut_short = Credentials { certificate: authority.issue().certificate[..99].into(), ..authority.issue() };
    for (credentials, cause) in [
        (authority.issue_expired(), "expired at 2001"),
        (authority.issue_for("elsewhere.example"), "the wrong name"),
        (Authority::generate().issue(), "an authority that is not trusted"),
        (mismatched, "does not go with"),
        (cut_short, "stay in use: --tls-cert"),
    ] {
        files.install(credentials);
        cluster.signal(0, Signal::HUP);
        logs(&cluster, 0, cause).await;
        cluster.healthy().await;
    }
    assert!(!cluster.log(0).contains("reloaded the certificate"));
}

#[tokio::test]
async fn an_expired_certificate_a_wrong_name_and_a_wrong_authority_are_each_named_on_both_sides() {
    let authority = Authority::generate();
    let (mut cluster, files) = secured_cluster(3, &authority).await;
    for (credentials, dialler_says, holder_says) in [
        (authority.issue_expired(), "its certificate expired at 2001", "it has expired"),
        (authority.issue_for("elsewhere.example"), "elsewhere.example", "most likely it is for the wrong name"),
        (Authority::generate().issue(), "an authority that is not trusted", "it does not trust its authority"),
    ] {
        cluster.kill(2);
        files.install(credentials);
        cluster.boot(2);
        logs(&cluster, 0, dialler_says).await;
        logs(&cluster, 2, holder_says).await;
        let refusal = cluster.client_of(2).topics().await.unwrap_err();
        assert!(refusal.detail.contains(dialler_says), "{refusal}");
    }
}
