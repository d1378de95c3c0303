//! The model registry, and backups.

use std::io::{self, BufWriter, Write};

use futures::Stream;
use tidemark_engine::{Change, RegistryError, Role, Tally};
use tidemark_model::{Kind, Spec};
use tidemark_proto::timestamp;
use tidemark_proto::v1::{self, ListModelsResponse, Model, ModelRole, ModelScore};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::access::{Right, Sender};
use crate::audit::Record;
use crate::learn::command::Command;
use crate::learn::learner::Job;
use crate::learn::snapshot::Served;
use crate::{Handle, offline};

fn model(Served { info, breaker, .. }: &Served) -> Model {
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
        breaker: breaker.state().into(),
        rollbacks: info.rollbacks.try_into().unwrap_or(u32::MAX),
    }
}

fn status(error: RegistryError) -> Status {
    let message = error.to_string().chars().take(300).collect::<String>();
    match error {
        RegistryError::Unknown(_) => Status::not_found(message),
        RegistryError::Exists(_) => Status::already_exists(message),
        RegistryError::Invalid(_) => Status::invalid_argument(message),
        RegistryError::NotNow(_) => Status::failed_precondition(message),
    }
}

/// Sends what is written down a channel. A reader that stalls would hold the one backup for ever.
struct Pipe(mpsc::Sender<Result<Vec<u8>, Status>>, tokio::runtime::Handle);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent =
            self.1.block_on(self.0.send_timeout(Ok(bytes.to_vec()), std::time::Duration::from_secs(30)));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Handle {
    fn models(&self) -> ListModelsResponse {
        let snapshot = self.snapshot();
        let compared_since = snapshot.compared_since.map(|slot| timestamp(slot.unix_millis()));
        ListModelsResponse { models: snapshot.models.iter().map(model).collect(), compared_since }
    }

    pub(crate) async fn list_models(
        &self,
        sender: Sender,
        _: v1::ListModelsRequest,
    ) -> Result<ListModelsResponse, Status> {
        self.limit(&self.authorize(&sender, Right::ReadAll).await?)?;
        Ok(self.models())
    }

    /// Not rate-limited: a rollback must get through an overload.
    async fn change(
        &self,
        sender: Sender,
        change: Change,
        action: &str,
        detail: String,
    ) -> Result<ListModelsResponse, Status> {
        let session = self.authorize(&sender, Right::ManageModels).await?;
        self.submit(Command::Change(change)).await?.refused.map_or(Ok(()), |error| Err(status(error)))?;
        let models = self.models();
        let active = models
            .models
            .iter()
            .find(|model| model.role() == ModelRole::Active)
            .map_or("", |model| &model.model_id);
        self.audit(Record::new("", &session.actor(), action, &format!("{detail}; {active} is active")));
        Ok(models)
    }

    pub(crate) async fn add_model(
        &self,
        sender: Sender,
        request: v1::AddModelRequest,
    ) -> Result<ListModelsResponse, Status> {
        let kind = if request.kind.is_empty() { Ok(Kind::Sgd) } else { request.kind.parse() };
        let spec = Spec {
            kind: kind.map_err(|cause| status(RegistryError::Invalid(cause)))?,
            quantile: request.quantile.unwrap_or(self.snapshot().settings().quantile),
            rate: request.learning_rate.unwrap_or(1.0),
        };
        let detail = format!(
            "{} added in shadow: {}, quantile {}, rate {}",
            request.model_id, spec.kind, spec.quantile, spec.rate
        );
        self.change(sender, Change::Add { id: request.model_id, spec }, "ModelAdded", detail).await
    }

    pub(crate) async fn set_canary(
        &self,
        sender: Sender,
        request: v1::SetCanaryRequest,
    ) -> Result<ListModelsResponse, Status> {
        let detail = format!("{} answers for a share of {} of namespaces", request.model_id, request.share);
        self.change(
            sender,
            Change::Canary { id: request.model_id, share: request.share },
            "CanarySet",
            detail,
        )
        .await
    }

    pub(crate) async fn promote_model(
        &self,
        sender: Sender,
        request: v1::PromoteModelRequest,
    ) -> Result<ListModelsResponse, Status> {
        let detail = format!("{} promoted", request.model_id);
        self.change(sender, Change::Promote { id: request.model_id }, "ModelPromoted", detail).await
    }

    pub(crate) async fn roll_back_model(
        &self,
        sender: Sender,
        _: v1::RollBackModelRequest,
    ) -> Result<ListModelsResponse, Status> {
        self.change(sender, Change::RollBack, "ModelRolledBack", "rolled back".to_owned()).await
    }

    pub(crate) async fn remove_model(
        &self,
        sender: Sender,
        request: v1::RemoveModelRequest,
    ) -> Result<ListModelsResponse, Status> {
        let detail = format!("{} removed", request.model_id);
        self.change(sender, Change::Remove { id: request.model_id }, "ModelRemoved", detail).await
    }

    pub(crate) async fn backup(
        &self,
        sender: Sender,
        _: v1::BackupRequest,
    ) -> Result<impl Stream<Item = Result<Vec<u8>, Status>> + use<>, Status> {
        let session = self.authorize(&sender, Right::Backup).await?;
        let turn = self
            .backing_up
            .clone()
            .try_acquire_owned()
            .map_err(|_| Status::resource_exhausted("another backup is running"))?;
        // With a disk that fails, a backup of what is in memory is worth the most.
        let reader = self.save().await.and_then(Result::ok);
        let (state, records) = (self.ask(Job::Copy).await?, self.log.lock().all());
        self.audit(Record::new("", &session.actor(), "BackupTaken", ""));
        let ((output, stream), runtime) = (mpsc::channel(4), tokio::runtime::Handle::current());
        tokio::task::spawn_blocking(move || {
            let pipe = BufWriter::with_capacity(64 << 10, Pipe(output.clone(), runtime));
            let written = offline::write_backup(pipe, &state, reader.as_ref(), &records);
            drop((turn, reader));
            written.or_else(|error| {
                output.blocking_send(Err(Status::internal(format!("the backup failed: {error}"))))
            })
        });
        Ok(ReceiverStream::new(stream))
    }
}
