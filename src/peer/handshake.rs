//! How a connection begins. Each end proves that it has the cluster's secret, and neither sends it.
//!
//! ```text
//! dialler                      listener
//!   Hello, with a nonce    →
//!                          ←   a nonce
//!   its proof              →
//!                          ←   Welcome, and its proof
//! ```
//!
//! A proof is an HMAC of all that came before it, so none is of use on another connection. The
//! listener says nothing about itself until the dialler's proof holds.

use std::io;
use std::ops::RangeInclusive;

use ring::hmac;
use serde::{Deserialize, Serialize};
use waxwing_raft::{DiskId, Format, codec};

use super::connection::Connection;
use super::{ClusterId, Peers};

/// The versions of the peer protocol that this release speaks, one for each format. Two nodes agree on the
/// highest that both do. A node offers none below its cluster's format, which keeps older releases out.
pub(super) const PROTOCOL: RangeInclusive<u32> = 1..=Format::LATEST.0 as u32;

pub(super) type Nonce = [u8; 32];

/// The dialler's first message. The handshake never changes, so that any two releases can go through it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Hello {
    pub protocol: RangeInclusive<u32>,
    pub from: DiskId,
    pub address: String,
    /// The cluster, and the disk expected at this address. A stranger expects nothing.
    pub expects: Option<(ClusterId, DiskId)>,
    pub nonce: Nonce,
}

/// The answer to [`Hello`]: the protocol version to use.
pub(super) type Welcome = Result<u32, Unwelcome>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub(super) enum Unwelcome {
    #[error("it speaks no protocol version in common with this release")]
    Protocol,
    #[error(
        "the node at its address is not in this cluster, or has yet to finish joining it; if that node was recovered, \
         this one can join it only with an empty data directory"
    )]
    OtherCluster,
    #[error("the node at its address has another disk")]
    OtherDisk,
    #[error("this node was removed from the cluster")]
    Retired,
    #[error("it has another cluster secret; give every node the same --cluster-secret-file")]
    OtherSecret,
}

/// What a proof covers. The dialler's has no welcome, so it cannot pass for the listener's.
fn transcript(hello: &Hello, challenge: Nonce, welcome: Option<Welcome>) -> Vec<u8> {
    codec::encode(&(hello, challenge, welcome))
}

impl Peers {
    fn protocol(&self) -> RangeInclusive<u32> {
        self.format().0.into()..=*PROTOCOL.end()
    }

    /// The dialler's side. Returns the latest format that both nodes know.
    pub(super) async fn introduce_self(
        &self,
        connection: &mut Connection,
        expects: Option<(ClusterId, DiskId)>,
    ) -> io::Result<Format> {
        let address = self.0.address.clone();
        let nonce = self.0.env.nonce();
        let hello = Hello { protocol: self.protocol(), from: self.me(), address, expects, nonce };
        connection.send(&hello).await?;
        let challenge = connection.receive().await?;
        connection.send(&self.prove(&transcript(&hello, challenge, None))).await?;
        let (welcome, proof): (Welcome, Vec<u8>) = connection.receive().await?;
        if !self.is_proof(&transcript(&hello, challenge, Some(welcome)), &proof) {
            return Err(io::Error::other(Unwelcome::OtherSecret));
        }
        if welcome == Err(Unwelcome::Retired) {
            self.0.expelled.cancel();
        }
        welcome.map(|version| Format(version as u8)).map_err(io::Error::other)
    }

    /// The listener's side.
    pub(super) async fn admit(&self, connection: &mut Connection) -> io::Result<Hello> {
        let hello: Hello = connection.receive().await?;
        let challenge = self.0.env.nonce();
        connection.send(&challenge).await?;
        let their_proof: Vec<u8> = connection.receive().await?;
        let (welcome, proof) = if self.is_proof(&transcript(&hello, challenge, None), &their_proof) {
            let welcome = self.welcome(&hello);
            (welcome, self.prove(&transcript(&hello, challenge, Some(welcome))))
        } else {
            (Err(Unwelcome::OtherSecret), Vec::new())
        };
        connection.send(&(welcome, proof)).await?;
        welcome.map(|_| hello).map_err(io::Error::other)
    }

    fn welcome(&self, hello: &Hello) -> Welcome {
        let version = common_version(&hello.protocol, &self.protocol())?;
        match hello.expects {
            Some((cluster, _)) if self.cluster() != Some(cluster) => Err(Unwelcome::OtherCluster),
            _ if self.is_retired(hello.from) => Err(Unwelcome::Retired),
            Some((_, disk)) if disk != self.me() => Err(Unwelcome::OtherDisk),
            _ => Ok(version),
        }
    }

