//! turmoil's network, behind the node's seam.
//!
//! A runtime drops its tasks in the order of their ids, which the whole process shares. So the sockets
//! of a node that is killed are collected, and closed in an order that depends on the seed alone.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use turmoil::net::{TcpListener, TcpStream};

use crate::env::{Listener, Network, Stream};

thread_local!(static ORPHANS: RefCell<Option<Vec<TcpStream>>> = const { RefCell::new(None) });

/// Sockets that are dropped from now on stay open until [`close_orphans`].
pub(super) fn collect_orphans() {
    ORPHANS.set(Some(Vec::new()));
}

/// Must be called on their host.
pub(super) fn close_orphans() {
    let mut orphans = ORPHANS.take().unwrap_or_default();
    orphans.sort_by_key(|socket| (socket.local_addr().ok(), socket.peer_addr().ok()));
}

pub(super) struct Turmoil;

impl Network for Turmoil {
    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async move { Ok(Box::new(TcpListener::bind(address).await?) as Box<dyn Listener>) })
    }

    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move { TcpStream::connect(address).await.map(Socket::boxed) })
    }
}

impl Listener for TcpListener {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        Box::pin(async move { Ok(Socket::boxed(TcpListener::accept(self).await?.0)) })
    }

    fn address(&self) -> io::Result<SocketAddr> {
        self.local_addr()
    }
}

struct Socket(Option<TcpStream>);

impl Socket {
    fn boxed(stream: TcpStream) -> Box<dyn Stream> {
        Box::new(Self(Some(stream)))
    }

    fn stream(&mut self) -> Pin<&mut TcpStream> {
        Pin::new(self.0.as_mut().expect("only a drop takes it"))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        ORPHANS.with_borrow_mut(|orphans| orphans.iter_mut().for_each(|orphans| orphans.extend(self.0.take())));
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.stream().poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_shutdown(cx)
    }
}
