//! The two listeners, and their orderly end.

mod grpc;
mod http;
mod http_error;
mod status;
pub mod tls;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use axum::Router;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use tidemark_plumbing::connections;
use tonic::service::Routes;

use self::tls::Tls;
use crate::service::Service;

/// How long calls that are under way get to finish.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("cannot listen for {what} on {address}: {cause}")]
    Listen { what: &'static str, address: String, cause: io::Error },
    #[error("{0}")]
    Tls(String),
    #[error("the server failed: {0}")]
    Io(#[from] io::Error),
}

/// Bound, and not yet answering.
pub struct Server {
    grpc: TcpListener,
    http: TcpListener,
    tls: Option<(Tls, RustlsConfig)>,
    /// Further gRPC services.
    pub services: Routes,
    /// Further HTTP routes.
    pub routes: Router,
}

fn listen(what: &'static str, address: &str) -> Result<TcpListener, ServeError> {
    let whole = if address.starts_with(':') { format!("0.0.0.0{address}") } else { address.to_owned() };
    let listener =
        TcpListener::bind(whole).and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
    listener.map_err(|cause| ServeError::Listen { what, address: address.to_owned(), cause })
}

async fn serve(
    listener: TcpListener,
    tls: Option<RustlsConfig>,
    app: Router,
    control: axum_server::Handle<SocketAddr>,
) -> io::Result<()> {
    let server = connections::server(listener)?.handle(control);
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    match tls {
        Some(tls) => server.map(|limits| RustlsAcceptor::new(tls).acceptor(limits)).serve(app).await,
        None => server.serve(app).await,
    }
}

impl Server {
    /// An address is HOST:PORT, or :PORT for every interface. Port 0 takes a free one.
    pub fn bind(grpc: &str, http: &str, tls: Option<Tls>) -> Result<Self, ServeError> {
        let tls = tls
            .map(|tls| tls.load().map(|config| (tls, RustlsConfig::from_config(config))))
            .transpose()
            .map_err(ServeError::Tls)?;
        Ok(Self {
            grpc: listen("gRPC", grpc)?,
            http: listen("HTTP", http)?,
            tls,
            services: Routes::default(),
            routes: Router::new(),
        })
    }

    /// The addresses of gRPC and of HTTP.
    pub fn addresses(&self) -> io::Result<(SocketAddr, SocketAddr)> {
        Ok((self.grpc.local_addr()?, self.http.local_addr()?))
    }

    /// Serves until `shutdown`, then ends the streams and lets calls finish. Stop the state next.
    pub async fn run(self, service: &Service, shutdown: impl Future<Output = ()>) -> Result<(), ServeError> {
        let (grpc, health) = grpc::router(service, self.services).await.map_err(io::Error::other)?;
        let http = http::router(service).merge(self.routes);
        let config = self.tls.as_ref().map(|(_, config)| config.clone());
        let controls = [axum_server::Handle::new(), axum_server::Handle::new()];
        let servers = async {
            tokio::try_join!(
                serve(self.grpc, config.clone(), grpc, controls[0].clone()),
                serve(self.http, config, http, controls[1].clone())
            )
        };
        let stop = async {
            shutdown.await;
            tracing::info!("stopping");
            service.stopping.cancel();
            for control in &controls {
                control.graceful_shutdown(Some(GRACE));
            }
        };
        let reload = async {
            if let Some((tls, config)) = &self.tls {
                tls.keep_fresh(config).await;
            }
        };
        let beside = async {
            tokio::join!(stop, reload, health);
            std::future::pending().await
        };
        tokio::select! {
            served = servers => served.map(drop).map_err(ServeError::Io),
            never = beside => never,
        }
    }
}
