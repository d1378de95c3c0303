//! The model registry, and backups.

use std::io::{self, BufWriter, Write};

use futures::Stream;
use tidemark_engine::{Change, RegistryError, Role, Tally};
use tidemark_model::{Kind, Spec};
use tidemark_proto::timestamp;
use tidemark_proto::v1::{self, ListModelsResponse, Model, ModelRole, ModelScore};
use tidemark_state::audit::AuditEntry;
use tidemark_state::{ModelEntry, StateError};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::access::{RequestSender, Right};
use crate::service::Service;

fn model(service: &Service, ModelEntry { info, .. }: &ModelEntry) -> Model {
    let score = |tally: Tally| {
        Some(ModelScore { coverage: tally.coverage()?, loss: tally.loss()?, scored_slots: tally.scored })
    };
    let (role, canary_share) = match info.role {
        Role::Active => (ModelRole::Active, 0.0),
        Role::Canary { share } => (ModelRole::Canary, share),
        Role::Shadow => (ModelRole::Shadow, 0.0),
    };
    Model {
        model_id: (*info.id).to_owned(),
        kind: info.spec.kind.name().to_owned(),
        quantile: info.spec.quantile,
        learning_rate: info.spec.rate,
        role: role.into(),
        canary_share,
        cpu: score(info.tally.cpu),
        memory: score(info.tally.memory),
        breaker: service.breakers.of(&info.id).state().into(),
        rollbacks: info.rollbacks.try_into().unwrap_or(u32::MAX),
    }
}

/// Sends what is written down a channel. A reader that stalls would hold the one backup for ever.
struct ChannelWriter(mpsc::Sender<Result<Vec<u8>, Status>>, tokio::runtime::Handle);

impl Write for ChannelWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent =
            self.1.block_on(self.0.send_timeout(Ok(bytes.to_vec()), std::time::Duration::from_secs(30)));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn models(service: &Service) -> ListModelsResponse {
    let snapshot = service.state.snapshot();
    service.breakers.forget_removed_models(&snapshot);
    let compared_since = snapshot.compared_since.map(|slot| timestamp(slot.unix_millis()));
    ListModelsResponse {
        models: snapshot.models.iter().map(|entry| model(service, entry)).collect(),
        compared_since,
    }
}

pub(crate) async fn list_models(
    service: &Service,
    sender: RequestSender,
    _: v1::ListModelsRequest,
) -> Result<ListModelsResponse, Status> {
    service.limit(&service.authorize(&sender, Right::ReadAll).await?)?;
    Ok(models(service))
}

/// This is not rate-limited: a rollback must get through an overload.
async fn change_models(
    service: &Service,
    sender: RequestSender,
    change: Change,
    action: &str,
    detail: String,
) -> Result<ListModelsResponse, Status> {
    let session = service.authorize(&sender, Right::ManageModels).await?;
    service.state.change_models(change).await?;
    let models = models(service);
    let active = models
        .models
        .iter()
        .find(|model| model.role() == ModelRole::Active)
        .map_or("", |model| &model.model_id);
    service.state.audit(AuditEntry::new(
        "",
        &session.actor(),
        action,
        &format!("{detail}; {active} is active"),
    ));
    Ok(models)
}

pub(crate) async fn add_model(
    service: &Service,
    sender: RequestSender,
    request: v1::AddModelRequest,
) -> Result<ListModelsResponse, Status> {
    let kind = if request.kind.is_empty() { Ok(Kind::Sgd) } else { request.kind.parse() };
    let spec = Spec {
        kind: kind.map_err(|cause: String| StateError::Refused(RegistryError::Invalid(cause)))?,
        quantile: request.quantile.unwrap_or(service.state.snapshot().settings().quantile),
        rate: request.learning_rate.unwrap_or(1.0),
    };
    let detail = format!(
        "{} added in shadow: {}, quantile {}, rate {}",
        request.model_id, spec.kind, spec.quantile, spec.rate
    );
    change_models(service, sender, Change::Add { id: request.model_id, spec }, "ModelAdded", detail).await
}

pub(crate) async fn set_canary(
    service: &Service,
    sender: RequestSender,
    request: v1::SetCanaryRequest,
) -> Result<ListModelsResponse, Status> {
    let detail = format!("{} answers for a share of {} of namespaces", request.model_id, request.share);
    change_models(
        service,
        sender,
        Change::Canary { id: request.model_id, share: request.share },
        "CanarySet",
        detail,
    )
    .await
}

pub(crate) async fn promote_model(
    service: &Service,
    sender: RequestSender,
    request: v1::PromoteModelRequest,
) -> Result<ListModelsResponse, Status> {
    let detail = format!("{} promoted", request.model_id);
    change_models(service, sender, Change::Promote { id: request.model_id }, "ModelPromoted", detail).await
}

pub(crate) async fn roll_back_model(
    service: &Service,
    sender: RequestSender,
    _: v1::RollBackModelRequest,
) -> Result<ListModelsResponse, Status> {
    change_models(service, sender, Change::RollBack, "ModelRolledBack", "rolled back".to_owned()).await
}

pub(crate) async fn remove_model(
    service: &Service,
    sender: RequestSender,
    request: v1::RemoveModelRequest,
) -> Result<ListModelsResponse, Status> {
    let detail = format!("{} removed", request.model_id);
    change_models(service, sender, Change::Remove { id: request.model_id }, "ModelRemoved", detail).await
}

pub(crate) async fn backup(
    service: &Service,
    sender: RequestSender,
    _: v1::BackupRequest,
) -> Result<impl Stream<Item = Result<Vec<u8>, Status>> + use<>, Status> {
    let session = service.authorize(&sender, Right::Backup).await?;
    let turn = service
        .backup_turn
        .clone()
        .try_acquire_owned()
        .map_err(|_| Status::resource_exhausted("another backup is running"))?;
    let backup = service.state.backup().await?;
    service.state.audit(AuditEntry::new("", &session.actor(), "BackupTaken", ""));
    let (output, stream) = mpsc::channel(4);
    let runtime = tokio::runtime::Handle::current();
    tokio::task::spawn_blocking(move || {
        let pipe = BufWriter::with_capacity(64 << 10, ChannelWriter(output.clone(), runtime));
        let written = backup.write(pipe);
        drop((turn, backup));
        written.or_else(|error| {
            output.blocking_send(Err(Status::internal(format!("the backup failed: {error}"))))
        })
    });
    Ok(ReceiverStream::new(stream))
}
