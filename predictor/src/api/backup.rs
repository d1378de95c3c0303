//! A backup of the running service, as a stream.

use std::io::{self, BufWriter, Write};

use tidemark_proto::v1::BackupRequest;
use tidemark_state::audit::AuditEntry;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::access::{RequestSender, Right};
use crate::overload::streams::{MAX_BACKUPS, STALL_LIMIT};
use crate::service::Service;

const PIECE_BYTES: usize = 64 << 10;
const WAITING_PIECES: usize = 4;

pub(crate) struct Download {
    pub pieces: ReceiverStream<Result<Vec<u8>, Status>>,
    pub lack: Option<String>,
}

/// Sends what is written down a channel, and gives up for good on a reader that stalls.
struct ChannelWriter {
    channel: Option<mpsc::Sender<Result<Vec<u8>, Status>>>,
    runtime: tokio::runtime::Handle,
}

impl Write for ChannelWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let stalled = || io::Error::new(io::ErrorKind::BrokenPipe, "the client stopped reading");
        let channel = self.channel.take().ok_or_else(stalled)?;
        self.runtime
            .block_on(channel.send_timeout(Ok(bytes.to_vec()), STALL_LIMIT))
            .map_err(|_| stalled())?;
        self.channel = Some(channel);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) async fn backup(
    service: &Service,
    sender: RequestSender,
    _: BackupRequest,
) -> Result<Download, Status> {
    let session = service.authorize(&sender, Right::Backup).await?;
    let turn = service.backup_turn.clone().try_acquire_owned();
    let turn =
        turn.map_err(|_| Status::resource_exhausted(format!("{MAX_BACKUPS} backups are running already")))?;
    let backup = service.state.backup().await?;
    let lack = backup.lack.clone();
    let detail = lack.as_ref().map_or(String::new(), |lack| format!("it lacks {lack}"));
    service.state.audit(AuditEntry::new("", &session.actor(), "BackupTaken", &detail));

    let (channel, pieces) = mpsc::channel(WAITING_PIECES + 1);
    // With this, the client learns of a failure even if it has let the channel fill up.
    let last_place = channel.clone().try_reserve_owned();
    let writer = ChannelWriter { channel: Some(channel), runtime: tokio::runtime::Handle::current() };
    tokio::task::spawn_blocking(move || {
        let written = backup.write(BufWriter::with_capacity(PIECE_BYTES, writer));
        drop(turn);
        if let (Err(error), Ok(place)) = (written, last_place) {
            place.send(Err(Status::internal(format!("the backup failed: {error}"))));
        }
    });
    Ok(Download { pieces: ReceiverStream::new(pieces), lack })
}
