//! A TCP proxy in front of every peer port, which is where partitions are made.
//!
//! Every connection comes from loopback, so the dialler is known by the address that its handshake advertises.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::fixture::Cluster;

/// Of a peer message: a call id, a tag, and the sizes of its head and its payload.
const PREFIX_BYTES: usize = 17;
const HEAD_SIZE_AT: usize = 9;

/// From one node, to another.
pub type Direction = (usize, usize);

#[derive(Default)]
struct Partitions {
    /// Nothing travels this way, not even a close. It arrives late once the way opens, as TCP's retransmissions do.
    stalled: BTreeSet<Direction>,
    /// Connections dialled this way are closed. Those dialled the other way work.
    rejected: BTreeSet<Direction>,
}

pub struct Proxy {
    partitions: watch::Sender<Partitions>,
    _listeners: JoinSet<()>,
}

impl Proxy {
    pub async fn before(cluster: &mut Cluster, nodes: usize) -> Self {
        let mut sockets = Vec::new();
        for _ in 0..nodes {
            sockets.push(TcpListener::bind("127.0.0.1:0").await.unwrap());
        }
        let fronts: Arc<[_]> = sockets.iter().map(|socket| socket.local_addr().unwrap().to_string()).collect();
        let (partitions, mut listeners) = (watch::Sender::<Partitions>::default(), JoinSet::new());
        for (node, socket) in sockets.into_iter().enumerate() {
            let back = cluster.advertise(node, fronts[node].clone());
            let door = Arc::new(Door { node, back, fronts: fronts.clone(), partitions: partitions.clone() });
            listeners.spawn(async move {
                loop {
                    let (door, (stream, _)) = (door.clone(), socket.accept().await.unwrap());
                    // An error is a node that died or hung up. Dropping both streams passes that on.
                    tokio::spawn(async move { door.carry(stream).await });
                }
            });
        }
        Self { partitions, _listeners: listeners }
    }

    pub fn stall(&self, directions: impl IntoIterator<Item = Direction>) {
        self.partitions.send_modify(|partitions| partitions.stalled.extend(directions));
    }

    pub fn reject(&self, directions: impl IntoIterator<Item = Direction>) {
        self.partitions.send_modify(|partitions| partitions.rejected.extend(directions));
    }

    pub fn mend(&self) {
        self.partitions.send_replace(Partitions::default());
    }
}

/// The way in to one node.
struct Door {
    node: usize,
    back: String,
    fronts: Arc<[String]>,
    partitions: watch::Sender<Partitions>,
}

impl Door {
    async fn carry(&self, mut dialler: TcpStream) -> io::Result<()> {
        let mut hello = vec![0; PREFIX_BYTES];
        dialler.read_exact(&mut hello).await?;
        let head = u32::from_le_bytes(*hello[HEAD_SIZE_AT..].first_chunk().unwrap());
        (&mut dialler).take(head.into()).read_to_end(&mut hello).await?;
        let advertises = |front: &String| {
            let encoded = [&[front.len() as u8], front.as_bytes()].concat();
            hello.windows(encoded.len()).any(|window| window == encoded)
        };
        let from = self.fronts.iter().position(advertises).ok_or(io::ErrorKind::InvalidData)?;

        let (inward, outward) = ((from, self.node), (self.node, from));
        let relay = async {
            self.until(|partitions| !partitions.stalled.contains(&inward)).await;
            let mut node = TcpStream::connect(&self.back).await?;
            dialler.set_nodelay(true)?;
            node.set_nodelay(true)?;
            node.write_all(&hello).await?;
            let ((from_dialler, to_dialler), (from_node, to_node)) = (dialler.split(), node.split());
            let (sent, answered) =
                tokio::join!(self.pump(inward, from_dialler, to_node), self.pump(outward, from_node, to_dialler));
            sent.and(answered)
        };
        tokio::select! {
            biased;
            () = self.until(|partitions| partitions.rejected.contains(&inward)) => Ok(()),
            ended = relay => ended,
        }
    }

    async fn pump(&self, direction: Direction, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let mut buffer = vec![0; 16 << 10];
        loop {
            let read = from.read(&mut buffer).await;
            self.until(|partitions| !partitions.stalled.contains(&direction)).await;
            match read {
                Ok(0) | Err(_) => return to.shutdown().await,
                Ok(size) => to.write_all(&buffer[..size]).await?,
            }
        }
    }

    async fn until(&self, holds: impl FnMut(&Partitions) -> bool) {
        self.partitions.subscribe().wait_for(holds).await.expect("the door holds a sender");
    }
}