    fn prove(&self, transcript: &[u8]) -> Vec<u8> {
        hmac::sign(&self.0.env.secrets.current().cluster, transcript).as_ref().to_vec()
    }

    fn is_proof(&self, transcript: &[u8], proof: &[u8]) -> bool {
        hmac::verify(&self.0.env.secrets.current().cluster, transcript, proof).is_ok()
    }
}

fn common_version(theirs: &RangeInclusive<u32>, ours: &RangeInclusive<u32>) -> Welcome {
    let version = *theirs.end().min(ours.end());
    (theirs.contains(&version) && ours.contains(&version)).then_some(version).ok_or(Unwelcome::Protocol)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use waxwing_storage::disk::SimDisk;

    use super::*;
    use crate::env::Env;
    use crate::secrets::Loaded;

    fn node(disk: u64, cluster: u64, secret: &str) -> Peers {
        let secrets = Loaded { cluster: hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), ..Loaded::default() };
        let env = Env { secrets: Arc::new(secrets.into()), ..Env::real(SimDisk::new(0), Arc::default()) };
        let peers = Peers::new(DiskId(disk), String::new(), env, crate::tasks::Tasks::new());
        peers.set_cluster(ClusterId(cluster));
        peers
    }

    /// What the dialler and the listener each make of a handshake.
    async fn shake(dialler: &Peers, listener: &Peers) -> [Result<(), String>; 2] {
        let (near, far) = tokio::io::duplex(4096);
        let mut near = Connection::new(Box::new(near));
        let mut far = Connection::new(Box::new(far));
        let expects = Some((dialler.cluster().unwrap(), DiskId(2)));
        let (dialled, admitted) = tokio::join!(dialler.introduce_self(&mut near, expects), listener.admit(&mut far));
        [dialled.map(drop), admitted.map(drop)].map(|outcome| outcome.map_err(|error| error.to_string()))
    }

    #[tokio::test]
    async fn only_a_peer_with_the_secret_the_cluster_and_the_disk_gets_through() {
        let dialler = node(1, 7, "secret");
        assert_eq!(shake(&dialler, &node(2, 7, "secret")).await, [Ok(()), Ok(())]);
        for (listener, why) in [
            (node(2, 7, "another"), Unwelcome::OtherSecret),
            (node(2, 8, ""), Unwelcome::OtherSecret),
            (node(2, 8, "secret"), Unwelcome::OtherCluster),
            (node(3, 7, "secret"), Unwelcome::OtherDisk),
        ] {
            assert_eq!(shake(&dialler, &listener).await, [Err(why.to_string()), Err(why.to_string())]);
        }
    }

    #[tokio::test]
    async fn a_listener_without_the_secret_can_neither_welcome_nor_expel_a_node_by_echoing_its_proof() {
        for welcome in [Ok(1), Err(Unwelcome::Retired)] {
            let dialler = node(1, 7, "secret");
            let (near, far) = tokio::io::duplex(4096);
            let mut near = Connection::new(Box::new(near));
            let mut far = Connection::new(Box::new(far));
            let impostor = async {
                far.receive::<Hello>().await?;
                far.send(&Nonce::default()).await?;
                let echo: (Welcome, Vec<u8>) = (welcome, far.receive().await?);
                far.send(&echo).await
            };
            let (dialled, answered) = tokio::join!(dialler.introduce_self(&mut near, None), impostor);
            answered.unwrap();
            assert!(dialled.is_err() && !dialler.0.expelled.is_cancelled());
        }
    }

    #[tokio::test]
    async fn a_cluster_of_format_2_refuses_a_release_that_knows_only_format_1() {
        let listener = node(2, 7, "secret");
        let old = Hello { protocol: 1..=1, from: DiskId(1), address: String::new(), expects: None, nonce: [0; 32] };
        assert_eq!(listener.welcome(&old), Ok(1));
        listener.raise_format(Format::TWO);
        assert_eq!(listener.welcome(&old), Err(Unwelcome::Protocol));
    }

    #[test]
    fn two_releases_use_the_highest_version_that_both_speak() {
        assert_eq!(common_version(&(1..=2), &(2..=3)), Ok(2));
        assert_eq!(common_version(&(2..=3), &(1..=2)), Ok(2));
        assert_eq!(common_version(&(1..=1), &(2..=3)), Err(Unwelcome::Protocol));
    }
}
