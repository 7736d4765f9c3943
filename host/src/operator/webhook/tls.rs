//! Accepts TLS connections with whichever certificate is current.

use std::{net::SocketAddr, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::certificates::Identity;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The webhook's socket. It hands a connection to the HTTP server once the handshake is done.
pub struct Listener {
    tcp: TcpListener,
    identity: watch::Receiver<Option<Identity>>,
    /// Handshakes run as separate tasks, so that a slow client delays no other.
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Listener {
    pub fn new(tcp: TcpListener, identity: watch::Receiver<Option<Identity>>) -> Self {
        Self {
            tcp,
            identity,
            handshakes: JoinSet::new(),
        }
    }
}

impl axum::serve::Listener for Listener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = axum::serve::Listener::accept(&mut self.tcp) => {
                    let Some(config) = self.identity.borrow().as_ref().map(|it| it.server.clone()) else { continue };
                    stream.set_nodelay(true).ok();
                    let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(config).accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = ended {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
