//! The leader's side.

use std::sync::Arc;
use std::time::Duration;

use tidemark_proto::replica::Envelope;
use tidemark_proto::replica::replica_service_server::{ReplicaService, ReplicaServiceServer};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Server, ServerTlsConfig};
use tonic::{Request, Response, Status};

use super::{Credentials, Piece, seal, unseal};
use crate::learn::command::Command;
use crate::learn::learner::{Frame, Job};
use crate::{Handle, Role};

/// Commands by which a follower may fall behind before it must start again.
const BACKLOG: usize = 4096;
const PIECE_BYTES: usize = 1 << 20;

type Output = mpsc::Sender<Result<Envelope, Status>>;

struct Leader(Handle);

fn not_leading() -> Status {
    Status::unavailable("this replica does not lead")
}

async fn feed(handle: &Handle, output: &Output) -> Result<(), Status> {
    let send = async |piece: Piece| {
        output.send(seal(&piece)).await.map_err(|_| Status::cancelled("the follower has gone"))
    };
    let (sender, mut frames) = mpsc::channel(BACKLOG);
    handle.jobs.send(Job::Feed(sender)).await.map_err(|_| not_leading())?;
    // Sent before the state, which resets the count of commands that a follower has applied.
    let records = handle.log.lock().all();
    send(Piece::Command(Arc::new(Command::Audit(records)))).await?;
    while let Some(frame) = frames.recv().await {
        match frame {
            Frame::Command(command) => send(Piece::Command(command)).await?,
            Frame::Checkpoint(state) => {
                let bytes = tokio::task::spawn_blocking(move || state.to_bytes())
                    .await
                    .map_err(|_| not_leading())??;
                let mut pieces = bytes.chunks(PIECE_BYTES).peekable();
                while let Some(piece) = pieces.next() {
                    send(Piece::State { bytes: piece.to_vec(), last: pieces.peek().is_none() }).await?;
                }
            }
        }
    }
    Err(Status::aborted("the follower fell behind, or the leader is stopping"))
}

#[tonic::async_trait]
impl ReplicaService for Leader {
    type FollowStream = ReceiverStream<Result<Envelope, Status>>;

    async fn follow(&self, request: Request<Envelope>) -> Result<Response<Self::FollowStream>, Status> {
        unseal::<()>(request.get_ref())?;
        let (handle, (output, stream)) = (self.0.clone(), mpsc::channel(4));
        tokio::spawn(async move {
            let mut roles = handle.role.subscribe();
            let deposed = async { roles.wait_for(|role| *role != Role::Leader).await.is_ok() };
            let end = tokio::select! {
                biased;
                _ = deposed => not_leading(),
                () = output.closed() => return,
                Err(status) = feed(&handle, &output) => status,
            };
            output.send(Err(end)).await.ok();
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }

    async fn forward(&self, request: Request<Envelope>) -> Result<Response<Envelope>, Status> {
        if !self.0.is_leader() {
            return Err(not_leading());
        }
        let command = Arc::new(unseal(request.get_ref())?);
        seal(&self.0.ask(|reply| Job::Apply(command, Some(reply))).await?).map(Response::new)
    }
}

pub async fn serve(
    handle: Handle,
    listener: TcpListener,
    credentials: &Credentials,
) -> Result<(), tonic::transport::Error> {
    let (identity, root) = credentials.for_tonic();
    Server::builder()
        .tls_config(ServerTlsConfig::new().identity(identity).client_ca_root(root))?
        .http2_keepalive_interval(Some(Duration::from_secs(10)))
        .add_service(ReplicaServiceServer::new(Leader(handle)).max_decoding_message_size(usize::MAX))
        .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)))
        .await
}
