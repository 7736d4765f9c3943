//! A TCP relay between a host and the API server that can silently drop connections, as a NAT can.

use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};

use crate::{Cluster, RUNTIME};

pub struct Nat {
    pub url: String,
    forgetting: watch::Sender<()>,
}

impl Nat {
    pub fn start(cluster: &Cluster) -> Self {
        let upstream = cluster.url.trim_start_matches("https://").to_owned();
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let nat = Self {
            url: format!("https://{}", listener.local_addr().unwrap()),
            forgetting: watch::Sender::new(()),
        };
        RUNTIME.spawn(relay_all(listener, upstream, nat.forgetting.clone()));
        nat
    }

    /// Stops relaying on the open connections without telling the host. New connections work.
    pub fn forget_connections(&self) {
        self.forgetting.send_replace(());
    }
}

pub(crate) async fn relay_all(
    listener: TcpListener,
    upstream: String,
    forgetting: watch::Sender<()>,
) {
    while let Ok((client, _)) = listener.accept().await {
        tokio::spawn(relay(client, upstream.clone(), forgetting.subscribe()));
    }
}

async fn relay(
    mut client: TcpStream,
    upstream: String,
    mut forgetting: watch::Receiver<()>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::select! {
        ended = tokio::io::copy_bidirectional(&mut client, &mut server) => ended.map(drop),
        _ = forgetting.changed() => tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop),
    }
}
